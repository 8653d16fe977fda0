// A run's turns: keeping them up to date, and what they show.

import * as api from "./api.js";
import { dollars, listed, number, plural, sum } from "./format.js";
import { toolName } from "./words.js";

const MOST_KEPT = 1000;
const NOTES = { steer: "Steered", warning: "Warned", final_answer: "Asked for its final answer" };
const LOOPS = {
  identical: "the same call, again and again",
  stale: "nothing new came back",
  fresh_ids: "only ids and times changed in the results",
  text: "the same action, written as text",
  compaction: "nothing new between compactions",
  reply: "a reply that repeated itself",
};
const OUTCOMES = {
  provider_error: "Provider error",
  unreachable: "Provider out of reach",
  cut: "Cut short",
  disconnected: "Agent hung up",
  incomplete: "Reply broke off",
  queued: "In the background, cost estimated",
  blocked: "Blocked by the provider",
};

const MISSES = {
  not_requested: "caching was not asked for",
  model: "the model changed",
  tools: "the tools changed",
  system: "the system prompt changed",
  settings: "a setting changed",
  history: "the history was edited",
  expired: "the cache had expired",
};

const missCause = (cause) => MISSES[cause] ?? "the cause is not known";

export const missName = ({ cache_miss: miss }) => miss && `Cache miss, ${dollars(miss.cost_usd)}: ${missCause(miss.cause)}`;
export const noteName = (turn) => turn.note && (NOTES[turn.note] ?? turn.note);
export const failure = (turn) => turn.outcome !== "ok" && (OUTCOMES[turn.outcome] ?? turn.outcome);
export const roleName = (turn) => ({ sub_agent: "Sub-agent", side: "Side call" })[turn.role];

/** Only new turns are fetched, unless something has happened that changes old ones. */
export async function loadTurns(run, known, most = MOST_KEPT) {
  const basis = [run.started_at, run.version, run.steers, run.would_stop, run.estimated_turns].join();
  const size = [run.turns, run.cost_usd, run.last_at].join();
  if (known?.basis === basis && known.size === size) return known;
  const kept = known?.basis === basis ? known.turns : [];
  const { turns } = await api.turns(run.id, kept.at(-1)?.n ?? Math.max(0, run.turns - most));
  return { basis, size, turns: [...kept, ...turns].slice(-most) };
}

export const dearest = (turns) =>
  turns.reduce((most, turn) => (((turn.cost_usd ?? 0) - (most.cost_usd ?? 0) || turn.tokens.total - most.tokens.total) > 0 ? turn : most));

/** The tools, the most called first. */
export const tools = (turns) =>
  [...Map.groupBy(turns.flatMap((turn) => turn.calls), (call) => call.tool)]
    .map(([name, calls]) => ({ name, calls: calls.length }))
    .sort((a, b) => b.calls - a.calls);

const toolList = (turns) => listed(tools(turns).slice(0, 3).map(({ name }) => toolName(name)));

/** The first thing to know before a grant: is the run still doing new things? */
export function habits(turns) {
  if (turns.at(-1)?.judged) return loopMoment(loops(turns).find((stretch) => stretch.includes(turns.at(-1)))).text;
  const calls = turns.flatMap((turn) => turn.calls).slice(-20);
  if (calls.length < 2) return null;
  const repeats = [...Map.groupBy(calls, ({ tool, signature }) => `${signature} ${tool}`).values()].flatMap(([, ...later]) => later);
  if (!repeats.length) return `Its last ${calls.length} tool calls were all different.`;
  return `Of its last ${calls.length} tool calls, ${repeats.length} repeated an earlier one: ${toolList([{ calls: repeats }])}.`;
}

/** Stretches of turns that one rule counted. Turns of other conversations may lie between them. */
function loops(turns) {
  const [stretches, open] = [[], new Map()];
  for (const turn of turns) {
    const stretch = open.get(turn.conversation);
    if (turn.judged && stretch?.[0].judged === turn.judged) stretch.push(turn);
    else if (turn.judged) stretches.push(open.set(turn.conversation, [turn]).get(turn.conversation));
    else open.delete(turn.conversation);
  }
  return stretches;
}

function loopMoment(stretch) {
  const [first, last] = [stretch[0], stretch.at(-1)];
  const calls = tools(stretch).length ? ` It called ${toolList(stretch)}.` : "";
  const text = `A loop rule counted ${plural(stretch.length, "turn")}: ${LOOPS[first.judged] ?? first.judged}.${calls}`;
  return { kind: "judged", n: first.n, until: last.n, text };
}

function missMoment([cause, missed]) {
  const lost = dollars(sum(missed, (turn) => turn.cache_miss.cost_usd));
  const which = missed.length > 1 ? `The first of ${plural(missed.length, "turn")} that` : "It";
  return { kind: "missed", n: missed[0].n, text: `${which} missed the prompt cache and lost ${lost}: ${missCause(cause)}.` };
}

/** What a person would want pointed out, in the order in which it happened. */
export function moments(turns) {
  const top = dearest(turns);
  const price = top.cost_usd == null ? "" : `${dollars(top.cost_usd)} and `;
  return [
    ...loops(turns).map(loopMoment),
    ...[...Map.groupBy(turns.filter((turn) => turn.cache_miss), (turn) => turn.cache_miss.cause)].map(missMoment),
    ...turns.filter((turn) => turn.note).map((turn) => ({ kind: "note", n: turn.n, text: `${noteName(turn)}.`, quote: turn.note_text })),
    ...(turns.length > 1 ? [{ kind: "dearest", n: top.n, text: `The dearest turn, at ${price}${number(top.tokens.total)} tokens.` }] : []),
  ].sort((a, b) => a.n - b.n);
}
