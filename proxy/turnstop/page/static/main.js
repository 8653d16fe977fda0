// The frame around every screen, and the choice of screen.

import { resumeButton } from "./controls.js";
import { html, render } from "./dom.js";
import { clock } from "./format.js";
import { overviewPage } from "./overview.js";
import { message } from "./parts.js";
import { missingRunPage, runPage } from "./run.js";
import { change, changes, refresh, shownRunId, signOut, state } from "./state.js";
import { keepToken, shareTokenBetweenTabs, signOutOtherTabs, takeTokenFromAddress, token } from "./token.js";

function signInPage() {
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(event.target.elements.token.value);
    start();
  };
  return message("Sign in",
    html("p", {}, "Run ", html("code", {}, "turnstop ui"), " and open the link that it prints, or paste the admin token here."),
    html("form", { class: "sign-in", onsubmit },
      html("label", {},
        html("span", {}, "Admin token"),
        html("input", { name: "token", type: "password", required: true, autocomplete: "current-password" }),
      ),
      html("button", { class: "primary" }, "Sign in"),
      state.refused && html("p", { class: "error", role: "alert" }, "The proxy refused that token. It may have a new one."),
    ),
  );
}

function screen() {
  const id = shownRunId();
  if (!token()) return signInPage();
  if (id && state.missing) return missingRunPage(id);
  if (id && state.run) return runPage(state.run);
  if (!id && state.overview) return overviewPage(state.overview);
  return !state.failure && html("p", { class: "loading quiet" }, "Loading…");
}

const banner = (kind, title, text, button) =>
  html("div", { class: `banner ${kind}`, "data-key": title, role: "alert" }, html("p", {}, html("b", {}, title), " ", text), button);

function banners() {
  const { failure, overview, updatedAt } = state;
  const retry = `The page keeps trying${overview ? `, and shows how things stood at ${clock(updatedAt)}` : ""}.`;
  return [
    failure?.status === 0 && banner("bad", "The proxy is out of reach.", `Check that turnstop is running, and your connection to it. ${retry}`),
    failure && failure.status !== 0 && banner("bad", "The proxy cannot show its runs.", `Its log may tell more than this: “${failure.message}” ${retry}`),
    overview?.state === "stopped" && banner("bad", "All runs are stopped.", "New ones are refused too.", resumeButton({ scope: "all" })),
    overview?.mode === "observe" && banner("", "Observing only.", "Stops are recorded, but nothing is refused or paused."),
  ];
}

function leave() {
  signOutOtherTabs();
  signOut();
}

function bar() {
  const [kind, text] = state.failure ? ["stopped", state.failure.status ? "Error" : "Offline"] : ["open", "Connected"];
  return html("header", { class: "bar" },
    html("a", { class: "brand", href: "#" }, html("img", { src: "static/icon.svg", alt: "" }), "turnstop"),
    (state.overview || state.failure) && html("span", { class: `connection ${kind}` }, text),
    token() && html("button", { class: "plain", onclick: leave }, "Sign out"),
  );
}

function notice() {
  const dismiss = html("button", { class: "plain", onclick: () => change({ notice: null }) }, "Dismiss");
  return html("div", { class: "notices", role: "status" },
    state.notice && html("p", { class: state.notice.failed && "failed" }, state.notice.text, state.notice.failed && dismiss),
  );
}

function draw() {
  const paused = state.overview?.runs.filter((run) => run.state === "paused").length;
  document.title = [paused && `(${paused})`, state.run && `${state.run.id} ·`, "turnstop"].filter(Boolean).join(" ");
  const main = html("main", {}, banners(), html("div", { class: `screen ${state.failure ? "stale" : ""}` }, screen()));
  render(document.getElementById("app"), bar(), main, notice());
}

function start() {
  takeTokenFromAddress();
  change({ run: null, missing: null, turn: null });
  return refresh();
}

changes.addEventListener("change", draw);
addEventListener("hashchange", async () => {
  await start();
  if (shownRunId()) scrollTo(0, 0);
  if (document.activeElement === document.body) document.querySelector("h1")?.focus({ preventScroll: true });
});
document.addEventListener("visibilitychange", refresh);
start();
shareTokenBetweenTabs(start, signOut);
