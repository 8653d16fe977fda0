// What needs me? First what waits for a decision, then what has stopped, then what is at work.

import { link } from "./address.js";
import { windowList, windows } from "./budgets.js";
import { cards, loadCards, waitingGroups } from "./cards.js";
import { controls } from "./controls.js";
import { html } from "./dom.js";
import { listed, number, plural } from "./format.js";
import { heading, message, section } from "./parts.js";
import { runList } from "./rows.js";
import { may, state } from "./state.js";

const LIVE = ["failing", "working", "quiet"];

const all = (text, show) => html("a", { class: "aside", href: link("runs", null, { show }) }, text);

function headline(count, capped) {
  const paused = count("waiting") + count("gone");
  const rest = Object.entries({ working: "at work", quiet: "quiet", failing: "failing", stopped: "stopped lately" })
    .filter(([activity]) => count(activity))
    .map(([activity, words], index) => `${index ? number(count(activity)) : plural(count(activity), "run")} ${words}`);
  const many = `${capped.includes("paused") ? "More than " : ""}${plural(paused, "run")} ${paused === 1 ? "is" : "are"}`;
  return html("div", { class: "headline", "aria-live": "polite" },
    heading(paused ? `${many} waiting for ${may("decide") ? "you" : "a decision"}` : "Nothing is waiting for you"),
    html("p", { class: "quiet", "aria-live": "off" }, rest.length ? `${capped.includes("live") ? "At least " : ""}${listed(rest)}.` : "No run is at work."),
  );
}

const welcome = () =>
  message("No runs yet",
    html("p", {}, "Give an agent the proxy's address as its base URL. Its run shows here from its first turn."),
    html("pre", {}, "export ANTHROPIC_BASE_URL=http://127.0.0.1:8787\nexport OPENAI_BASE_URL=http://127.0.0.1:8787/v1"),
    html("p", {}, "That is the default address. With ", html("code", {}, "--pause-for 30m"), ", a run that meets a limit waits here for you."),
  );

function stopEverything({ state: standing, version }) {
  return controls("everything", may("decide_all") && standing === "open" ? { stop: { scope: "all", version } } : {});
}

function draw() {
  const { overview } = state;
  const runs = overview.runs.filter((run) => !run.helper || run.state === "paused");
  const doing = (...activities) => activities.flatMap((activity) => runs.filter((run) => run.activity === activity));
  const groups = waitingGroups(runs);
  const behind = groups.flatMap(([, ...others]) => others);
  const [live, stopped] = [doing(...LIVE), doing("stopped").sort((a, b) => Date.parse(b.last_at) - Date.parse(a.last_at))];
  const budgets = html("a", { class: "aside", href: link("budgets") }, "All budgets");
  return [
    overview.runs.length ? headline((activity) => doing(activity).length, overview.capped) : welcome(),
    cards(groups),
    section("Also paused", runList("behind", behind, 3), { count: behind.length, aside: all("All paused runs", "paused") }),
    section("Stopped", runList("stopped", stopped, 3), { count: stopped.length, aside: all("All stopped runs", "stopped") }),
    section("Live", runList("live", live, 10), { count: live.length, aside: stopEverything(overview) }),
    section("Budgets", windowList(windows(overview).filter(({ isLimited, view }) => isLimited || view.blocked), 3), { aside: budgets }),
    section("Finished", runList("finished", doing("finished").slice(0, 3)), { aside: all("All runs") }),
  ];
}

export const nowScreen = { title: () => null, load: async (place, overview) => ({ cards: await loadCards(overview.runs) }), draw };
