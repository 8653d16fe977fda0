"""Agents and limits: for whoever runs the agents and pays for them."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.page import page
from grafana.source.panels import NEAR_A_LIMIT, Panel, bars, figure, graph
from grafana.source.promql import count, in_use, per_minute, range_quantile, rate, ratio, select, total

COST, TOKENS = "turnstop_cost_usd_total", "turnstop_tokens_total"
STOPS, STEERS, REFUSALS = "turnstop_stops_total", "turnstop_steers_total", "turnstop_refusals_total"
ENFORCED, OBSERVED = 'mode="enforce"', 'mode="observe"'
TEAM, IN_A_TEAM = 'team=~"$team"', 'team!=""'
CACHED, PROMPT = 'kind="cache_read"', 'kind!="output"'


def build() -> Dashboard:
    return page(
        "turnstop-agents",
        "Agents and limits",
        "What agents spend, which are near a limit, and which were steered or stopped. The team variable narrows "
        "dollars, tokens, stops and teams' budgets.",
        _figures(),
        {
            "Near a limit": _near_a_limit(),
            "Teams": _teams(),
            "Budgets": _budgets(),
            "Steers and stops": _steers_and_stops(),
            "Spending": _spending(),
            "How large runs get": _run_sizes(),
        },
        by_team=True,
    )


def _figures() -> list[Panel]:
    active = f"sum({select('turnstop_active_runs')})"
    cached = ratio(total(TOKENS, TEAM, CACHED), total(TOKENS, TEAM, PROMPT))
    return [
        figure(
            "Spent", "In the time range. A model with no known price adds nothing.", "currencyUSD", total(COST, TEAM)
        ),
        figure("Tokens", "Whole prompts and output in the time range, cached or not.", "short", count(TOKENS, TEAM)),
        figure("Cached", "The share of prompt tokens in the time range that came from a cache.", "percentunit", cached),
        figure("Active runs", "Runs that have not ended. A named run counts until an hour of quiet.", "short", active),
        figure("Stops", "Stops enforced in the time range.", "short", count(STOPS, TEAM, ENFORCED), {1: "orange"}),
        figure("Would have stopped", "Stops that observe mode only reported.", "short", count(STOPS, TEAM, OBSERVED)),
    ]


def _near_a_limit() -> list[Panel]:
    nearest = f"sort_desc(topk(10, max by (run, limit) ({select('turnstop_run_budget_used_ratio')})))"
    return [
        bars(
            "Runs nearest a limit",
            "The ten fullest allowances of live runs. `turnstop runs ID` tells more, and `turnstop stop ID` ends one.",
            "percentunit",
            {"{{run}} · {{limit}}": nearest},
            NEAR_A_LIMIT,
        ).max(1),
        graph(
            "Window budget used",
            "At 100% every turn is refused until the next window. Shows the fullest store, and is empty unless "
            "`window_max_tokens` or `window_max_cost_usd` is set.",
            "percentunit",
            {"{{limit}}": f"max by (limit) ({select('turnstop_window_budget_used_ratio')})"},
        ).axis_soft_max(1),
        graph(
            "Paused runs",
            "Runs that wait for a person. `turnstop ui` or `turnstop resume ID` grants more; with no grant they are "
            "refused after `pause_for`.",
            "short",
            {"paused runs": f"sum({select('turnstop_paused_runs')})"},
        )
        .decimals(0)
        .axis_soft_max(1),
        graph(
            "Unlinked turns per minute",
            "Turns whose history continued nothing known. Each got a fresh budget, so name that agent's runs. The "
            "`unlinked` line in the log says which program it is.",
            "short",
            {"unlinked turns": per_minute("turnstop_unlinked_turns_total")},
        ).axis_soft_max(1),
    ]


def _budgets() -> list[Panel]:
    used = f"max by (budget, limit) ({select('turnstop_budget_used_ratio')})"
    return [
        bars(
            "Budgets used",
            "Each budget under `budgets`, by its fullest allowance. `turnstop budgets` says whose that is.",
            "percentunit",
            {"{{budget}} · {{limit}}": f"sort_desc(topk(20, {used}))"},
            NEAR_A_LIMIT,
        ).max(1),
        graph(
            "Budgets over time",
            "The ten fullest at each moment. A rate at 100% delays requests, and any other budget refuses them.",
            "percentunit",
            {"{{budget}} · {{limit}}": f"topk(10, {used})"},
        ).axis_soft_max(1),
    ]


def _teams() -> list[Panel]:
    used = f"max by (team, limit) ({select('turnstop_team_budget_used_ratio', TEAM)})"
    return [
        bars(
            "Teams' budgets used",
            "The 20 fullest windows of teams. At 100% that team's turns are refused until its next window, or until "
            "`turnstop resume --team` tops it up.",
            "percentunit",
            {"{{team}} · {{limit}}": f"sort_desc(topk(20, {used}))"},
            NEAR_A_LIMIT,
        ).max(1),
        graph(
            "Teams' budgets over time",
            "The ten fullest at each moment. The slope shows whether a budget will last its window.",
            "percentunit",
            {"{{team}} · {{limit}}": f"topk(10, {used})"},
        ).axis_soft_max(1),
        bars(
            "Spent, by team",
            "The 20 that spent most in the time range. `turnstop report` has exact figures.",
            "currencyUSD",
            {"{{team}}": f"sort_desc(topk(20, {total(COST, TEAM, IN_A_TEAM, by='team')} > 0))"},
        ),
    ]


def _steers_and_stops() -> list[Panel]:
    def by_reason(counter: str, *matchers: str) -> dict[str, str]:
        return {"{{reason}}": f"sort_desc({count(counter, *matchers, by='reason')} > 0)"}

    return [
        bars(
            "Stopped, by setting",
            "The setting behind each stop in the range.",
            "short",
            by_reason(STOPS, TEAM, ENFORCED),
        ),
        bars(
            "Observe would have stopped",
            "What `mode: observe` let go on, by setting. Read this before you switch to `enforce`.",
            "short",
            by_reason(STOPS, TEAM, OBSERVED),
        ),
        bars(
            "Steered, by setting",
            "Loops found in the range. More steers than stops for a rule means that models take the hint.",
            "short",
            by_reason(STEERS),
        ),
        bars(
            "Refused requests, by reason",
            "Requests turned away in the range. `unpriced` and `unmetered` stop no run, so they show only here.",
            "short",
            by_reason(REFUSALS),
        ),
        graph(
            "Steers, stops and refusals per minute",
            "A stop counts once. Far more refusals than stops means that a client keeps retrying a stopped run.",
            "short",
            {
                "steers": per_minute(STEERS),
                "stops": per_minute(STOPS, TEAM, ENFORCED),
                "refused requests": per_minute(REFUSALS),
            },
        ),
    ]


def _spending() -> list[Panel]:
    return [
        graph(
            "Dollars per hour, by model",
            "What an hour at this pace would cost.",
            "currencyUSD",
            {"{{model}}": in_use(f"3600 * {rate(COST, TEAM, by='model')}", COST, "model")},
            stacked=True,
        ),
        graph(
            "Tokens per minute, by kind",
            "The four kinds do not overlap: `input` is the part of the prompt that no cache held.",
            "short",
            {"{{kind}}": per_minute(TOKENS, TEAM, by="kind")},
            stacked=True,
        ),
        graph(
            "Cached share of prompts, by model",
            "Cache reads over all prompt tokens. A drop means that something changes the start of the prompt.",
            "percentunit",
            {"{{model}}": ratio(rate(TOKENS, TEAM, CACHED, by="model"), rate(TOKENS, TEAM, PROMPT, by="model"))},
        ).max(1),
        bars(
            "Lost to cache misses, by cause",
            "What prompts cost in the range beyond reading them from the cache, for all teams. `turnstop report` "
            "names the remedy.",
            "currencyUSD",
            {"{{cause}}": f"sort_desc({total('turnstop_cache_wasted_usd_total', by='cause')} > 0)"},
        ),
    ]


def _run_sizes() -> list[Panel]:
    shares = {"median": 0.5, "90th percentile": 0.9, "99th percentile": 0.99}
    return [
        bars(
            title,
            f"Runs that ended in the time range, read off histogram buckets. Compare with `{setting}`.",
            unit,
            {name: range_quantile(share, histogram) for name, share in shares.items()},
        ).height(6)
        for title, histogram, unit, setting in [
            ("Turns per run", "turnstop_run_turns", "short", "max_turns"),
            ("Tokens per run", "turnstop_run_tokens", "short", "max_total_tokens"),
            ("Time per run", "turnstop_run_duration_seconds", "s", "max_duration"),
        ]
    ]
