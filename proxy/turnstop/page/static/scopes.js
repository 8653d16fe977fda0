// A session or a team: how it stands, what can be decided about it, and its runs.

import { link } from "./address.js";
import * as api from "./api.js";
import { allowanceList, loadAllowances, period } from "./budgets.js";
import { controls } from "./controls.js";
import { decisionList, loadDecisions } from "./decisions.js";
import { html } from "./dom.js";
import { ago, plural } from "./format.js";
import { usages } from "./limits.js";
import { scopeOffer } from "./offers.js";
import { dotted, heading, meter, meters, missing, nothing, pill, section } from "./parts.js";
import { runList } from "./rows.js";
import { search } from "./search.js";
import { state } from "./state.js";
import { cause, shortId } from "./words.js";

const RUNS_SHOWN = 10;

async function load(scope, id) {
  const view = await api.find(scope, id);
  if (!view) return { view };
  const [found, decisions, allowances] = await Promise.all([
    search({ [scope]: id, helper: false }, RUNS_SHOWN),
    loadDecisions(scope, view),
    scope === "team" && loadAllowances({ team: id, limit: 10 }),
  ]);
  return { view, found, decisions, allowances, unfinished: found.unfinished };
}

function standing(scope, view, waiting) {
  const limited = usages(scope, view);
  const fine = limited.some(({ isSpent }) => isSpent) ? "A limit is used up." : limited.length ? "It is within its limits." : "It has no limits of its own.";
  return html("div", { class: `card standing ${view.blocked ? "red" : waiting.length ? "amber" : "grey"}` },
    html("p", { class: "why" }, view.blocked ? cause(view) : waiting.length ? `${plural(waiting.length, "run")} of this ${scope} ${waiting.length > 1 ? "are" : "is"} paused.` : fine),
    scope === "session" ? meters(scope, view) : limited.length > 0 && html("div", { class: "meters" }, limited.map(meter)),
    controls(scope, scopeOffer({ scope, id: view.id }, view, { withStop: true })),
  );
}

function draw(scope, id) {
  const { view, found, decisions, allowances } = state.data;
  if (!view) return missing(scope, id);
  const waiting = state.overview.runs.filter((run) => run.state === "paused" && (run[scope] === id || run.blocked.id === id));
  const others = found.runs.filter((run) => !waiting.some((each) => each.id === run.id));
  const all = html("a", { class: "aside", href: link("runs", null, { [scope]: id }) }, "All its runs");
  return [
    html("div", { class: "headline" },
      html("div", { class: "title" }, heading(`${scope === "team" ? "Team" : "Session"} ${shortId(id)}`), view.blocked && pill("Stopped", "red")),
      dotted(scope === "team" ? [period(view.window, view.seconds_left)] : [view.team && `team ${view.team}`, `began ${ago(view.started_at)}`]),
    ),
    standing(scope, view, waiting),
    section("Paused", runList("paused", waiting, 5), { count: waiting.length }),
    allowances && section("Budgets", allowanceList(allowances.budgets)),
    section("Runs", runList("own", others) ?? nothing(found.isWhole ? "No other run is stored." : "Searching…"), { aside: all }),
    section("Decisions", decisionList(decisions)),
  ];
}

const screenOf = (scope) => ({ title: ({ id }) => shortId(id), load: ({ id }) => load(scope, id), draw: ({ id }) => draw(scope, id) });

export const sessionScreen = screenOf("session");
export const teamScreen = screenOf("team");
