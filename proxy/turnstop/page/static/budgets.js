// Each budget's true amount, fullest first, with a top-up at any time.

import { changed, go, link } from "./address.js";
import * as api from "./api.js";
import { controls } from "./controls.js";
import { html } from "./dom.js";
import { ago, duration, listed } from "./format.js";
import { fullness, usages } from "./limits.js";
import { keyOf, scopeOffer } from "./offers.js";
import { dotted, heading, meter, name, nothing, pager, pill, section } from "./parts.js";
import { paced } from "./poll.js";
import { change, state } from "./state.js";
import { steadyList } from "./steady.js";

const PAGE = 30;
const LEAST_REST_MS = 2000;

/** The API reads every allowance to sort them, so only the screens that show them ask. */
export const loadAllowances = (query) => paced(`budgets ${JSON.stringify(query)}`, LEAST_REST_MS, () => api.get("budgets", query));

export function period(length, secondsLeft) {
  if (!length) return "Does not refill";
  return `${{ day: "Today", week: "This week", month: "This month" }[length] ?? `Every ${length}`}, refills in ${duration(Math.ceil(secondsLeft))}`;
}

function row(target, view, title, facts) {
  const limited = usages(target.scope, view);
  const granted = view.decided?.action === "grant" && `topped up by ${view.decided.actor} ${ago(view.decided.at)}`;
  const flag = view.blocked ? "Stopped" : !view.rate && limited.some(({ isSpent }) => isSpent) && "Used up";
  return html("div", { class: "row budget" },
    html("div", { class: "about" }, html("p", { class: "title" }, title, flag && pill(flag, "red")), dotted([...facts, granted])),
    html("div", { class: "meters" }, limited.map(meter)),
    controls(`budget ${keyOf(target)}`, view.rate ? {} : scopeOffer(target, view)),
  );
}

/** The teams' windows and the overall one, fullest first. */
export const windows = ({ window, teams }) =>
  [window, ...teams]
    .filter(Boolean)
    .map((view) => ({ target: { scope: view.id ? "team" : "window", id: view.id }, view, isLimited: usages("team", view).length > 0 }))
    .sort((a, b) => fullness("team", b.view) - fullness("team", a.view));

function windowRow({ target, view, isLimited }) {
  const title = view.id ? html("a", { class: "id", href: link("teams", view.id) }, `Team ${view.id}`) : html("b", {}, "Everything together");
  return row(target, view, title, [isLimited ? period(view.window, view.seconds_left) : "No budget of its own"]);
}

export const windowList = (items, most) => steadyList("windows", items, { keyOf: ({ target }) => keyOf(target), draw: windowRow, most });

const targetOf = (view) => ({ scope: "budget", id: view.name, for: view.for });

function allowanceRow(view) {
  const whose = view.for ?? (view.per.length ? "Requests with no user" : null);
  const title = view.for ? html("a", { class: "id", href: link("runs", null, { q: view.for.replaceAll(",", " ") }) }, name(whose)) : html("b", {}, whose ?? view.name);
  return row(targetOf(view), view, title, [
    whose && `${view.name}, per ${listed(view.per)}`,
    view.rate ? `A rate, every ${view.period}` : period(view.period, view.seconds_left),
    view.mode === "observe" && "only observed",
  ]);
}

export const allowanceList = (views) => steadyList("allowances", views, { keyOf: (view) => keyOf(targetOf(view)), draw: allowanceRow });

function lookUp(whose) {
  const value = state.drafts.get("whose") ?? whose ?? "";
  const onsubmit = (event) => {
    event.preventDefault();
    go(changed({ for: value.trim() }));
  };
  const oninput = (event) => change({ drafts: state.drafts.set("whose", event.target.value) });
  const label = "Exact user or label value";
  return html("form", { class: "buttons", "aria-label": "Find an allowance", onsubmit },
    html("input", { class: "whose", type: "search", "aria-label": label, placeholder: label, value, oninput }),
    html("button", {}, "Find"),
  );
}

function draw({ query }) {
  const { budgets, next } = state.data;
  const shared = !query.cursor && !query.for && windowList(windows(state.overview), 8);
  const named = allowanceList(budgets) ?? (query.for && nothing("Nothing has been used for ", name(query.for), " in the running period."));
  return [
    html("div", { class: "headline" }, heading("Budgets"), html("p", { class: "quiet" }, "The fullest come first. A top-up lasts for the running period.")),
    section("Teams", shared),
    section("People and labels", named && [named, pager(next, ["Fuller", "Emptier"])], { aside: (next || query.for || query.cursor) && lookUp(query.for) }),
    !shared && !named && nothing("No budget is in use. To cap each person's day, put ", html("code", {}, "budgets: {daily: {per: user, period: day, cost_usd: 20}}"), " in the settings."),
  ];
}

export const budgetsScreen = { title: () => "Budgets", load: ({ query }) => loadAllowances({ for: query.for, cursor: query.cursor, limit: PAGE }), draw };
