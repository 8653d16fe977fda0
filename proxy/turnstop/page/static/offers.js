// What this person can decide about a run, a session, a team or a budget as it stands.
// An offer is `{grant, amounts, resume, stop}`: a target for each action that fits, and what each field starts with.
// That of a held run also has the last decision about it, as `decided`.

import { UNITS, usages } from "./limits.js";
import { may, state } from "./state.js";

export const keyOf = ({ scope, id, for: whose }) => JSON.stringify([scope === "window" ? "all" : scope, id ?? null, whose ?? null]);

/** The scope whose grant or resume would let a held run go on. */
export function holderOf(run) {
  const { scope, id, for: whose } = run.blocked;
  return { scope, id: scope === "run" ? run.id : id, for: whose, version: run.way_on.version };
}

export function mayDecide({ scope, id }) {
  if (may("decide_all") || !may("decide")) return may("decide_all");
  const team = { team: id, budget: id?.split("~")[0] }[scope];
  return scope === "run" || scope === "session" || state.overview.teams.some((each) => each.id === team);
}

const permitted = ({ amounts, decided, ...targets }) => ({
  amounts,
  decided,
  ...Object.fromEntries(Object.entries(targets).filter(([, target]) => target && mayDecide(target))),
});

function topUp(target, view) {
  const units = usages(target.scope, view).map(({ unit }) => [unit, ""]);
  return units.length ? { grant: target, amounts: Object.fromEntries(units) } : {};
}

/** The one action that lets a held run go on, and Stop for one that could still spend. */
export function runOffer(run, { withTopUp = false } = {}) {
  const own = { scope: "run", id: run.id, version: run.version };
  const isLive = !["stopped", "finished"].includes(run.activity);
  const stop = (isLive || (withTopUp && run.state === "open")) && own;
  if (!run.blocked) return permitted({ stop, ...(withTopUp && isLive && topUp(own, run)) });
  if (!run.blocked.unit) return permitted({ stop, resume: holderOf(run), decided: run.decided });
  const amounts = Object.entries(run.way_on.amounts).map(([unit, amount]) => [unit, UNITS[unit].write(amount)]);
  return permitted({ stop, grant: holderOf(run), amounts: Object.fromEntries(amounts), decided: run.decided });
}

export function scopeOffer(target, view, { withStop = false } = {}) {
  const own = { ...target, version: view.version };
  const { blocked } = view;
  if (!blocked || blocked.unit) return permitted({ ...topUp(own, view), stop: withStop && !blocked && own });
  // A wider stop is lifted where it was made.
  return permitted({ resume: keyOf(blocked) === keyOf(target) && own });
}
