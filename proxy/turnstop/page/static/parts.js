// The small pieces that the overview and a run's page share.

import { html, svg } from "./dom.js";
import { ago, duration, number } from "./format.js";
import { RUN_LIMITS, UNITS } from "./limits.js";
import { change, state } from "./state.js";

const NEARLY = 0.8;
const GENERATED_SESSION = /-[0-9a-z]{20,21}$/; // a digest or a random id tells a person nothing
const STATES = { open: "Live", paused: "Paused", stopped: "Stopped", closed: "Finished" };

export const runAddress = (id) => `#${new URLSearchParams({ run: id })}`;
export const runLink = (run) => html("a", { class: "id", href: runAddress(run.id) }, run.id);
/** A named run stays open after its answer, in case more comes. To a person it has finished. */
export const phase = (run) => (run.state === "open" && run.answered && !run.one_shot ? "closed" : run.state);
export const badge = (kind) => html("span", { class: `badge ${kind}` }, STATES[kind]);

/** `bdi` keeps a name that a client chose from reordering the text around it. */
export function facts(run) {
  const team = run.team && !run.id.startsWith(`${run.team}~`) && `team ${run.team}`;
  const session = !run.id.includes(run.session) && !GENERATED_SESSION.test(run.session) && run.session;
  const names = [team, session, run.client, run.models[0], `started ${ago(run.started_at)}`];
  return html("p", { class: "facts" }, names.filter(Boolean).map((name) => html("bdi", {}, name)));
}

export function countdown(run) {
  const left = run.state === "paused" ? run.blocked.seconds_left : null;
  return left != null && html("span", { class: "countdown" }, `${duration(Math.ceil(left))} to decide`);
}

export function meter(unit, used, allowed) {
  const { label, show } = UNITS[unit];
  const share = allowed == null ? 0 : used >= allowed ? 1 : used / allowed;
  return html("div", { class: `meter ${share === 1 ? "spent" : share >= NEARLY ? "nearly" : ""}` },
    html("span", { class: "label" }, label),
    html("span", { class: "amount" }, html("b", {}, show(used)), allowed != null && ` of ${show(allowed)}`),
    allowed != null && svg("svg", { "aria-hidden": "true" }, svg("rect", { width: `${share * 100}%`, height: "100%", rx: 3 })),
  );
}

export function runMeters(run) {
  // With no limit there is nothing to count against, so the run's total stands there.
  const totals = { turns: run.turns, tokens: run.tokens.total, cost_usd: run.cost_usd, duration: run.seconds };
  return html("div", { class: "meters" },
    Object.entries(RUN_LIMITS).map(([key, unit]) =>
      meter(unit, run.limits[key] == null ? totals[unit] : run.used[key], run.limits[key]),
    ),
  );
}

export const section = (title, count, ...children) =>
  html("section", { "data-key": title, "aria-label": title },
    html("h2", {}, title, count != null && html("span", { class: "count" }, number(count))),
    children,
  );

/** The first `most` items of a list, and a button for the rest. */
export function shorten(name, items, most) {
  if (items.length <= most) return [items, null];
  const open = state.expanded.has(name);
  const onclick = () => {
    state.expanded[open ? "delete" : "add"](name);
    change();
  };
  const label = open ? "Show fewer" : `Show all ${number(items.length)}`;
  return [open ? items : items.slice(0, most), html("button", { class: "more", onclick }, label)];
}

export const message = (title, ...children) =>
  html("div", { class: "message", "data-key": title },
    html("img", { src: "static/icon.svg", alt: "" }),
    html("h1", { tabindex: -1 }, title),
    children,
  );
