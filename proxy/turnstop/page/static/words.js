// Runs, scopes and states in people's words.

import { ago, dollars, duration, plural, secondsSince, sentence } from "./format.js";
import { limitName } from "./limits.js";

// An id that turnstop made starts with the time, so only its end tells two apart. The commands take that end too.
const MADE_UP = /(^|~)([a-z]+-)[0-9a-z]{14,}([0-9a-z]{6})$/;

export const shortId = (id) => id.replace(MADE_UP, "$1$2…$3");

/** A target is what a decision is about: `{scope, id, for, version}`. */
export function nameOf({ scope, id, for: whose }) {
  if (scope === "budget") return `budget ${id}${whose ? ` for ${whose}` : ""}`;
  return { run: id && shortId(id), window: "the overall budget", all: "everything" }[scope] ?? `${scope} ${shortId(id)}`;
}

/** For each `activity`: its name, and its colour. */
export const ACTIVITIES = {
  waiting: ["Paused", "amber"],
  gone: ["Agent gone", "amber"],
  working: ["At work", "green"],
  failing: ["Failing", "red"],
  quiet: ["Quiet", "grey"],
  stopped: ["Stopped", "red"],
  finished: ["Finished", "grey"],
  unstarted: ["Not started", "grey"],
};

/** Why it is held, and by whom if that was a person. */
export function cause(view) {
  const { blocked, decided } = view;
  const isByName = blocked.reason === "operator" && decided?.action === "stop" && decided.scope === blocked.scope;
  return isByName ? `Stopped by ${decided.actor}, ${ago(decided.at)}.` : sentence(blocked.why.replace(/\$([\d.]*\d)/g, (_, amount) => dollars(Number(amount))));
}

export const GONE = "Its agent has stopped waiting. If it asks again after a grant, it goes on.";

/** What a run is doing, in a sentence. */
export function doing(run) {
  if (run.blocked) return cause(run);
  switch (run.activity) {
    case "working":
      return run.in_flight ? `It is at work, with ${plural(run.in_flight, "turn")} in flight.` : "It is at work, between two turns.";
    case "quiet":
      return `It has been quiet for ${duration(Math.round(secondsSince(run.quiet_since)))}. A tool may be running, or its agent may have quit.`;
    case "failing":
      return `It gets only errors from its provider: ${run.errors.count} in a row${run.errors.status ? `, the last with HTTP ${run.errors.status}` : ""}.`;
    case "unstarted":
      return "It has not had a turn yet.";
    default:
      return run.answered ? "It gave its answer." : "It has ended.";
  }
}

export const wouldStop = (run) => run.would_stop && `It would have been stopped by ${limitName(run.would_stop)}.`;

/** `mcp__github__get_issue` reads as `get_issue (github)`, so that what tells two tools apart comes first. */
export const toolName = (tool) => tool.replace(/^mcp__(.+?)__(.+)$/, "$2 ($1)");
