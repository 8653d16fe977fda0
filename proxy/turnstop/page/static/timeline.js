// A run's turns as a picture and as a table. A long run is drawn whole in a strip, and a part of it in detail.

import { TOKENS, axis, highlight, legend, marks, plot, signRows, slider, slotAt, slots, stacks } from "./chart.js";
import { html } from "./dom.js";
import { clock, compact, dollars, duration, number, plural } from "./format.js";
import { name, nothing, section } from "./parts.js";
import { change, state } from "./state.js";
import { dearest, failure, missName, moments, noteName, roleName, tools } from "./turns.js";
import { toolName } from "./words.js";

const IN_DETAIL = 50;
const MOST_LANES = 5;
const MOST_MOMENTS = 8;

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** `[colour, name, applies]` for each kind of turn that stands out. */
function signs(turns) {
  const top = turns.length > 1 && dearest(turns);
  return [
    ["role", "Sub-agent or side call", roleName],
    ["failed", "Did not end well", failure],
    ["missed", "Cache miss", missName],
    ["judged", "Counted as a loop", (turn) => turn.judged],
    ["note", "Note to the model", (turn) => turn.note],
    ["dearest", "Dearest turn", (turn) => turn === top],
  ].filter(([, , applies]) => turns.some(applies));
}

/** The part on show, and the turn that is read out. Until someone picks, both follow the newest turn. */
function focusOf(turns) {
  const indexOf = (n, otherwise) => (n == null ? otherwise : Math.max(0, turns.findIndex((turn) => turn.n === n)));
  const end = Math.max(indexOf(state.windowEnd, turns.length - 1) + 1, Math.min(IN_DETAIL, turns.length));
  const start = Math.max(0, end - IN_DETAIL);
  const picked = clamp(indexOf(state.picked, end - 1), start, end - 1);
  const pick = (index, { centred = false } = {}) => {
    const to = clamp(index, 0, turns.length - 1);
    const last = Math.min(centred ? to + IN_DETAIL / 2 : clamp(end - 1, to, to + IN_DETAIL - 1), turns.length - 1);
    change({ picked: turns[to].n, windowEnd: last === turns.length - 1 ? null : turns[last].n });
  };
  return { start, shown: turns.slice(start, end), picked, pick };
}

function strip(turns, signed, { start, shown, pick }) {
  const point = (event) => event.buttons && pick(slotAt(event, turns.length), { centred: true });
  return html("div", { class: "chart whole", onpointerdown: point, onpointermove: point },
    html("p", { class: "scale" }, `All ${plural(turns.length, "turn")}. Click or drag to look closer.`),
    plot("bars", turns.length, stacks(turns, TOKENS).paths, highlight(start, shown.length)),
    signRows(turns, turns.length, signed),
  );
}

function lanes(signed, { start, shown, picked }) {
  const lane = (label, ...paths) => [html("p", { class: "name" }, name(label)), plot("lane", slots(shown), highlight(picked - start), paths)];
  const toolLane = (label, isOwn) =>
    lane(label, marks(shown, "call", (turn) => turn.calls.some(isOwn)), marks(shown, "judged", (turn) => turn.judged && turn.calls.some(isOwn)));
  const judged = tools(shown.filter((turn) => turn.judged));
  const names = [...new Set([...judged, ...tools(shown)].map((tool) => tool.name))];
  const named = names.length > MOST_LANES ? names.slice(0, MOST_LANES - 1) : names;
  return [
    signRows(shown, slots(shown), signed),
    named.map((tool) => toolLane(toolName(tool), (call) => call.tool === tool)),
    named !== names && toolLane(plural(names.length - named.length, "other tool"), (call) => !named.includes(call.tool)),
  ];
}

function chips(turn, signed) {
  const names = { role: roleName, failed: failure, missed: missName, note: noteName };
  const calls = [...Map.groupBy(turn.calls, (call) => call.tool)];
  return [
    calls.map(([tool, { length }]) => html("span", { class: "chip", title: tool }, name(toolName(tool)), length > 1 && ` ×${length}`)),
    signed.map(([colour, text, applies]) => applies(turn) && html("span", { class: `tag ${colour}` }, names[colour]?.(turn) ?? text)),
  ];
}

function picture(turns, signed, focus) {
  const { start, shown, picked, pick } = focus;
  const turn = turns[picked];
  const summary = `${number(turn.tokens.total)} tokens, ${dollars(turn.cost_usd)}, ${duration(turn.seconds)}`;
  const { most, paths } = stacks(shown, TOKENS);
  const point = (event) => {
    const index = start + clamp(slotAt(event, slots(shown)), 0, shown.length - 1);
    if (index !== picked) pick(index);
  };
  const keys = slider("Turn", picked, turns.length, `Turn ${turn.n}: ${summary}`, pick);
  return html("div", { class: "panel" },
    legend([...TOKENS, ...signed]),
    turns.length > IN_DETAIL && strip(turns, signed, focus),
    html("div", { class: "chart", "data-key": "detail", ...keys, onpointermove: point, onpointerdown: point },
      html("p", { class: "scale" }, `Turns ${number(shown[0].n)} to ${number(shown.at(-1).n)}, up to ${compact(most)} tokens`),
      plot("bars", slots(shown), highlight(picked - start), paths),
      lanes(signed, focus),
      shown.length === slots(shown) && axis(clock(shown[0].at), clock(shown.at(-1).at)),
    ),
    html("p", { class: "readout" }, html("b", {}, `Turn ${number(turn.n)}`), html("span", {}, summary), chips(turn, signed)),
  );
}

function momentList(turns, { pick }) {
  const all = moments(turns);
  const isOpen = state.expanded.has("moments") || all.length <= MOST_MOMENTS;
  const shown = isOpen ? all : all.filter(({ kind }, index) => kind === "dearest" || index > all.length - MOST_MOMENTS);
  const item = ({ kind, n, until = n, text, quote }) => {
    const onclick = () => {
      pick(turns.findIndex((turn) => turn.n === n), { centred: true });
      document.querySelector("[role=slider]").focus();
    };
    return html("li", { "data-key": `${kind} ${n}` },
      html("button", { class: `tag ${kind}`, onclick }, until === n ? `Turn ${number(n)}` : `Turns ${number(n)} to ${number(until)}`),
      html("p", {}, text, quote && html("q", {}, quote)),
    );
  };
  const onclick = () => change({ expanded: state.expanded.add("moments") });
  return all.length > 0 && [
    html("ul", { class: "panel moments" }, shown.map(item)),
    !isOpen && html("button", { class: "more", onclick }, `Show all ${number(all.length)}`),
  ];
}

function table(turns, signed, { start, shown, picked, pick }) {
  const columns = [
    ["Turn", "", (turn) => number(turn.n)],
    ["At", "wide", (turn) => clock(turn.at)],
    ["What happened", "calls", (turn) => chips(turn, signed)],
    ["Model", "wide", (turn) => name(turn.model)],
    ["Placed by", "wide", (turn) => turn.placed_by?.replaceAll("_", " ")],
    ["Tokens", "figure", (turn) => number(turn.tokens.total)],
    ["Cost", "figure", (turn) => dollars(turn.cost_usd)],
    ["Took", "figure wide", (turn) => duration(turn.seconds)],
  ];
  const row = (turn) =>
    html("tr", { "data-key": turn.n, class: turn === turns[picked] && "chosen" }, columns.map(([, kind, cell]) => html("td", { class: kind }, cell(turn))));
  const move = (text, index) =>
    html("button", { "data-key": text, "aria-disabled": !turns[index] && "true", onclick: () => turns[index] && pick(index + (index < start ? 1 - IN_DETAIL : IN_DETAIL - 1)) }, text);
  return section("Turns",
    html("table", {},
      html("thead", {}, html("tr", {}, columns.map(([title, kind]) => html("th", { class: kind }, title)))),
      html("tbody", {}, shown.toReversed().map(row)),
    ),
    { aside: turns.length > IN_DETAIL && html("div", { class: "buttons" }, move("Earlier", start - 1), move("Later", start + shown.length)) },
  );
}

/** `between` goes ahead of the long table. */
export function timeline(turns, between) {
  if (!turns.length) return [section("Timeline", nothing("No turn is on record yet.")), between];
  const [signed, focus] = [signs(turns), focusOf(turns)];
  return [section("Timeline", picture(turns, signed, focus)), section("Worth a look", momentList(turns, focus)), between, table(turns, signed, focus)];
}
