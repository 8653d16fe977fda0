// The small pieces that screens share. `bdi` keeps a name that a client chose from reordering the text around it.

import { changed, go, link, place } from "./address.js";
import { html, svg } from "./dom.js";
import { ago, dollars, duration, number, plural } from "./format.js";
import { LIMITS, UNITS, usages } from "./limits.js";
import { ACTIVITIES, shortId, toolName } from "./words.js";

const NEARLY = 0.8;

export const name = (text) => html("bdi", {}, text);
export const heading = (...text) => html("h1", { tabindex: -1 }, text);
export const runLink = (run) => html("a", { class: "id", href: link("runs", run.id), title: run.id }, shortId(run.id));
export const pill = (text, colour) => html("span", { class: `pill ${colour}` }, text);
export const badge = (run) => pill(...ACTIVITIES[run.activity]);
export const nothing = (...text) => html("p", { class: "panel nothing" }, text);
export const labelsOf = (run) => Object.entries(run.labels).map((pair) => pair.join("="));

/** The proxy's advice marks code with backticks. */
export const advice = (text) =>
  text && html("p", { class: "advice" }, text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part)));

export const dotted = (items) => html("p", { class: "facts" }, items.filter(Boolean).map((item, index) => [index > 0 && "\u00a0· ", name(item)]));

/** What tells this run from its neighbours. */
export function facts(run) {
  const hasOwnSession = run.session && !run.named && !run.id.endsWith(run.session.slice(-20));
  return dotted([
    run.helper && "helper call",
    run.client,
    run.user,
    run.team && !run.id.startsWith(`${run.team}~`) && `team ${run.team}`,
    `began ${ago(run.started_at)}`,
    run.resumed && `${dollars(run.cost_usd)} since its start`,
    run.last_tool && `last called ${toolName(run.last_tool)}`,
    run.sub_agents > 0 && plural(run.sub_agents, "sub-agent"),
    hasOwnSession && `session ${shortId(run.session)}`,
    ...labelsOf(run).slice(0, 3),
    run.models[0],
  ]);
}

export function countdown(run) {
  const left = run.blocked?.seconds_left;
  return left != null && html("span", { class: "countdown" }, `${duration(Math.ceil(left))} to decide`);
}

export const bar = (share) =>
  svg("svg", { class: "gauge", "aria-hidden": "true" }, svg("rect", { width: `${share * 100}%`, height: "100%", rx: 3 }));

export function meter({ unit, used, allowed, share, isSpent }) {
  const { label, show } = UNITS[unit];
  const amount = unit === "cost_usd" && allowed != null && share < 1 && share > 0.99 ? dollars(used, "trunc") : show(used);
  return html("div", { class: `meter ${isSpent || share === 1 ? "spent" : share >= NEARLY ? "nearly" : ""}`, "data-key": unit },
    html("span", { class: "label" }, label),
    html("span", { class: "amount" }, html("b", {}, amount), allowed != null && ` of ${show(allowed)}`),
    allowed != null && bar(share),
  );
}

/** Of a run or a session. With no limit there is nothing to count against, so the total stands there. */
export function meters(scope, view, units = Object.values(LIMITS[scope])) {
  const totals = { turns: view.turns, tokens: view.tokens.total, cost_usd: view.cost_usd, duration: view.seconds };
  const limited = usages(scope, view);
  const usageOf = (unit) => limited.find((usage) => usage.unit === unit) ?? { unit, used: totals[unit] };
  return html("div", { class: "meters" }, units.map(usageOf).filter(({ used }) => used !== undefined).map(meter));
}

/** Nothing, if it has no content. */
export const section = (title, content, { count, aside } = {}) =>
  content &&
  html("section", { "data-key": title, "aria-label": title },
    html("header", {}, html("h2", {}, title, count != null && html("span", { class: "count" }, number(count))), aside),
    content,
  );

export const details = (rows) =>
  html("dl", { class: "panel" },
    rows.map(([title, value]) => value && html("div", { "data-key": title }, html("dt", {}, title), html("dd", {}, value))),
  );

/** A choice that the address holds. `options` maps each value to its name; the first is the default. */
export function choice(label, field, options) {
  const chosen = place().query[field] ?? "";
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  return html("label", { class: "choice", "data-key": field },
    html("span", {}, label),
    html("select", { onchange: (event) => go(changed({ [field]: event.target.value })) },
      all.map(([value, text]) => html("option", { value, selected: value === chosen }, text)),
    ),
  );
}

const earlierPages = new Map(); // a cursor -> that of the page before

export function pager(next, [backwards, onwards]) {
  const { cursor } = place().query;
  if (next) earlierPages.set(next, cursor);
  return (cursor || next) && html("nav", { class: "pager", "aria-label": "Pages" },
    cursor && html("a", { class: "button", "data-key": "back", href: changed({ cursor: earlierPages.get(cursor) }) }, `← ${backwards}`),
    next && html("a", { class: "button onwards", "data-key": "on", href: changed({ cursor: next }) }, `${onwards} →`),
  );
}

export const message = (title, ...children) =>
  html("div", { class: "message", "data-key": title }, html("img", { src: "static/icon.svg", alt: "" }), heading(title), children);

export const missing = (kind, id) =>
  message(`No such ${kind}`,
    html("p", {}, `There is no ${kind} `, html("bdi", { class: "chip" }, id), " that you may see. Runs and sessions are forgotten after ", html("code", {}, "retention"), "."),
    html("a", { class: "button", href: link("runs", null, { q: id }) }, "Search the runs for it"),
  );
