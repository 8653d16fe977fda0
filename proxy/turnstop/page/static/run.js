// One run: why it is held, what it has used, and its turns.

import { callChips, chart, countRepeats, noteChips, repeatsSentence } from "./chart.js";
import { runControls } from "./controls.js";
import { html } from "./dom.js";
import { clock, dollars, duration, number, plural } from "./format.js";
import { why } from "./limits.js";
import { badge, countdown, facts, message, phase, runMeters, section, shorten } from "./parts.js";
import { state } from "./state.js";

const back = () => html("a", { class: "back", href: "#" }, "← All runs");

function standing(run, turns) {
  const working = phase(run) === "closed" ? "It has given its answer, and stays open in case more comes" : "It is at work";
  const sentence = run.blocked ? why(run) : run.state === "open" ? working : "It has ended";
  return html("div", { class: `card ${run.state}` },
    html("header", {}, html("p", { class: "why" }, `${sentence}.`), countdown(run)),
    html("p", { class: "evidence" }, repeatsSentence(turns)),
    run.would_stop && html("p", {}, "It would have been stopped by ", html("code", {}, run.would_stop), "."),
    run.stop_message && html("p", { class: "told" }, run.stop_message),
    runMeters(run),
    runControls(run),
  );
}

const COLUMNS = [
  ["Turn", "", (turn) => turn.n],
  ["At", "wide", (turn) => clock(turn.at)],
  ["Calls and notes", "calls", (turn) => [callChips(turn.calls), noteChips(turn)]],
  ["Model", "wide", (turn) => html("bdi", {}, turn.model)],
  ["Placed by", "wide", (turn) => turn.placed_by?.replaceAll("_", " ") ?? ""],
  ["Tokens", "figure", (turn) => number(turn.tokens.total)],
  ["Cost", "figure", (turn) => dollars(turn.cost_usd)],
  ["Took", "figure wide", (turn) => duration(turn.seconds)],
];

function table(turns) {
  const [shown, more] = shorten("turns", turns.toReversed(), 25);
  const row = (turn) =>
    html("tr", { "data-key": turn.n }, COLUMNS.map(([, kind, cell]) => html("td", { class: kind }, cell(turn))));
  return section("Turns, newest first", null,
    html("table", {},
      html("thead", {}, html("tr", {}, COLUMNS.map(([title, kind]) => html("th", { class: kind }, title)))),
      html("tbody", {}, shown.map(row)),
    ),
    more,
  );
}

function totals(run) {
  const rows = [
    ["Turns", number(run.turns) + (run.estimated_turns ? ` (${number(run.estimated_turns)} estimated)` : "")],
    ["Tokens", number(run.tokens.total)],
    ["Cost", dollars(run.cost_usd) + (run.unpriced_turns ? ` (${plural(run.unpriced_turns, "turn")} unpriced)` : "")],
    ["Tool calls", number(run.tool_calls)],
    ["Started", new Date(run.started_at).toLocaleString()],
    ["Models", run.models.join(", ")],
    ["Session", run.session],
  ];
  const item = ([name, value]) => value && html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return section("In all", null, html("dl", { class: "panel" }, rows.map(item)));
}

export function runPage(run) {
  const turns = countRepeats(state.turns.get(run.id)?.turns ?? []);
  return [
    back(),
    html("div", { class: "title" }, html("h1", { class: "id", tabindex: -1 }, run.id), badge(phase(run)), facts(run)),
    standing(run, turns),
    section("Timeline", null, turns.length ? chart(turns) : html("p", { class: "panel quiet" }, "No turn is on record yet.")),
    totals(run),
    turns.length > 0 && table(turns),
  ];
}

export const missingRunPage = (id) =>
  message("No such run",
    html("p", {}, "This proxy has no run ", html("bdi", { class: "chip" }, id), "."),
    html("p", {}, "Check the id. A run is also forgotten once it is older than ", html("code", {}, "retention"), "."),
    back(),
  );
