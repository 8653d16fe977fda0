// The shapes of charts. A slot is one unit wide, and a chart one unit high.

import { html, svg } from "./dom.js";
import { compact } from "./format.js";

const FEWEST_SLOTS = 12; // so that the bars of a short run stay bars

export const TOKENS = [
  ["cached", "Cached input", (turn) => turn.tokens.cache_read],
  ["fresh", "New input", (turn) => turn.tokens.input + turn.tokens.cache_write],
  ["output", "Output", (turn) => turn.tokens.output],
];

export const slots = (items) => Math.max(items.length, FEWEST_SLOTS);

/** One path for each colour keeps 1,000 turns cheap to draw. `span` gives an item's top and height. */
export function boxes(items, colour, span) {
  const gap = items.length > 120 ? 0 : 0.12;
  const box = (item, index) => {
    const [top, height] = span(item, index);
    return height ? `M${index + gap} ${top}h${1 - 2 * gap}v${height}H${index + gap}z` : "";
  };
  return svg("path", { class: colour, d: items.map(box).join("") });
}

export const marks = (items, colour, applies) => boxes(items, colour, (item) => [0.15, applies(item) ? 0.7 : 0]);

/** A thin row for each of `[colour, name, applies]`, so that no mark hides another. */
export const signRows = (items, width, signs) =>
  html("div", { class: "signs" }, signs.map(([colour, , applies]) => plot("sign", width, marks(items, colour, applies))));

/** `layers` are `[colour, name, amount]`, from the bottom up. Gives the tallest stack too. */
export function stacks(items, layers) {
  const upTo = (item, layer) => layers.slice(0, layer + 1).reduce((total, [, , amount]) => total + amount(item), 0);
  const most = Math.max(...items.map((item) => upTo(item, layers.length)), 0);
  const paths = layers.map(([colour, , amount], layer) =>
    boxes(items, colour, (item) => (most ? [1 - upTo(item, layer) / most, amount(item) / most] : [0, 0])),
  );
  return { most, paths };
}

export const highlight = (x, width = 1) => svg("rect", { class: "picked", x, width, height: 1 });

export const plot = (kind, width, ...shapes) =>
  svg("svg", { class: kind, "aria-hidden": "true", viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none" }, shapes);

export const legend = (keys) =>
  html("ul", { class: "legend" }, keys.map(([colour, name]) => html("li", { class: colour }, html("bdi", {}, name))));

export const axis = (...labels) => html("p", { class: "axis" }, labels.map((label) => html("span", {}, label)));

export function slotAt(event, width) {
  const box = event.currentTarget.getBoundingClientRect();
  return Math.floor(((event.clientX - box.left) / box.width) * width);
}

/** The attributes by which the keys move through `count` items. */
export function slider(label, index, count, text, pick) {
  const onkeydown = (event) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1, PageUp: -25, PageDown: 25, Home: -count, End: count }[event.key];
    if (steps === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(Math.min(Math.max(index + steps, 0), count - 1));
  };
  const values = { "aria-valuemin": 1, "aria-valuemax": count, "aria-valuenow": index + 1, "aria-valuetext": text };
  return { role: "slider", tabindex: 0, "aria-label": label, ...values, onkeydown };
}

export function smallChart(turns) {
  const { most, paths } = stacks(turns, TOKENS);
  const text = turns.length > 0 && `Tokens in each turn, up to ${compact(most)}`;
  return html("div", { class: "chart small" }, html("p", { class: "scale" }, text), plot("bars", slots(turns), paths));
}
