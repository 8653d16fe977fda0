// The first screen: what waits for a decision, then what is live, then the budgets and what has ended.

import { countRepeats, repeatsSentence, smallChart } from "./chart.js";
import { grantForm, resumeButton, runControls, stopButton } from "./controls.js";
import { html } from "./dom.js";
import { duration, number, plural } from "./format.js";
import { WINDOW_LIMITS, blocker, keyOf, suggestion, why } from "./limits.js";
import { badge, countdown, facts, message, meter, phase, runAddress, runLink, runMeters, section, shorten } from "./parts.js";
import { MOST_CARDS, change, decisions, matches, state } from "./state.js";

function card([run, ...others]) {
  const turns = countRepeats(state.turns.get(run.id)?.turns ?? []);
  return html("article", { class: "card", "data-key": keyOf(blocker(run)), "aria-label": run.id },
    html("header", {}, html("h2", {}, runLink(run)), countdown(run) || badge(run.state)),
    facts(run),
    html("p", { class: "why" }, `${why(run)}.`),
    html("p", { class: "evidence" },
      others.length > 0 ? `The same grant frees ${plural(others.length, "other run")}.` : repeatsSentence(turns),
    ),
    turns.length > 0 && smallChart(turns),
    runMeters(run),
    runControls(run),
  );
}

function row(run) {
  const remark = run.blocked ? why(run) : run.would_stop && `Would have been stopped by ${run.would_stop}`;
  return html("li", { class: `row ${phase(run)}`, "data-key": run.id },
    html("div", { class: "about" }, runLink(run), facts(run), remark && html("p", { class: "remark" }, remark)),
    runMeters(run),
    ["open", "paused"].includes(phase(run)) && stopButton(run),
  );
}

function list(title, runs, most) {
  const [shown, more] = shorten(title, runs, most);
  return runs.length > 0 && section(title, runs.length, html("ul", { class: "rows" }, shown.map(row)), more);
}

const shareUsed = ({ limits, used }) =>
  Math.max(0, ...Object.keys(WINDOW_LIMITS).map((key) => (limits[key] == null ? 0 : used[key] / limits[key] || 0)));

function budget({ id, state: standing, window, seconds_left, limits, used }, waitedOn, allStopped) {
  const target = { scope: id == null ? "window" : "team", id };
  const limited = Object.entries(WINDOW_LIMITS).filter(([key]) => limits[key] != null);
  const spent = limited.filter(([key]) => used[key] >= limits[key]);
  const offered = Object.fromEntries(spent.map(([key, unit]) => [unit, suggestion(unit, limits[key], target.scope)]));
  const stopped = standing === "stopped";
  const grantable = !stopped && spent.length > 0 && !waitedOn.has(keyOf(target));
  const period = { day: "Today", week: "This week", month: "This month" }[window] ?? `Every ${window}`;
  return html("li", { class: "budget", "data-key": keyOf(target) },
    html("header", {}, html("h3", {}, id ?? "All runs"), stopped && badge("stopped")),
    html("p", { class: "quiet" }, limited.length ? `${period}, starts afresh in ${duration(seconds_left)}` : "No budget of its own"),
    limited.map(([key, unit]) => meter(unit, used[key], limits[key])),
    grantable && grantForm(target, offered),
    stopped && !allStopped && resumeButton(target),
  );
}

function budgets({ window, teams, state: standing }, groups) {
  const wanted = state.filter.trim().toLowerCase();
  const found = teams.filter((team) => team.id.toLowerCase().includes(wanted));
  // In a long list the fullest come first, so that none of them is hidden. A short one keeps its order.
  if (found.length > 8) found.sort((a, b) => shareUsed(b) - shareUsed(a));
  const [shown, more] = shorten("budgets", [...(window && !wanted ? [window] : []), ...found], 9);
  const waitedOn = new Set(groups.map(([run]) => keyOf(blocker(run))));
  const items = shown.map((each) => budget(each, waitedOn, standing === "stopped"));
  return items.length > 0 && section("Budgets", null, html("ul", { class: "budgets" }, items), more);
}

function search() {
  const onsubmit = (event) => {
    event.preventDefault();
    const found = state.overview.runs.filter(matches);
    if (state.filter.trim() && found.length < 2) location.hash = runAddress(found[0]?.id ?? state.filter.trim());
  };
  const oninput = (event) => change({ filter: event.target.value });
  const label = "Find a run, team or model";
  return html("form", { class: "search", role: "search", onsubmit },
    html("input", { type: "search", "aria-label": label, placeholder: label, value: state.filter, oninput }),
  );
}

function headline(runs) {
  const count = (kind) => runs.filter((run) => phase(run) === kind).length;
  const [paused, live] = [count("paused"), count("open")];
  return html("div", { class: "headline" },
    html("div", {},
      html("h1", { tabindex: -1, "aria-live": "polite" },
        paused ? `${plural(paused, "run")} ${paused === 1 ? "is" : "are"} waiting for you` : "Nothing is waiting for you",
      ),
      html("p", { class: "quiet" },
        paused
          ? "Grant more, and the agent carries on."
          : `${live ? number(live) : "No"} ${live > 1 ? "runs are" : "run is"} live. One that pauses at a limit will show here.`,
      ),
    ),
    search(),
  );
}

const empty = () =>
  message("No runs yet",
    html("p", {}, "Give an agent the proxy's address as its base URL. Its run shows here from its first turn."),
    html("pre", {}, "export ANTHROPIC_BASE_URL=http://127.0.0.1:8787\nexport OPENAI_BASE_URL=http://127.0.0.1:8787/v1"),
    html("p", {}, "That is the default address. With ", html("code", {}, "--pause-for 30m"), ", a run that meets a limit waits here for you."),
  );

export function overviewPage(overview) {
  if (!overview.runs.length) return [empty(), budgets(overview, [])];
  const runs = overview.runs.filter(matches);
  const groups = decisions(runs);
  const [cards, more] = shorten("cards", groups, MOST_CARDS);
  const carded = new Set(groups.map(([first]) => first));
  const others = (kind) => runs.filter((run) => phase(run) === kind && !carded.has(run));
  return [
    headline(overview.runs),
    !runs.length && html("p", { class: "panel quiet" }, "No recent run matches. To open an older one, type its whole id and press Enter."),
    cards.length > 0 && html("section", { "aria-label": "Waiting" }, html("div", { class: "cards" }, cards.map(card)), more),
    list("Also paused", others("paused"), 5),
    list("Live", others("open"), 20),
    budgets(overview, groups),
    list("Stopped", others("stopped"), 8),
    list("Finished", others("closed"), 5),
  ];
}
