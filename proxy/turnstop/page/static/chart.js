// The picture of a run: a bar of tokens for each turn, and under the bars a lane for each tool and one for notes.

import { html, svg } from "./dom.js";
import { compact, dollars, duration, number, plural } from "./format.js";
import { change, state } from "./state.js";

const FEWEST_SLOTS = 12; // so that the bars of a short run stay bars
const LAYERS = [
  ["cached", "Cached input", (tokens) => tokens.cache_read],
  ["fresh", "New input", (tokens) => tokens.input + tokens.cache_write],
  ["output", "Output", (tokens) => tokens.output],
];
const NOTES = { steer: "Steered", warning: "Warned", final_answer: "Asked for its final answer" };

/** Give each call `times`: how often the run has made that very call, this one included. */
export function countRepeats(turns) {
  const seen = new Map();
  const count = (call) => {
    const key = `${call.signature} ${call.tool}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return { ...call, times: seen.get(key) };
  };
  return turns.map((turn) => ({ ...turn, calls: turn.calls.map(count) }));
}

const isRepeat = (call) => call.times > 1;

/** The tools, the most repeated first and then the most called. */
function tools(turns) {
  return [...Map.groupBy(turns.flatMap((turn) => turn.calls), (call) => call.tool)]
    .map(([name, calls]) => ({ name, calls: calls.length, repeats: calls.filter(isRepeat).length }))
    .sort((a, b) => b.repeats - a.repeats || b.calls - a.calls);
}

/** The first thing to know before a grant: is the run still doing new things? */
export function repeatsSentence(turns) {
  const [tool] = tools(turns);
  if (!tool) return null;
  if (!tool.repeats) return "No tool call came twice.";
  const share = `${number(tool.repeats)} of its ${plural(tool.calls, "call")}`;
  return [html("bdi", { class: "chip" }, tool.name), ` repeated an earlier call in ${share}.`];
}

export const callChips = (calls) =>
  calls.map((call) =>
    html("span", { class: `chip ${isRepeat(call) ? "repeat" : ""}`, title: `Signature ${call.signature}` },
      html("bdi", {}, call.tool),
      isRepeat(call) && ` ×${call.times}`,
    ),
  );

const slots = (turns) => Math.max(turns.length, FEWEST_SLOTS);

// One path for each colour keeps 1,000 turns cheap to draw. `span` gives a turn's top and height, out of 1.
function marks(turns, name, span) {
  const gap = turns.length > 150 ? 0 : 0.1;
  const box = (turn, index) => {
    const [top, height] = span(turn);
    return height ? `M${index + gap} ${top}h${1 - 2 * gap}v${height}H${index + gap}z` : "";
  };
  return svg("path", { class: name, d: turns.map(box).join("") });
}

function plot(turns, kind, picked, paths) {
  const shape = { viewBox: `0 0 ${slots(turns)} 1`, preserveAspectRatio: "none" };
  const highlight = picked != null && svg("rect", { class: "picked", x: picked, width: 1, height: 1 });
  return svg("svg", { class: kind, "aria-hidden": "true", ...shape }, highlight, paths);
}

function bars(turns, picked) {
  const most = Math.max(1, ...turns.map((turn) => turn.tokens.total));
  const upTo = (tokens, layer) => LAYERS.slice(0, layer + 1).reduce((sum, [, , part]) => sum + part(tokens), 0);
  const paths = LAYERS.map(([name, , part], layer) =>
    marks(turns, name, ({ tokens }) => [1 - upTo(tokens, layer) / most, part(tokens) / most]),
  );
  const scale = html("span", { class: "scale" }, html("span", {}, `${compact(most)} tokens`), html("span", {}, "0"));
  return [scale, plot(turns, "bars", picked, paths)];
}

function lanes(turns, mostTools, picked) {
  const mark = (name, applies) => marks(turns, name, (turn) => [0.2, applies(turn) ? 0.6 : 0]);
  const lane = (label, ...paths) => [html("bdi", { class: "name", title: label }, label), plot(turns, "lane", picked, paths)];
  const toolLane = (label, own) =>
    lane(label,
      mark("call", (turn) => turn.calls.some(own)),
      mark("repeat", (turn) => turn.calls.filter(own).some(isRepeat)),
    );
  const names = tools(turns).map((tool) => tool.name);
  const named = names.length > mostTools ? names.slice(0, mostTools - 1) : names;
  return [
    named.map((name) => toolLane(name, (call) => call.tool === name)),
    named !== names && toolLane(plural(names.length - named.length, "other"), (call) => !named.includes(call.tool)),
    turns.some((turn) => turn.note) && lane("notes", mark("note", (turn) => turn.note)),
  ];
}

const axis = (turns) => html("span", { class: "axis" }, `Turns ${number(turns[0].n)} to ${number(turns.at(-1).n)}`);

export const smallChart = (turns) =>
  html("div", { class: "chart small", role: "img", "aria-label": `Tokens and tools of ${plural(turns.length, "turn")}` },
    bars(turns),
    lanes(turns, 3),
  );

export function noteChips(turn) {
  return [
    turn.note && html("span", { class: "chip note" }, NOTES[turn.note] ?? turn.note),
    turn.outcome !== "ok" && html("span", { class: "chip failed" }, turn.outcome.replaceAll("_", " ")),
  ];
}

function legend(turns) {
  const total = (part) => compact(turns.reduce((sum, turn) => sum + part(turn.tokens), 0));
  const keys = [
    ...LAYERS.map(([name, label, part]) => [name, label, total(part)]),
    ["repeat", "Repeated calls", number(turns.flatMap((turn) => turn.calls).filter(isRepeat).length)],
    ["note", "Notes to the model", number(turns.filter((turn) => turn.note).length)],
  ];
  return html("ul", { class: "legend" }, keys.map(([name, label, sum]) => html("li", { class: name }, label, html("b", {}, sum))));
}

/** The pointer and the arrow keys pick a turn. Until they do, it is the last one. */
export function chart(turns) {
  const last = turns.length - 1;
  const found = turns.findIndex((turn) => turn.n === state.turn);
  const picked = found < 0 ? last : found;
  const turn = turns[picked];
  const pick = (index) => {
    const { n } = turns[Math.min(Math.max(index, 0), last)];
    if (n !== turn.n) change({ turn: n });
  };
  const point = (event) => {
    const { left, width } = event.currentTarget.querySelector("svg").getBoundingClientRect();
    pick(Math.floor(((event.clientX - left) / width) * slots(turns)));
  };
  const onkeydown = (event) => {
    const index = { ArrowLeft: picked - 1, ArrowRight: picked + 1, Home: 0, End: last }[event.key];
    if (index === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(index);
  };
  const summary = `${number(turn.tokens.total)} tokens, ${dollars(turn.cost_usd)}, ${duration(turn.seconds)}`;
  const slider = {
    role: "slider",
    tabindex: 0,
    "aria-label": "Turn",
    "aria-valuemin": turns[0].n,
    "aria-valuemax": turns[last].n,
    "aria-valuenow": turn.n,
    "aria-valuetext": `Turn ${turn.n}: ${summary}`,
  };
  return html("div", { class: "panel" },
    legend(turns),
    html("div", { class: "chart", ...slider, onkeydown, onpointermove: point, onpointerdown: point },
      bars(turns, picked),
      lanes(turns, 7, picked),
      axis(turns),
    ),
    html("p", { class: "readout" }, html("b", {}, `Turn ${turn.n}`), html("span", {}, summary), callChips(turn.calls), noteChips(turn)),
  );
}
