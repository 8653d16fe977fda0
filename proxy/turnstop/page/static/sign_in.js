// The screen for someone who has no token yet.

import { html } from "./dom.js";
import { message } from "./parts.js";
import { change, state } from "./state.js";
import { keepToken } from "./token.js";

const REFUSALS = {
  401: "The proxy refused that token. It may have a new one, or the key was revoked.",
  403: "That key is an agent's. The page needs a viewer's or an approver's key, or the admin token.",
};

export function signIn(onToken) {
  const value = state.drafts.get("token") ?? "";
  const oninput = (event) => change({ drafts: state.drafts.set("token", event.target.value) });
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(event.target.elements.token.value);
    onToken();
  };
  return message("Sign in",
    html("p", {}, "Run ", html("code", {}, "turnstop ui"), " and open the link that it prints. Or paste that link, the admin token or your own key here."),
    html("form", { class: "sign-in", onsubmit },
      html("label", {},
        html("span", {}, "Token or key"),
        html("input", { name: "token", type: "password", required: true, autocomplete: "current-password", value, oninput }),
      ),
      html("button", { class: "primary" }, "Sign in"),
      state.refusal && html("p", { class: "error", role: "alert" }, REFUSALS[state.refusal.status]),
    ),
  );
}
