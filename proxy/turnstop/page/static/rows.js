// Runs as the rows of a list.

import { controls } from "./controls.js";
import { html } from "./dom.js";
import { runOffer } from "./offers.js";
import { badge, facts, meters, runLink } from "./parts.js";
import { state } from "./state.js";
import { steadyList } from "./steady.js";
import { doing, wouldStop } from "./words.js";

function row(list, run) {
  const remark = run.blocked || ["quiet", "failing"].includes(run.activity) ? doing(run) : wouldStop(run);
  return html("div", { class: "row" },
    html("div", { class: "about" },
      html("p", { class: "title" }, runLink(run), badge(run)),
      remark && html("p", { class: "remark" }, remark),
      facts(run),
    ),
    meters("run", run, ["turns", "cost_usd"]),
    controls(`${list} ${run.id}`, runOffer(run)),
  );
}

/** A row that stays because a hand is near still shows how its run stands now. */
export function runList(name, runs, most) {
  const newest = new Map(state.overview.runs.map((run) => [run.id, run]));
  return steadyList(name, runs, { keyOf: (run) => run.id, draw: (run) => row(name, newest.get(run.id) ?? run), most });
}
