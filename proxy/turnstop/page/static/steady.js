// Lists that hold still. Near a hand their entries keep their places, and new ones join at the end.

import { html } from "./dom.js";
import { number } from "./format.js";
import { isMoving, underHand } from "./hand.js";
import { change, state } from "./state.js";

const MOST_LEFT_OVER = 30;

function isNearHand(name) {
  const list = document.querySelector(`[data-list="${name}"]`);
  const isInOrAfter = (element) => list.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_FOLLOWING;
  return Boolean(list) && (isMoving() || underHand().some(isInOrAfter));
}

/** Entries are `{key, item, leftAt}`. One that no longer belongs keeps its last item, and stays for `lingerMs` at least. */
function entries(name, items, keyOf, lingerMs) {
  const now = performance.now();
  const wanted = new Map(items.map((item) => [keyOf(item), { key: keyOf(item), item, leftAt: null }]));
  const isHeld = isNearHand(name);
  const old = (state.lists.get(name) ?? [])
    .map((entry) => wanted.get(entry.key) ?? { ...entry, leftAt: entry.leftAt ?? now })
    .filter(({ leftAt }) => leftAt == null || isHeld || now - leftAt < lingerMs);
  const leftOver = old.filter(({ leftAt }) => leftAt != null).length;
  if (!isHeld && !leftOver) return [...wanted.values()];
  for (const { key } of old) wanted.delete(key);
  return leftOver < MOST_LEFT_OVER ? [...old, ...wanted.values()] : old;
}

/** The list and its "Show all" button, or null if it is empty. `draw` gets an item, and whether it has left. */
export function steadyList(name, items, { keyOf, draw, most = Infinity, lingerMs = 0, kind = "rows" }) {
  const isOpen = state.expanded.has(name);
  const shown = entries(name, isOpen ? items : items.slice(0, most), keyOf, lingerMs);
  state.lists.set(name, shown);
  const onclick = () => {
    state.expanded[isOpen ? "delete" : "add"](name);
    state.lists.delete(name);
    change();
  };
  if (!shown.length) return null;
  return [
    html("ul", { class: kind, "data-list": name },
      shown.map(({ key, item, leftAt }) => html("li", { class: "item", "data-key": key }, draw(item, leftAt != null))),
    ),
    items.length > most && html("button", { class: "more", onclick }, isOpen ? "Show fewer" : `Show all ${number(items.length)}`),
  ];
}
