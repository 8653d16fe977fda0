// The polling that keeps the page true. What is slow to answer is asked less often, so that watching costs agents little.

import * as api from "./api.js";
import { change, signOut, state } from "./state.js";
import { token } from "./token.js";

const POLL_MS = 1000;
const SLOW_POLL_MS = 5000;
const REST_FACTOR = 20;
const ANSWERS_KEPT = 40;

let load = async () => null;
let timer;
let latest = 0;

/** The last answer to a question, or a new one if that is due. `ask` gets the last answer. */
export async function paced(question, leastMs, ask) {
  const { answers } = state;
  const known = answers.get(question);
  if (known && performance.now() < known.due) return known.answer;
  const started = performance.now();
  const answer = await ask(known?.answer);
  const rest = answer?.unfinished ? 0 : Math.max(leastMs, REST_FACTOR * (answer?.took ?? performance.now() - started));
  answers.delete(question);
  answers.set(question, { answer, due: performance.now() + rest });
  if (answers.size > ANSWERS_KEPT) answers.delete(answers.keys().next().value);
  return answer;
}

/** Poll now, and from then on. Only the latest poll counts, so a slow answer never undoes a newer one. */
export async function refresh() {
  clearTimeout(timer);
  const poll = ++latest;
  if (!token()) return;
  const started = performance.now();
  const loaded = await loadAll().catch((failure) => ({ failure }));
  if (poll !== latest || !token()) return;
  if ([401, 403].includes(loaded.failure?.status) && (loaded.failure.status === 401 || !state.me)) return signOut(loaded.failure);
  const rest = Math.min(Math.max(POLL_MS, 5 * (performance.now() - started)), SLOW_POLL_MS);
  timer = setTimeout(refresh, loaded.data?.unfinished ? 0 : document.hidden ? SLOW_POLL_MS : rest);
  change(loaded, { byItself: true });
}

async function loadAll() {
  const [me, overview] = await Promise.all([state.me ?? api.get("me"), api.get("overview")]);
  const screen = await load(overview).then(
    (data) => ({ data, problem: null }),
    (error) => (error.status === 400 ? { data: null, problem: error.message } : Promise.reject(error)),
  );
  return { me, overview, ...screen, failure: null, refusal: null, updatedAt: new Date() };
}

/** From now on, `loadScreen` gives `state.data` at each poll. */
export function watch(loadScreen) {
  load = loadScreen;
  return refresh();
}

/** After a decision, no earlier answer will do. */
export function refreshEverything() {
  state.answers = new Map([...state.answers].map(([question, { answer }]) => [question, { answer, due: 0 }]));
  return refresh();
}
