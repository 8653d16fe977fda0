// Sends a decision, and says what came of it.

import * as api from "./api.js";
import { html, render } from "./dom.js";
import { listed, sentence } from "./format.js";
import { UNITS, limitName } from "./limits.js";
import { refreshEverything } from "./poll.js";
import { change, state } from "./state.js";

const NOTICE_MS = 10_000;

function tell(text, kind = "done") {
  const notice = { text, kind };
  change({ notice });
  if (kind === "done") setTimeout(() => state.notice === notice && change({ notice: null }), NOTICE_MS);
}

function outcome({ decided, spent, mode }) {
  return [
    `You${decided.message.slice(decided.actor.length)}.`,
    decided.action !== "stop" && spent?.length > 0 && `Still used up: ${listed(spent.map(limitName))}.`,
    decided.action === "stop" && mode === "observe" && "The proxy only observes, so nothing is refused.",
  ].filter(Boolean).join(" ");
}

export function refuse(key, unit, text) {
  state.errors.set(key, { unit, text: `${text} Nothing was changed.` });
  change();
}

export function tooLate(key, { message }) {
  state.offers.delete(key);
  tell(`Too late: ${message}. Nothing was done.`, "late");
}

/** One request at a time for the controls with this key. Once the person knows what happened, they show what fits now. */
export async function decide(key, verb, target, amounts) {
  if (state.busy.has(key)) return;
  state.busy.add(key);
  state.errors.delete(key);
  change();
  let isTold = true;
  try {
    tell(outcome(await api.decide(verb, target, amounts)));
    state.drafts.delete(key);
  } catch ({ status, message }) {
    const unit = Object.keys(UNITS).find((each) => message.startsWith(`${each}:`));
    isTold = status === 409;
    if (isTold) tell(`Too late: ${message}.`, "late");
    else if (status === 400 && amounts) refuse(key, unit, UNITS[unit]?.hint ?? sentence(message));
    else tell(status ? sentence(message) : "The proxy did not answer. See whether this took effect before you try again.", "failed");
  }
  await refreshEverything();
  state.busy.delete(key);
  if (isTold) state.offers.delete(key);
  change();
}

/** `onYes` belongs to what was on show when the question was put, however long it stays open. */
export function ask({ title, text, verb, style }, onYes) {
  const dialog = document.getElementById("question");
  const answer = (yes) => () => {
    dialog.close();
    if (yes) onYes();
  };
  render(dialog,
    html("h2", { id: "question-title" }, title),
    html("p", {}, text),
    html("div", { class: "buttons" },
      html("button", { autofocus: true, onclick: answer(false) }, "Cancel"),
      html("button", { class: style, onclick: answer(true) }, verb),
    ),
  );
  dialog.showModal();
}
