// What is this run, and is it healthy?

import { link } from "./address.js";
import * as api from "./api.js";
import { controls } from "./controls.js";
import { decisionList, loadDecisions } from "./decisions.js";
import { html } from "./dom.js";
import { ago, compact, dollars, duration, listed, moment, number, plural } from "./format.js";
import { runOffer } from "./offers.js";
import { advice, badge, countdown, details, facts, heading, labelsOf, meters, missing, name, section } from "./parts.js";
import { state } from "./state.js";
import { timeline } from "./timeline.js";
import { habits, loadTurns } from "./turns.js";
import { ACTIVITIES, GONE, doing, shortId, toolName, wouldStop } from "./words.js";

async function load({ id }) {
  const run = await api.find("run", id);
  if (!run) return { run };
  const [timeline, decisions] = await Promise.all([loadTurns(run, state.data?.timeline), loadDecisions("run", run)]);
  return { run, timeline, decisions };
}

const totals = (run) =>
  listed([plural(run.turns, "turn"), `${compact(run.tokens.total)} tokens`, run.cost_usd != null && dollars(run.cost_usd)].filter(Boolean));

function standing(run, turns) {
  const remarks = [
    run.activity === "gone" && GONE,
    wouldStop(run),
    run.resumed && `Its limits count from its last fresh allowance. Since its start it has used ${totals(run)}.`,
  ];
  return html("div", { class: `card standing ${ACTIVITIES[run.activity][1]}` },
    html("header", {}, html("p", { class: "why" }, doing(run)), countdown(run)),
    html("p", { class: "evidence" }, [habits(turns), ...remarks].filter(Boolean).join(" ")),
    meters("run", run),
    advice(run.cache_advice),
    controls("run", runOffer(run, { withTopUp: true })),
  );
}

const searchFor = (q) => html("a", { href: link("runs", null, { q }) }, name(q));

function about(run, turns) {
  const subAgents = new Set(turns.filter((turn) => turn.role === "sub_agent").map((turn) => turn.conversation)).size;
  const doubts = [run.estimated_turns && `${number(run.estimated_turns)} estimated`, run.unpriced_turns && `${number(run.unpriced_turns)} with no price`];
  return details([
    ["Id", html("code", {}, run.id)],
    ["Agent", run.client && searchFor(run.client)],
    ["User", run.user && searchFor(run.user)],
    ["Team", run.team && html("a", { href: link("teams", run.team) }, run.team)],
    ["Session", run.session && html("a", { href: link("sessions", run.session) }, shortId(run.session))],
    ["Labels", labelsOf(run).length > 0 && html("span", { class: "several" }, labelsOf(run).map(searchFor))],
    ["Models", run.models.length > 0 && html("span", { class: "several" }, run.models.map(name))],
    ["Last tool", run.last_tool && name(toolName(run.last_tool))],
    ["Sub-agents", subAgents + run.sub_agents > 0 && `${number(Math.max(subAgents, run.sub_agents))}, with ${run.sub_agents || "none"} at work`],
    ["Began", moment(run.started_at)],
    ["Last turn", run.turns > 0 && `${ago(run.last_at)}, after ${duration(run.seconds)}`],
    ["In all", [totals(run), ...doubts].filter(Boolean).join("; ")],
    ["Its agent is told", run.stop_message && html("span", { class: "told" }, run.stop_message)],
  ]);
}

function draw({ id }) {
  const { run, timeline: loaded, decisions } = state.data;
  if (!run) return missing("run", id);
  return [
    html("div", { class: "headline" }, html("div", { class: "title" }, heading(shortId(run.id)), badge(run)), facts(run)),
    standing(run, loaded.turns),
    timeline(loaded.turns, [section("About", about(run, loaded.turns)), section("Decisions", decisionList(decisions))]),
  ];
}

export const runScreen = { title: ({ id }) => shortId(id), load, draw };
