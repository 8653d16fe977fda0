// What the page knows, and the polling that keeps it true.

import * as api from "./api.js";
import { blocker, keyOf } from "./limits.js";
import { dropToken, token } from "./token.js";

export const MOST_CARDS = 6;
const POLL_MS = 1000;
const SLOW_POLL_MS = 5000;

export const state = {
  overview: null,
  run: null, // the one that the address names
  missing: null, // the API's error, if it has no such run
  turns: new Map(), // run id -> { version, turns }
  failure: null, // of the last poll
  updatedAt: null,
  refused: false, // the last token got a 401
  notice: null, // what the last action did
  drafts: new Map(), // scope -> the amounts typed for it
  errors: new Map(), // scope -> why its grant failed
  busy: new Set(), // scopes with a request under way
  expanded: new Set(), // lists that show all their rows
  filter: "",
  turn: null, // the number of the turn that is picked in the chart
};

export const changes = new EventTarget();
export const shownRunId = () => new URLSearchParams(location.hash.slice(1)).get("run");

export function change(fields = {}) {
  Object.assign(state, fields);
  changes.dispatchEvent(new Event("change"));
}

export function signOut(refused = false) {
  dropToken();
  change({ overview: null, run: null, turns: new Map(), failure: null, notice: null, refused });
}

export const matches = (run) =>
  [run.id, run.session, run.team, run.client, ...run.models].join(" ").toLowerCase().includes(state.filter.trim().toLowerCase());

/** The paused runs, oldest first, in one group for each budget that they wait on. */
export function decisions(runs) {
  // A pause may run out while someone types an amount. Its form stays, and still works.
  const waits = (run) => run.state === "paused" || (run.blocked && state.drafts.has(keyOf(blocker(run))));
  const waiting = runs.filter(waits).sort((a, b) => Date.parse(a.started_at) - Date.parse(b.started_at));
  return [...Map.groupBy(waiting, (run) => keyOf(blocker(run))).values()];
}

async function turnsOf(run) {
  const version = `${run.turns} ${run.seconds} ${run.state}`;
  const known = state.turns.get(run.id);
  return [run.id, known?.version === version ? known : { version, turns: await api.turns(run.id) }];
}

async function findRun(id) {
  try {
    return { run: id ? await api.run(id) : null, missing: null };
  } catch (error) {
    if (error.status !== 404 && error.status !== 400) throw error;
    return { run: null, missing: error };
  }
}

async function load(id) {
  const [overview, found] = await Promise.all([api.overview(), findRun(id)]);
  const cards = decisions(overview.runs.filter(matches)).slice(0, MOST_CARDS);
  const charted = id ? [found.run].filter(Boolean) : cards.map(([first]) => first);
  const turns = new Map(await Promise.all(charted.map(turnsOf)));
  return { overview, ...found, turns, failure: null, refused: false, updatedAt: new Date() };
}

/** What was typed for a scope that someone else has since freed must not come back at its next pause. */
function forgetSettledForms() {
  const blockers = [...state.overview.runs, state.run].filter((run) => run?.blocked).map((run) => keyOf(blocker(run)));
  const open = new Set([...blockers, ...[...document.forms].map((form) => form.dataset.key)]);
  for (const kept of [state.drafts, state.errors]) for (const key of kept.keys()) if (!open.has(key)) kept.delete(key);
}

let timer;
let latest = 0;

/** Poll now, and from then on. Only the latest poll counts, so a slow answer never undoes a newer one. */
export async function refresh() {
  clearTimeout(timer);
  const poll = ++latest;
  if (!token()) return;
  const started = performance.now();
  const loaded = await load(shownRunId()).catch((failure) => ({ failure }));
  if (poll !== latest || !token()) return;
  if (loaded.failure?.status === 401) return signOut(true);
  // A proxy that is slow to answer is asked less often, so that watching it takes little from its agents.
  const rest = Math.min(Math.max(POLL_MS, 10 * (performance.now() - started)), SLOW_POLL_MS);
  timer = setTimeout(refresh, document.hidden ? SLOW_POLL_MS : rest);
  change(loaded);
  if (state.overview) forgetSettledForms();
}
