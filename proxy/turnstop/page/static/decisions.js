// Who decided what, and when.

import { link } from "./address.js";
import * as api from "./api.js";
import { html } from "./dom.js";
import { ago, moment } from "./format.js";
import { choice, heading, name, nothing, pager } from "./parts.js";
import { paced } from "./poll.js";
import { state } from "./state.js";
import { steadyList } from "./steady.js";

const ACTIONS = [["", "Any"], ["grant", "Grants"], ["stop", "Stops"], ["resume", "Resumes"], ["limits", "New limits"], ["reload", "Reloads"], ["key_issued", "Keys issued"], ["key_revoked", "Keys revoked"]];

/** Those about one run, session or team. The record is searched only when its last decision changes. */
export async function loadDecisions(scope, { id, decided }) {
  if (!decided) return [];
  const { decisions } = await paced(`decisions ${scope} ${id} ${decided.at}`, Infinity, () => api.get("decisions", { scope, id, limit: 10 }));
  return decisions.length ? decisions : [decided];
}

function row({ at, actor, scope, id, message }) {
  const href = scope === "budget" ? link("budgets") : ["run", "session", "team"].includes(scope) && link(`${scope}s`, id);
  const text = [html("b", {}, name(actor)), `${message.slice(actor.length)}.`];
  return html("div", { class: "decision" },
    html("p", {}, href && href !== location.hash ? html("a", { href }, text) : text),
    html("time", { datetime: at }, `${ago(at)} · ${moment(at)}`),
  );
}

export const decisionList = (decisions) => steadyList("decisions", decisions, { keyOf: ({ at, message }) => `${at} ${message}`, draw: row });

function load({ query: { action, team, actor, cursor } }) {
  const query = { action, team, actor, cursor, limit: 50 };
  return paced(`decisions ${JSON.stringify(query)}`, 2000, () => api.get("decisions", query));
}

function draw() {
  const { decisions, next } = state.data ?? {};
  const teams = state.overview.teams.map(({ id }) => [id, id]);
  return [
    html("div", { class: "headline" }, heading("Decisions"), html("p", { class: "quiet" }, "Who stopped, resumed or granted what, in the last 400 days.")),
    html("div", { class: "filters" }, choice("Kind", "action", ACTIONS), teams.length > 0 && choice("Team", "team", [["", "Any team"], ...teams])),
    decisions && [decisionList(decisions) ?? nothing(next ? "None among the newest. There may be older ones." : "There is no such decision on record."), pager(next, ["Newer", "Older"])],
  ];
}

export const decisionsScreen = { title: () => "Decisions", load, draw, drawsEarly: true };
