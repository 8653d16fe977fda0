// What stands around every screen: the ways to the others, the search field, banners and notices.

import { changed, go, link, place } from "./address.js";
import * as api from "./api.js";
import { controls } from "./controls.js";
import { html } from "./dom.js";
import { ago, clock, number } from "./format.js";
import { change, may, signOut, state } from "./state.js";
import { steadyList } from "./steady.js";
import { signOutOtherTabs } from "./token.js";

const TYPING_MS = 250;
const TABS = [["", "Now"], ["runs", "Runs"], ["spending", "Spending"], ["budgets", "Budgets"], ["decisions", "Decisions"]];

let typing;

export const pausedCount = () => state.overview?.runs.filter((run) => run.state === "paused").length ?? 0;

const isSearching = () => place().screen === "runs" && !place().id;

/** A search is one step for Back, however many letters it has. */
function show(q) {
  const address = isSearching() ? changed({ q }) : link("runs", null, { q });
  state.typedInto = address;
  if (isSearching()) location.replace(address);
  else go(address);
}

function searchField() {
  const value = state.typed ?? (isSearching() ? place().query.q : null) ?? "";
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => state.typed != null && show(state.typed.trim()), TYPING_MS);
    change({ typed: target.value });
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    clearTimeout(typing);
    const q = value.trim();
    const run = q && (await api.find("run", q).catch(() => null));
    if (!run?.id) return show(q);
    document.activeElement.blur();
    go(link("runs", run.id));
  };
  return html("form", { class: "search", role: "search", onsubmit },
    html("input", { type: "search", "aria-label": "Search runs", placeholder: "Search", maxlength: 512, autocapitalize: "off", value, oninput }),
  );
}

function tab([screen, text]) {
  const paused = !screen && pausedCount();
  return html("a", { href: link(screen), "aria-current": place().screen === screen && "page" },
    text,
    !screen && html("span", { class: `waiting ${paused ? "" : "none"}` }, number(paused)),
  );
}

function leave() {
  signOutOtherTabs();
  signOut();
}

export function header() {
  const { me } = state;
  const who = me && me.role !== "admin" && [html("bdi", {}, me.user), `, ${me.role}`, me.team && ` of ${me.team}`];
  return html("header", { class: "top" },
    html("a", { class: "brand", href: link() }, html("img", { src: "static/icon.svg", alt: "" }), "turnstop"),
    me && [
      html("nav", { class: "tabs", "aria-label": "Main" }, TABS.map(tab)),
      searchField(),
      html("div", { class: "who" }, who && html("span", {}, who), html("button", { class: "plain", onclick: leave }, "Sign out")),
    ],
  );
}

function banner(kind, hasLeft) {
  const { version, decided } = state.overview;
  if (kind === "observe") return html("div", { class: "banner" }, html("p", {}, html("b", {}, "Observing only."), " Stops are recorded, but nothing is refused or paused."));
  const by = decided?.action === "stop" ? `, by ${decided.actor} ${ago(decided.at)}` : "";
  return html("div", { class: `banner ${hasLeft ? "" : "bad"}` },
    html("p", { role: "alert" }, hasLeft ? "Everything has been resumed." : [html("b", {}, `Everything is stopped${by}.`), " New runs are refused too."]),
    controls("banner", may("decide_all") && !hasLeft ? { resume: { scope: "all", version } } : {}),
  );
}

export function banners() {
  const { mode, state: standing } = state.overview;
  const kinds = [mode === "observe" && "observe", standing === "stopped" && "stopped"].filter(Boolean);
  return steadyList("banners", kinds, { keyOf: String, draw: banner, kind: "banners" });
}

function trouble() {
  const { failure, overview, updatedAt } = state;
  const [title, advice] = failure.status === 0
    ? ["The proxy is out of reach.", "Check that turnstop is running, and your connection to it."]
    : ["The proxy cannot show this.", `It says: “${failure.message}”`];
  const retry = `The page keeps trying${overview ? `, and shows how things stood at ${clock(updatedAt)}` : ""}.`;
  return html("p", { class: "notice failed", role: "alert" }, html("span", {}, html("b", {}, title), ` ${advice} ${retry}`));
}

/** They float above the page, so that they push nothing aside. */
export function notices() {
  const { notice, failure } = state;
  const dismiss = html("button", { class: "plain", onclick: () => change({ notice: null }) }, "Dismiss");
  return html("div", { class: "notices" },
    html("div", { role: "status" }, notice && html("p", { class: `notice ${notice.kind}` }, html("span", {}, notice.text), notice.kind !== "done" && dismiss)),
    failure && trouble(),
  );
}
