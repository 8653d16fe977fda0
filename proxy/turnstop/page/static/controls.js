// The fields and buttons that grant, resume and stop.

import { ask, decide, refuse, tooLate } from "./actions.js";
import { html } from "./dom.js";
import { isMoving, underHand } from "./hand.js";
import { UNITS } from "./limits.js";
import { keyOf } from "./offers.js";
import { change, state } from "./state.js";
import { nameOf } from "./words.js";

const ARRIVAL_MS = 1500; // for a pointer that was on its way when things changed
const STOPS = {
  run: ["Stop the run", "Its turn in flight is cut, and its agent gets an error. Most agents then exit."],
  session: ["Stop the session", "All its runs are cut, and new ones are refused until someone resumes it."],
  team: ["Stop the team", "All its runs are cut, and new ones are refused until someone resumes it."],
  all: ["Stop everything", "Every run of every team is cut, and new ones are refused until someone resumes."],
};

const stamp = ({ grant, resume, stop }) => JSON.stringify([grant, resume, stop]);
const isEmpty = ({ grant, resume, stop }) => !(grant || resume || stop);

/** Under a hand, controls stay as they were seen, with the old version: using them is refused, and says what happened. */
function asSeen(key, offer) {
  const seen = state.offers.get(key);
  if (seen && !isEmpty(seen) && stamp(seen) !== stamp(offer)) {
    seen.outdatedAt ??= performance.now();
    const isHeld = underHand().some((element) => element.closest(".controls")?.dataset.key === key);
    if (isHeld || state.busy.has(key) || (isMoving() && performance.now() - seen.outdatedAt < ARRIVAL_MS)) return seen;
  }
  if (!offer.grant || (seen?.grant && keyOf(seen.grant) !== keyOf(offer.grant))) {
    state.drafts.delete(key);
    state.errors.delete(key);
  }
  state.offers.set(key, offer);
  return offer;
}

// The second half of a double click would land on whatever the first brought up.
const single = (onclick) => (event) => (event.detail > 1 ? event.preventDefault() : onclick?.());

function stopButton(key, target) {
  const [verb, text] = STOPS[target.scope];
  const question = { title: `Stop ${nameOf(target)}?`, text, verb, style: "danger" };
  const onclick = single(() => ask(question, () => decide(key, "stop", target)));
  const label = target.scope === "run" ? "Stop" : `Stop ${target.scope === "all" ? "everything" : target.scope}`;
  return html("button", { type: "button", class: "stop", "aria-label": `Stop ${nameOf(target)}`, onclick }, label);
}

function resumeButton(key, target) {
  const text = "This lifts the stop, and changes no count or limit. An agent that has exited must be started again.";
  const question = { title: `Resume ${nameOf(target)}?`, text, verb: "Resume", style: "primary" };
  const onclick = single(() => ask(question, () => decide(key, "resume", target)));
  const label = target.scope === "run" ? "Resume" : `Resume ${target.scope === "all" ? "everything" : target.scope}`;
  return html("button", { type: "button", class: "resume", "aria-label": `Resume ${nameOf(target)}`, onclick }, label);
}

/** `news` is a decision about the run since its form was seen. It changes the version of no wider scope. */
function grantForm(key, target, offered, news) {
  const error = state.errors.get(key);
  const typed = Object.entries(offered).map(([unit, amount]) => [unit, state.drafts.get(key)?.[unit] ?? amount]);
  const isTopUp = !Object.values(offered).some(Boolean);
  const onsubmit = (event) => {
    event.preventDefault();
    const amounts = Object.fromEntries(typed.map(([unit, text]) => [unit, text.trim()]).filter(([, text]) => text));
    if (!Object.keys(amounts).length) return refuse(key, typed[0][0], "Type an amount first.");
    if (/^[\d\s.,_]+$/.test(amounts.duration ?? "")) return refuse(key, "duration", UNITS.duration.hint); // the API would take seconds
    if (news && target.scope !== "run") return tooLate(key, news);
    decide(key, "resume", target, amounts);
  };
  const oninput = ({ target: { name, value } }) => {
    state.drafts.set(key, { ...state.drafts.get(key), [name]: value });
    change();
  };
  const field = ([unit, value]) =>
    html("label", { "data-key": unit },
      html("span", {}, `More ${UNITS[unit].noun}`),
      html("input", {
        name: unit,
        value,
        autocomplete: "off",
        autocapitalize: "off",
        inputmode: UNITS[unit].mode,
        "aria-invalid": error?.unit === unit && "true",
      }),
    );
  const verb = isTopUp ? "Top up" : target.scope === "run" ? "Grant" : `Grant to ${target.scope === "window" ? "all" : target.scope}`;
  return html("form", { class: "grant", "aria-label": `Grant to ${nameOf(target)}`, onsubmit, oninput },
    typed.map(field),
    html("button", { class: "give", "aria-disabled": state.busy.has(key) && "true", onclick: single() }, verb),
  );
}

/** `key` names this place on the screen. `instead` is shown where there is nothing to decide. */
export function controls(key, current, instead = null) {
  const offer = asSeen(key, current);
  const error = state.errors.get(key);
  return html("div", { class: `controls ${offer === current ? "" : "outdated"}`, "data-key": key, tabindex: -1 },
    offer.grant && grantForm(key, offer.grant, offer.amounts, current.decided?.at !== offer.decided?.at && current.decided),
    offer.resume && resumeButton(key, offer.resume),
    offer.stop && stopButton(key, offer.stop),
    isEmpty(offer) && instead,
    error && html("p", { class: "error", role: "alert" }, error.text),
  );
}
