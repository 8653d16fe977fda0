// Chooses the screen that the address names, and keeps it drawn.
// A screen has a `title`, a `load` that gives `state.data`, and a `draw`. With `drawsEarly` it is drawn before its data.

import { link, place } from "./address.js";
import { budgetsScreen } from "./budgets.js";
import { decisionsScreen } from "./decisions.js";
import { html, render } from "./dom.js";
import { sentence } from "./format.js";
import { banners, header, notices, pausedCount } from "./frame.js";
import { keepingStill } from "./hand.js";
import { nowScreen } from "./now.js";
import { message } from "./parts.js";
import { refresh, watch } from "./poll.js";
import { runScreen } from "./run.js";
import { runsScreen } from "./runs.js";
import { sessionScreen, teamScreen } from "./scopes.js";
import { signIn } from "./sign_in.js";
import { spendingScreen } from "./spending.js";
import { change, changes, forgetEverything, ofOneScreen, signOut, state } from "./state.js";
import { shareTokenBetweenTabs, takeTokenFromAddress, token } from "./token.js";

const LISTS = new Map(Object.entries({ runs: runsScreen, spending: spendingScreen, budgets: budgetsScreen, decisions: decisionsScreen }));
const SINGLES = new Map(Object.entries({ runs: runScreen, sessions: sessionScreen, teams: teamScreen }));
const VISITS_KEPT = 20;

const screenAt = ({ screen, id }) => (id ? SINGLES : LISTS).get(screen) ?? nowScreen;

let shown = place(); // the address changes before its event comes, and the data belongs to the old one until then
let visit = null; // this step in the tab's history
let isArriving = false;
const left = new Map(); // by visit: how its screen stood, for Back

function content() {
  const screen = screenAt(shown);
  if (!token()) return signIn(begin);
  if (state.problem) return message("This address does not work", html("p", {}, sentence(state.problem)), html("a", { class: "button", href: link(shown.screen) }, "Start afresh"));
  if (state.overview && (state.data || screen.drawsEarly)) return screen.draw(shown);
  return !state.failure && html("p", { class: "loading" }, "Loading…");
}

function draw() {
  document.title = [pausedCount() && `(${pausedCount()})`, screenAt(shown).title(shown)?.concat(" ·"), "turnstop"].filter(Boolean).join(" ");
  const screen = html("div", { class: `screen ${state.failure ? "stale" : ""}`, "data-key": `${shown.screen} ${shown.id}` }, content());
  render(document.getElementById("app"), header(), html("main", {}, state.overview && banners(), screen), notices());
  // Someone who came by a link or by Back starts at the heading. Someone in a field or a filter stays there.
  if (isArriving && state.data) {
    isArriving = false;
    if (!document.activeElement.matches("input, select, .item a")) document.querySelector("h1")?.focus({ preventScroll: true });
  }
}

function arrive() {
  const tokenBefore = token();
  takeTokenFromAddress();
  if (token() !== tokenBefore) {
    forgetEverything();
    left.clear();
  }
  if (visit) left.set(visit, { data: state.data, expanded: state.expanded, top: scrollY, href: document.activeElement.getAttribute("href") });
  if (left.size > VISITS_KEPT) left.delete(left.keys().next().value);
  [isArriving, visit, shown] = [visit != null, history.state ?? Math.random(), place()];
  history.replaceState(visit, "");
  const { top = 0, href, ...kept } = left.get(visit) ?? {};
  document.getElementById("question").close();
  document.body.style.minHeight = "";
  change({ ...ofOneScreen(), ...kept, typed: location.hash === state.typedInto ? state.typed : null });
  scrollTo(0, top);
  if (href) document.querySelector(`.item a[href="${CSS.escape(href)}"]`)?.focus({ preventScroll: true });
  const at = shown;
  watch((overview) => screenAt(at).load(at, overview));
}

/** With a new key, nothing that the last one saw is kept. */
function begin() {
  forgetEverything();
  left.clear();
  arrive();
}

history.scrollRestoration = "manual";
changes.addEventListener("change", ({ detail }) => (detail.byItself ? keepingStill(draw) : draw()));
addEventListener("hashchange", arrive);
document.addEventListener("visibilitychange", refresh);
begin();
shareTokenBetweenTabs(begin, signOut);
