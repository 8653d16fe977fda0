// One page of the runs that a query finds. The API answers in short steps, and each step's finds are shown at once.

import * as api from "./api.js";
import { paced } from "./poll.js";

const LEAST_REST_MS = 2000;

async function step(query, size, known) {
  const started = performance.now();
  const sofar = known?.unfinished ? known.sofar : { runs: [], next: query.cursor, took: 0 };
  const page = await api.get("runs", { ...query, cursor: sofar.next, limit: size - sofar.runs.length });
  const found = {
    runs: [...sofar.runs, ...page.runs],
    next: page.next,
    took: sofar.took + performance.now() - started,
  };
  if (!found.next || found.runs.length >= size) return { ...found, isWhole: true };
  // While a search is repeated, its last whole answer stays on show.
  return { ...(known?.isWhole ? known : found), unfinished: true, sofar: found };
}

export const search = (query, size) => paced(`runs ${JSON.stringify(query)}`, LEAST_REST_MS, (known) => step(query, size, known));

/** `{count, capped}`, over all the pages. */
export const count = ({ cursor, ...query }) =>
  paced(`count ${JSON.stringify(query)}`, LEAST_REST_MS, () => api.get("runs", { ...query, limit: 1, count: true }));
