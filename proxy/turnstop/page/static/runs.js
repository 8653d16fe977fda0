// Where is that run? A search of everything stored, with its filters and its page in the address.

import { changed, go } from "./address.js";
import { html } from "./dom.js";
import { plural } from "./format.js";
import { choice, heading, nothing, pager } from "./parts.js";
import { runList } from "./rows.js";
import { count, search } from "./search.js";
import { state } from "./state.js";

const PAGE = 50;
const SHOWN = {
  "": ["Any state", null],
  paused: ["Paused", "waiting,gone"],
  working: ["At work", "working"],
  quiet: ["Quiet", "quiet"],
  failing: ["Failing", "failing"],
  stopped: ["Stopped", "stopped"],
  finished: ["Finished", "finished"],
};
const SINCE = [["", "Any time"], ["1h", "In the last hour"], ["24h", "In the last 24 hours"], ["7d", "In the last 7 days"], ["30d", "In the last 30 days"]];
const UNTIL = [["", "Any age"], ["1h", "An hour"], ["24h", "A day"], ["7d", "A week"], ["30d", "30 days"]];

async function load({ query: { q, show = "", team, session, since, until, helpers, cursor } }) {
  const query = { q, activity: SHOWN[show]?.[1], team, session, since, until, helper: helpers ? null : false, cursor };
  const found = await search(query, PAGE);
  if (!found.isWhole || !(found.next || cursor)) return found;
  // The count follows in a step of its own, so that the runs do not wait for it.
  return state.data?.isWhole ? { ...found, total: await count(query) } : { ...found, unfinished: true };
}

function filters({ helpers, session }) {
  const teams = state.overview.teams.map(({ id }) => [id, id]);
  return html("div", { class: "filters" },
    choice("State", "show", Object.entries(SHOWN).map(([value, [text]]) => [value, text])),
    teams.length > 0 && choice("Team", "team", [["", "Any team"], ...teams]),
    session && choice("Session", "session", [["", "Any session"]]),
    choice("Began", "since", SINCE),
    choice("Older than", "until", UNTIL),
    html("label", { class: "check" },
      html("input", { type: "checkbox", checked: Boolean(helpers), onchange: (event) => go(changed({ helpers: event.target.checked ? 1 : null })) }),
      "With helper calls",
    ),
  );
}

function tally({ runs, next, total, isWhole }, { q, cursor }) {
  const which = q ? [" for “", html("bdi", {}, q), "”"] : "";
  if (!isWhole) return [`${plural(runs.length, "run")} so far`, which, ". Searching older runs…"];
  if (!next && !cursor) return [plural(runs.length, "run"), which, "."];
  const many = total?.capped === false ? plural(total.count, "run") : `At least ${plural(Math.max(total?.count ?? 0, runs.length), "run")}`;
  return [many, which, ", newest first."];
}

function draw({ query }) {
  const found = state.data;
  const none = nothing("No stored run matches. A search looks at ids, sessions, users, labels, agents, models and tools.");
  return [
    html("div", { class: "headline" }, heading("Runs"), html("p", { class: "quiet tally" }, found ? tally(found, query) : "Searching…")),
    filters(query),
    found && (runList("found", found.runs) ?? (found.isWhole && none)),
    found && pager(found.isWhole && found.next, ["Newer", "Older"]),
  ];
}

export const runsScreen = { title: () => "Runs", load, draw, drawsEarly: true };
