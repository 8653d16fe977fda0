// Builds elements, and brings the page up to date in place, so that focus, typed text and selections survive.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown", "onpointermove", "onpointerdown"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  // `append` turns a string into a text node, never into markup.
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null && child !== ""));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A node is known by its `data-key`, or else by its place among the siblings of its tag and class.
function byKey(parent) {
  const nodes = new Map();
  const counts = new Map();
  for (const node of parent.childNodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    nodes.set(`${kind} ${counts.get(kind)}`, node);
  }
  return nodes;
}

function update(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of HANDLERS) node[name] = wanted[name];
  const value = wanted.value;
  updateChildren(node, wanted);
  if (node.matches("input, select") && node.value !== value) node.value = value;
  if (node.matches("input")) node.checked = wanted.checked;
}

function updateChildren(parent, wantedParent) {
  const [present, wanted] = [byKey(parent), byKey(wantedParent)];
  for (const [key, node] of present) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, node] of wanted) {
    const kept = present.get(key);
    if (kept) update(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? node, next);
  }
}

/** Make `parent` hold `children`. If the focused element goes, the nearest thing around it that can takes the focus. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  const around = focused.parentElement?.closest("[tabindex]");
  updateChildren(parent, html("div", {}, children));
  if (document.activeElement !== focused) {
    [focused, around, document.querySelector("h1")].find((each) => each?.isConnected)?.focus({ preventScroll: true });
  }
}
