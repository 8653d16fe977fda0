// Where does the money go? Spending by day as a picture, and ranked by team, by model and by whatever else is asked.

import { link } from "./address.js";
import * as api from "./api.js";
import { windowList, windows } from "./budgets.js";
import { axis, highlight, legend, plot, slider, slotAt, stacks } from "./chart.js";
import { html } from "./dom.js";
import { addDays, compact, dayName, dollars, number, plural, sum } from "./format.js";
import { advice, bar, choice, heading, name, nothing, section } from "./parts.js";
import { paced } from "./poll.js";
import { change, state } from "./state.js";

const LEAST_REST_MS = 10_000;
const COLOURS = 5;
const MOST_RANKED = 8;
const MOST_LABELS = 3; // of those that recent runs carry
const PERIODS = [["", "Last 30 days"], ["7", "Last 7 days"], ["month", "This month"], ["90", "Last 90 days"]];
const NOBODY = { team: "No team", model: "Unknown model", user: "No user", client: "Unknown agent" };

const cost = (row) => row.cost_usd;

function daysOf(period, today) {
  const count = period === "month" ? Number(today.slice(8)) : Math.min(Math.max(parseInt(period) || 30, 1), 400);
  return Array.from({ length: count }, (_, index) => addDays(today, index + 1 - count));
}

async function load({ query }, { today, teams, runs }) {
  const days = daysOf(query.period, today);
  const report = (by) => {
    const asked = { by, since: days[0], team: query.team };
    return paced(`report ${JSON.stringify(asked)}`, LEAST_REST_MS, () => api.get("report", asked));
  };
  const stacked = query.by === "model" || !teams.length ? "model" : "team";
  const labels = [...new Set(runs.flatMap((run) => Object.keys(run.labels)))].sort().slice(0, MOST_LABELS).map((key) => `label:${key}`);
  const others = [teams.length > 0 && "team", "model", "user", "client", ...labels].filter((by) => by && by !== stacked);
  const { rows: daily, cache_advice: cacheAdvice } = await report(`day,${stacked}`);
  const rankings = [[stacked, daily]];
  // The picture comes first, since a ranking of very many users takes a while.
  for (const by of state.data ? others : []) rankings.push([by, (await report(by)).rows]);
  return { days, stacked, daily, cacheAdvice, rankings, unfinished: !state.data };
}

/** The rows of each team, model, user or agent together, the dearest first. */
const ranked = (rows, by) =>
  [...Map.groupBy(rows, (row) => row[by])]
    .map(([id, own]) => ({ id, name: id ?? NOBODY[by] ?? "Without this label", rows: own, cost: sum(own, cost), turns: sum(own, (row) => row.turns) }))
    .sort((a, b) => b.cost - a.cost || b.turns - a.turns);

function tiles({ days, daily }) {
  const [total, unpriced, wasted] = ["cost_usd", "unpriced_turns", "wasted_usd"].map((field) => sum(daily, (row) => row[field]));
  const tile = (title, amount, remark) => html("div", { class: "panel" }, html("dt", {}, title), html("dd", {}, html("b", {}, amount), remark));
  return html("dl", { class: "tiles" },
    tile("In all", dollars(total), unpriced ? `and ${plural(unpriced, "turn")} with no price` : `${dollars(total / days.length)} a day`),
    tile("Today", dollars(sum(daily.filter((row) => row.day === days.at(-1)), cost)), "so far"),
    tile("Turns", compact(sum(daily, (row) => row.turns)), `${compact(sum(daily, (row) => row.tokens))} tokens`),
    wasted > 0
      ? tile("Lost to cache misses", dollars(wasted), `${number((100 * wasted) / total)}% of all`)
      : tile("Runs stopped", number(sum(daily, (row) => row.stops)), "by a limit, a rule or a person"),
  );
}

function picture({ days, daily, stacked }) {
  const groups = ranked(daily, stacked);
  const named = groups.length > COLOURS + 1 ? groups.slice(0, COLOURS) : groups;
  const rest = groups.slice(named.length);
  const layers = [...named, ...(rest.length ? [{ name: plural(rest.length, "other"), rows: rest.flatMap(({ rows }) => rows) }] : [])].map((group, index) => {
    const byDay = Map.groupBy(group.rows, (row) => row.day);
    return [`series-${index}`, group.name, (day) => sum(byDay.get(day) ?? [], cost)];
  });
  const { most, paths } = stacks(days, layers);
  const picked = days.includes(state.picked) ? days.indexOf(state.picked) : days.length - 1;
  const pick = (index) => days[index] && index !== picked && change({ picked: days[index] });
  const point = (event) => pick(slotAt(event, days.length));
  const day = days[picked];
  const text = `${dayName(day)}: ${dollars(sum(layers, ([, , amount]) => amount(day)))}`;
  return html("div", { class: "panel" },
    html("div", { class: "chart", ...slider("Day", picked, days.length, text, pick), onpointermove: point, onpointerdown: point },
      html("p", { class: "scale" }, `Up to ${dollars(most)} a day`),
      plot("bars tall", days.length, highlight(picked), paths),
      axis(dayName(days[0]), "Today"),
    ),
    html("div", { class: "readout" }, html("b", {}, text), legend(layers.map(([colour, title, amount]) => [colour, [name(title), " ", html("b", {}, dollars(amount(day)))]]))),
  );
}

function ranking([by, rows]) {
  const groups = ranked(rows, by);
  const isOpen = state.expanded.has(by);
  const shown = groups.slice(0, isOpen ? 100 : MOST_RANKED);
  const hidden = groups.slice(shown.length);
  const item = (group) => {
    const href = group.id && (by === "team" ? link("teams", group.id) : link("runs", null, { q: group.id }));
    const hasNoPrice = !group.cost && group.rows.some((row) => row.unpriced_turns);
    return html("li", { "data-key": group.name },
      href ? html("a", { href }, name(group.name)) : html("span", { class: "quiet" }, group.name),
      html("b", {}, dollars(hasNoPrice ? null : group.cost)),
      bar(group.cost / groups[0].cost || 0),
    );
  };
  const rest = `${number(hidden.length)} more, with ${dollars(sum(hidden, (group) => group.cost))}`;
  const onclick = () => change({ expanded: state.expanded.add(by) });
  return groups.some(({ id }) => id) && section(`By ${by === "client" ? "agent" : by.replace("label:", "")}`,
    html("div", { class: "panel" },
      html("ul", { class: "ranking" }, shown.map(item)),
      hidden.length > 0 && (isOpen ? html("p", { class: "quiet" }, rest) : html("button", { class: "more", onclick }, rest)),
    ),
  );
}

function draw() {
  const { data, overview } = state;
  const teams = overview.teams.map(({ id }) => [id, id]);
  const budgets = html("a", { class: "aside", href: link("budgets") }, "All budgets");
  return [
    html("div", { class: "headline" }, heading("Spending")),
    html("div", { class: "filters" },
      choice("Period", "period", PERIODS),
      teams.length > 0 && [choice("Team", "team", [["", "All teams"], ...teams]), choice("Colour by", "by", [["", "Team"], ["model", "Model"]])],
    ),
    data && (data.daily.length
      ? [tiles(data), advice(data.cacheAdvice), section("By day", picture(data)), html("div", { class: "columns" }, data.rankings.map(ranking))]
      : nothing("Nothing was spent in this period.")),
    data && section("Budgets", windowList(windows(overview).filter(({ isLimited }) => isLimited), 3), { aside: budgets }),
  ];
}

export const spendingScreen = { title: () => "Spending", load, draw, drawsEarly: true };
