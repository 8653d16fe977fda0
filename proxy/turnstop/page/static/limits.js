// What the limits are called, why a run is held, and what a grant to it would be.

import { compact, dollars, duration, number } from "./format.js";

/** By the field of a grant. `write` gives an amount as the API reads it. */
export const UNITS = {
  turns: { label: "Turns", noun: "turns", show: number, write: String },
  tokens: { label: "Tokens", noun: "tokens", show: compact, write: (count) => compact(count).replace("B", "G") },
  cost_usd: { label: "Cost", noun: "dollars", show: dollars, write: String },
  duration: { label: "Time", noun: "time", show: duration, write: (seconds) => duration(seconds).replace(" ", "") },
};
export const RUN_LIMITS = {
  max_turns: "turns",
  max_total_tokens: "tokens",
  max_cost_usd: "cost_usd",
  max_duration: "duration",
};
const SESSION_LIMITS = {
  session_max_turns: "turns",
  session_max_total_tokens: "tokens",
  session_max_cost_usd: "cost_usd",
  session_deadline: "duration",
};
export const WINDOW_LIMITS = { window_max_cost_usd: "cost_usd", window_max_tokens: "tokens" };
const LIMITS = { run: RUN_LIMITS, session: SESSION_LIMITS, team: WINDOW_LIMITS, window: WINDOW_LIMITS, all: {} };

const LOOPS = {
  max_consecutive_identical_tool_calls: "Kept repeating one call after a steer",
  max_stale_turns: "Went on for too many turns with nothing new",
  max_reply_repetition: "Wrote a second reply that kept repeating itself",
  max_reply_repetition: "Its replies kept repeating themselves",
};

/** The scope whose grant or resume would let a blocked run go on. */
export const blocker = (run) => ({ scope: run.blocked.scope, id: run.blocked.scope === "run" ? run.id : run.blocked.id });
export const keyOf = ({ scope, id }) => `${scope} ${id}`;
export const nameOf = ({ scope, id }) =>
  ({ run: id, session: `session ${id}`, team: `team ${id}`, window: "the overall budget", all: "all runs" })[scope];

export function why(run) {
  const { reason, scope, used, allowed } = run.blocked;
  const unit = LIMITS[scope][reason];
  if (reason === "operator") return `An operator stopped ${scope === "run" ? "it" : nameOf(blocker(run))}`;
  if (!unit) return LOOPS[reason] ?? `Met ${reason}`;
  const { show, noun } = UNITS[unit];
  const verb = { cost_usd: "spent", duration: "ran for" }[unit] ?? "used";
  const who = { run: "It", session: "Its session", team: `Team ${run.blocked.id}`, window: "All runs together" }[scope];
  const short = used < allowed ? ", which leaves too little for another turn" : "";
  return `${who} ${verb} ${show(used)} of ${show(allowed)}${verb === "used" ? ` ${noun}` : ""}${short}`;
}

/** A round amount to offer: about half of a run's limit again, or a tenth of a window's. */
export function suggestion(unit, allowed, scope) {
  const share = (allowed ?? 0) * (LIMITS[scope] === WINDOW_LIMITS ? 0.1 : 0.5);
  const step = unit === "duration" && share >= 60 ? 60 : 1;
  const round = Math.max(Number((share / step).toPrecision(1)) * step, unit === "cost_usd" ? 0.01 : 1);
  return UNITS[unit].write(round);
}

/** An amount for each spent limit of the scope that blocks a run. There is none after a loop or an operator's stop. */
export function offer(run) {
  const { reason, scope, allowed } = run.blocked;
  const units = LIMITS[scope];
  if (!units[reason]) return {};
  const others = run.spent.filter((key) => scope === "run" && key in units).map((key) => [key, run.limits[key]]);
  return Object.fromEntries(
    [[reason, allowed], ...others].map(([key, limit]) => [units[key], suggestion(units[key], limit, scope)]),
  );
}
