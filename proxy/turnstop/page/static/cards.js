// A card for each budget that paused runs wait on: the cause, what the run has been doing, and the decision.

import * as api from "./api.js";
import { smallChart } from "./chart.js";
import { controls } from "./controls.js";
import { html } from "./dom.js";
import { plural } from "./format.js";
import { holderOf, keyOf, runOffer } from "./offers.js";
import { badge, countdown, facts, meters, pill, runLink } from "./parts.js";
import { state } from "./state.js";
import { steadyList } from "./steady.js";
import { habits, loadTurns } from "./turns.js";
import { GONE, cause } from "./words.js";

const MOST_CARDS = 6;
const MOST_CHARTS = 30;
const TURNS_SHOWN = 60;
const LINGER_MS = 6000; // so that what became of a card can be read

const onShow = () => (state.lists.get("cards") ?? []).map(({ item: [lead] }) => lead);

/** The paused runs in groups, the most urgent first. A card keeps the run that it began with. */
export function waitingGroups(runs) {
  const leads = new Set(onShow().map((run) => run.id));
  const paused = runs.filter((run) => run.state === "paused").sort((a, b) => a.blocked.seconds_left - b.blocked.seconds_left);
  const groups = [...Map.groupBy(paused, (run) => keyOf(holderOf(run))).values()];
  return groups.map((group) => group.toSorted((a, b) => leads.has(b.id) - leads.has(a.id)));
}

/** The turns to draw, and the decisions that may have settled a card. */
export async function loadCards(runs) {
  const leads = waitingGroups(runs).slice(0, state.expanded.has("cards") ? MOST_CHARTS : MOST_CARDS).map(([lead]) => lead);
  const known = state.data?.cards?.turns ?? new Map();
  const turns = await Promise.all(leads.map(async (run) => [run.id, await loadTurns(run, known.get(run.id), TURNS_SHOWN)]));
  const kept = onShow().map((run) => [run.id, known.get(run.id)]);
  const { decisions } = kept.length ? await api.get("decisions", { limit: 20 }) : { decisions: [] };
  return { turns: new Map([...kept, ...turns]), decisions };
}

function whatBecameOf(seen, run) {
  const keys = [keyOf(holderOf(seen)), keyOf({ scope: "run", id: seen.id })];
  const isNew = (decided) => Date.parse(decided.at) >= Date.parse(seen.last_at) && decided.at !== seen.decided?.at;
  const decided = [run?.decided, ...state.data.cards.decisions].find((each) => each && keys.includes(keyOf(each)) && isNew(each));
  if (decided) return `${decided.message}.`;
  return run?.blocked ? cause(run) : "It is no longer paused.";
}

function card([seen, ...others], hasLeft) {
  const key = keyOf(holderOf(seen));
  const now = state.overview.runs.find((each) => each.id === seen.id);
  const run = now ?? seen;
  const turns = state.data.cards.turns.get(seen.id)?.turns ?? [];
  // A pause that ran out can still be granted more. Anything else that has left is decided elsewhere.
  const isOpen = !hasLeft || (now?.blocked?.unit && keyOf(holderOf(now)) === key);
  const evidence = [run.activity === "gone" && GONE, others.length > 0 && `The same grant frees ${plural(others.length, "other run")}.`];
  const asked = html("p", { class: "quiet" }, "Your key may not decide this.");
  return html("article", { class: `card ${hasLeft ? "settled" : "waiting"}`, "aria-label": seen.id },
    html("div", { class: "case" },
      html("header", {}, html("h2", {}, runLink(seen)), now ? badge(now) : pill("Settled", "grey"), !hasLeft && countdown(run)),
      facts(seen),
      html("p", { class: "why" }, cause(seen)),
      html("p", { class: "evidence" }, evidence.filter(Boolean).join(" ") || habits(turns)),
      controls(`card ${key}`, isOpen ? runOffer(run) : { decided: run.decided }, !hasLeft && asked),
      hasLeft && html("p", { class: "outcome" }, whatBecameOf(seen, now)),
    ),
    html("div", { class: "proof" }, smallChart(turns), meters("run", run)),
  );
}

export const cards = (groups) =>
  steadyList("cards", groups, { keyOf: ([run]) => keyOf(holderOf(run)), draw: card, most: MOST_CARDS, lingerMs: LINGER_MS, kind: "cards" });
