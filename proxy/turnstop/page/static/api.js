// The admin API. Paths are relative, so the page also works under a prefix of a reverse proxy.

import { token } from "./token.js";

const TIMEOUT_MS = 8000;
const COLLECTIONS = { run: "runs", session: "sessions", team: "teams" };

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

export const overview = () => call("GET", "overview");
export const run = (id) => call("GET", pathOf({ scope: "run", id }));
export const stop = (target) => call("POST", `${pathOf(target)}/stop`);
export const resume = (target, amounts) => call("POST", `${pathOf(target)}/resume`, amounts);

/** A run keeps its newest 1,000 turns, so one page holds them all. */
export const turns = async (id) => (await call("GET", `${pathOf({ scope: "run", id })}/turns?limit=1000`)).turns;
