// The forms and buttons that grant, resume and stop.

import * as api from "./api.js";
import { html, render } from "./dom.js";
import { UNITS, blocker, keyOf, nameOf, offer } from "./limits.js";
import { change, refresh, state } from "./state.js";

const NOTICE_MS = 8000;

function tell(text, failed = false) {
  const notice = { text, failed };
  change({ notice });
  if (!failed) setTimeout(() => state.notice === notice && change({ notice: null }), NOTICE_MS);
}

/** Send one request at a time for a scope, and show its result before the next. */
async function act(target, request, onError = (message) => tell(message, true)) {
  const key = keyOf(target);
  if (state.busy.has(key)) return;
  state.busy.add(key);
  state.errors.delete(key);
  change();
  try {
    const done = await request();
    state.drafts.delete(key);
    tell(done);
  } catch (error) {
    onError(error.status ? error.message : "The proxy did not answer. See whether this took effect before you try again.");
  }
  await refresh();
  state.busy.delete(key);
  change();
}

function ask(title, text, verb, style, onYes) {
  const dialog = document.getElementById("question");
  const answer = (yes) => () => {
    dialog.close();
    if (yes) onYes();
  };
  render(
    dialog,
    html("h2", { id: "question-title" }, title),
    html("p", {}, text),
    html("div", { class: "buttons" },
      html("button", { autofocus: true, onclick: answer(false) }, "Cancel"),
      html("button", { class: style, onclick: answer(true) }, verb),
    ),
  );
  dialog.showModal();
}

export function stopButton(run) {
  const target = { scope: "run", id: run.id };
  const stop = () => act(target, () => api.stop(target).then(() => `Stopped ${run.id}.`));
  const text = "Its turn in flight is cut, and its agent gets an error. Most agents then exit.";
  const onclick = () => ask(`Stop ${run.id}?`, text, "Stop the run", "danger", stop);
  return html("button", { type: "button", "data-key": "stop", "aria-label": `Stop ${run.id}`, onclick }, "Stop");
}

export function resumeButton(target) {
  const name = nameOf(target);
  const resume = () => act(target, () => api.resume(target).then(() => `Resumed ${name}.`));
  const text = `This lifts the stop${
    { run: ", and gives the run a fresh allowance", team: "" }[target.scope] ?? ", and gives each of the runs a fresh allowance"
  }. An agent that has exited must be started again.`;
  const onclick = () => ask(`Resume ${name}?`, text, "Resume", "primary", resume);
  const label = target.scope === "run" ? "Resume" : `Resume ${name}`;
  return html("button", { type: "button", class: "primary", "data-key": "resume", onclick }, label);
}

function granted(target, amounts, answer) {
  const parts = Object.entries(amounts).map(([unit, amount]) =>
    unit === "cost_usd" ? `$${amount.replace("$", "")}` : unit === "duration" ? amount : `${amount} ${UNITS[unit].noun}`,
  );
  const rest = answer.spent?.length ? ` Still used up: ${answer.spent.join(", ")}.` : "";
  return `Granted ${parts.join(" and ")} to ${nameOf(target)}.${rest}`;
}

/** `offered` maps each unit to the amount that its field starts with. */
export function grantForm(target, offered, ...otherButtons) {
  const key = keyOf(target);
  const error = state.errors.get(key);
  const amountsIn = (form) => Object.fromEntries([...new FormData(form)].map(([unit, text]) => [unit, text.trim()]));
  const onsubmit = (event) => {
    event.preventDefault();
    const amounts = amountsIn(event.target);
    const grant = async () => granted(target, amounts, await api.resume(target, amounts));
    act(target, grant, (message) => state.errors.set(key, message));
  };
  const oninput = (event) => state.drafts.set(key, amountsIn(event.target.form));
  // After a grant another form may slide under the pointer, and must not take the second half of a double click.
  const onclick = (event) => {
    if (event.detail > 1) event.preventDefault();
  };
  const field = ([unit, amount]) =>
    html("label", { "data-key": unit },
      html("span", {}, `More ${UNITS[unit].noun}`),
      html("input", {
        name: unit,
        value: state.drafts.get(key)?.[unit] ?? amount,
        required: true,
        autocomplete: "off",
        autocapitalize: "off",
        inputmode: { turns: "numeric", cost_usd: "decimal" }[unit],
        "aria-invalid": error && "true",
      }),
    );
  return html("form", { class: "grant", "data-key": key, "aria-label": `Grant to ${nameOf(target)}`, onsubmit, oninput },
    Object.entries(offered).map(field),
    html("button", { class: "primary", "aria-disabled": state.busy.has(key) && "true", onclick },
      target.scope === "run" ? "Grant" : `Grant to ${target.scope === "window" ? "all" : target.scope}`,
    ),
    otherButtons,
    error && html("p", { class: "error", role: "alert" }, error),
  );
}

/** Whatever can be done to a run in its present state. */
export function runControls(run) {
  const stop = (run.state === "open" || run.state === "paused") && stopButton(run);
  const offered = run.blocked ? offer(run) : {};
  if (Object.keys(offered).length) return grantForm(blocker(run), offered, stop);
  return (run.blocked || stop) && html("div", { class: "buttons" }, run.blocked && resumeButton(blocker(run)), stop);
}
