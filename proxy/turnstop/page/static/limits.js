// What the limits are called, and how their amounts are shown and typed.

import { compact, dollars, duration, number } from "./format.js";

/** By the field of a grant. `write` gives an amount as the API reads it. */
export const UNITS = {
  turns: { label: "Turns", noun: "turns", show: number, write: String, mode: "numeric", hint: "Give a whole number of turns above 0, such as 20." },
  tokens: { label: "Tokens", noun: "tokens", show: compact, write: writeTokens, hint: "Give a number of tokens above 0, such as 500k or 2M." },
  cost_usd: { label: "Cost", noun: "dollars", show: dollars, write: String, mode: "decimal", hint: "Give dollars above 0, such as 5 or 2.50." },
  duration: { label: "Time", noun: "time", show: duration, write: writeTime, hint: "Give the time with its unit, such as 90s, 10m or 1h." },
};

function writeTokens(count) {
  const rounded = count < 10_000 ? count : Math.ceil(count / 1000) * 1000;
  return rounded % 1e6 === 0 ? `${rounded / 1e6}M` : rounded % 1000 === 0 ? `${rounded / 1000}k` : String(rounded);
}

function writeTime(seconds) {
  return seconds < 60 ? `${seconds}s` : `${Math.ceil(seconds / 60)}m`;
}

const WINDOW = { window_max_cost_usd: "cost_usd", window_max_tokens: "tokens" };

/** For each scope, the unit of each key in its `limits`, `used` and `spent`. */
export const LIMITS = {
  run: { max_turns: "turns", max_total_tokens: "tokens", max_cost_usd: "cost_usd", max_duration: "duration" },
  session: { session_max_turns: "turns", session_max_total_tokens: "tokens", session_max_cost_usd: "cost_usd", session_deadline: "duration" },
  team: WINDOW,
  window: WINDOW,
  all: WINDOW,
  budget: { cost_usd: "cost_usd", turns: "turns", tokens: "tokens" },
};

/** The limits that a run, session, team or budget has, each as `{unit, used, allowed, share, isSpent}`. */
export const usages = (scope, view) =>
  Object.entries(LIMITS[scope])
    .filter(([key]) => view.limits[key] != null)
    .map(([key, unit]) => {
      const [used, allowed] = [view.used[key], view.limits[key]];
      return { unit, used, allowed, share: used >= allowed ? 1 : used / allowed, isSpent: view.spent.includes(key) };
    });

export const fullness = (scope, view) => Math.max(0, ...usages(scope, view).map(({ share }) => share));

/** A setting in people's words, such as "the session's dollar limit". */
export function limitName(key) {
  const scope = Object.keys(LIMITS).find((each) => key in LIMITS[each]);
  if (!scope) return key === "budget" ? "a budget" : key === "operator" ? "an operator" : "a loop rule";
  const owner = { run: "the run's", session: "the session's", team: "a shared", budget: "the budget's" }[scope];
  return `${owner} ${UNITS[LIMITS[scope][key]].noun.replace(/s$/, "")} limit`;
}
