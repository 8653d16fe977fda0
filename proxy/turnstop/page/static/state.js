// What the page knows, and what the person has typed or opened.

import { dropToken } from "./token.js";

/** What belongs to one address, and is forgotten on leaving it. */
export const ofOneScreen = () => ({
  data: null, // what the screen has loaded
  problem: null, // why the API refused what the address asks for
  drafts: new Map(), // by the key of a set of controls: the amounts typed there
  errors: new Map(), // the same: why its grant failed
  offers: new Map(), // the same: what it shows
  lists: new Map(), // by the name of a list: the entries on show
  expanded: new Set(), // lists that show all their rows
  picked: null, // the turn or the day that a chart reads out
  windowEnd: null, // the last of the turns in a long run's chart
});

const ofOneKey = () => ({
  me: null,
  overview: null,
  answers: new Map(), // of questions that are asked less often than every second
  failure: null, // of the last poll
  updatedAt: null,
  notice: null, // what the last action did
  typed: null, // in the search field, which may be ahead of the address
  typedInto: null, // the address that the field last led to
});

export const state = { ...ofOneScreen(), ...ofOneKey(), busy: new Set(), refusal: null };
export const changes = new EventTarget();
export const may = (action) => state.me.may.includes(action);

export function change(fields = {}, { byItself = false } = {}) {
  Object.assign(state, fields);
  changes.dispatchEvent(new CustomEvent("change", { detail: { byItself } }));
}

export const forgetEverything = () => Object.assign(state, ofOneScreen(), ofOneKey());

export function signOut(refusal = null) {
  dropToken();
  forgetEverything();
  change({ refusal });
}
