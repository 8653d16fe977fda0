// The admin API. Paths are relative, so the page also works under a prefix of a reverse proxy.

import { withQuery } from "./address.js";
import { token } from "./token.js";

const TIMEOUT_MS = 20_000;
const COLLECTIONS = { run: "runs", session: "sessions", team: "teams", budget: "budgets" };

/** `status` is 0 when nothing answered. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(method, path, body) {
  // No header can carry other characters, and `fetch` would fail as if the proxy were down.
  if (!/^[ -~]+$/.test(token() ?? "")) throw new ApiError(401, "That is not a token.");
  const response = await fetch(path, {
    method,
    headers: { authorization: `Bearer ${token()}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new ApiError(0, "The proxy did not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new ApiError(response.status, answer?.error?.message ?? `The answer (HTTP ${response.status}) is not turnstop's.`);
}

const pathOf = ({ scope, id }) => (scope in COLLECTIONS ? `${COLLECTIONS[scope]}/${encodeURIComponent(id)}` : ".");

export const get = (path, query = {}) => call("GET", withQuery(path, query));
export const turns = (id, after) => get(`${pathOf({ scope: "run", id })}/turns`, { cursor: after, limit: 1000 });

/** A run, a session or a team, or null if there is none that this key may see. */
export const find = (scope, id) =>
  call("GET", pathOf({ scope, id })).catch((error) => {
    if (error.status !== 404 && error.status !== 400) throw error;
    return null;
  });

/** `verb` is `stop` or `resume`. It holds only if the target still has the version that was on show. */
export const decide = (verb, target, amounts = {}) =>
  call("POST", `${pathOf(target)}/${verb}`, { ...amounts, version: target.version, for: target.for ?? undefined });
