"""Proxy health: for whoever is on call."""

from grafana_foundation_sdk.models.common import GraphDrawStyle
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.page import page
from grafana.source.panels import Panel, figure, graph
from grafana.source.promql import (
    ESTIMATED,
    USED_A_TURN,
    count,
    in_use,
    of_proxies,
    per_minute,
    quantile,
    range_quantile,
    ratio,
    select,
)

TURNS = "turnstop_turns_total"
FIRST_BYTE, OVERHEAD = "turnstop_first_byte_seconds", "turnstop_overhead_seconds"
PROVIDER_ERRORS, STORE_ERRORS = "turnstop_upstream_errors_total", "turnstop_store_errors_total"


def build() -> Dashboard:
    return page(
        "turnstop-health",
        "Proxy health",
        "Traffic, delay, errors and resources of the proxies themselves.",
        _figures(),
        {"Traffic": _traffic(), "Delay": _delay(), "Errors": _errors(), "Resources": _resources()},
    )


def _figures() -> list[Panel]:
    return [
        figure(
            "Proxies", "Proxies that answered their last scrape.", "short", f"count({select('turnstop_build_info')})"
        ),
        figure("Turns", "Model calls that a provider took on in the time range.", "short", count(TURNS, USED_A_TURN)),
        figure(
            "First byte, p95",
            "19 of 20 replies in the time range began within this time.",
            "s",
            range_quantile(0.95, FIRST_BYTE),
        ),
        figure(
            "Overhead, p99",
            "turnstop added less than this to 99 of 100 turns in the time range.",
            "s",
            range_quantile(0.99, OVERHEAD),
        ),
        figure("Provider errors", "In the time range, of every kind.", "short", count(PROVIDER_ERRORS), {1: "orange"}),
        figure("Store errors", "In the time range. There should be none.", "short", count(STORE_ERRORS), {1: "red"}),
    ]


def _traffic() -> list[Panel]:
    return [
        graph(
            "Calls per minute, by outcome",
            "How each model call ended. `provider_error` and `unreachable` use no turn.",
            "short",
            {"{{outcome}}": in_use(per_minute(TURNS, by="outcome"), TURNS, "outcome")},
            stacked=True,
        ),
        graph(
            "Turns per minute, by API and model",
            "The model is the one that served, where the reply names it.",
            "short",
            {"{{api}} · {{model}}": in_use(per_minute(TURNS, USED_A_TURN, by="api, model"), TURNS, "api, model")},
            stacked=True,
        ),
        graph(
            "Turns in flight",
            "Turns that were waiting on a provider, or streaming, at each scrape.",
            "short",
            {"{{instance}}": f"sum by (instance) ({select('turnstop_turns_in_flight')})"},
            stacked=True,
        ).decimals(0),
    ]


def _delay() -> list[Panel]:
    shares = {"median": 0.5, "p95": 0.95, "p99": 0.99}
    return [
        graph(title, description, "s", {name: quantile(share, histogram) for name, share in shares.items()})
        for title, histogram, description in [
            ("First byte", FIRST_BYTE, "The wait for the start of the provider's reply."),
            (
                "turnstop's own overhead",
                OVERHEAD,
                "What turnstop adds to a turn. If it climbs, look at CPU and the store.",
            ),
            ("Whole turn", "turnstop_turn_duration_seconds", "From the request to the end of the reply."),
        ]
    ]


def _errors() -> list[Panel]:
    return [
        graph(
            "Provider errors per minute",
            "`http_429` is the provider's rate limit, and `http_4xx` is most often a bad key or request.",
            "short",
            {"{{provider}} · {{kind}}": f"{per_minute(PROVIDER_ERRORS, by='provider, kind')} > 0"},
            stacked=True,
        )
        .draw_style(GraphDrawStyle.BARS)
        .no_value("none"),
        graph(
            "Store errors per minute",
            "While its store is out of reach, a proxy that enforces answers new turns with 503.",
            "short",
            {"{{instance}}": per_minute(STORE_ERRORS, by="instance")},
        ).axis_soft_max(1),
        graph(
            "Turns with estimated usage",
            "The share of turns that broke off or came with no usage. Token and dollar limits are inexact for these.",
            "percentunit",
            {"{{api}}": ratio(per_minute(TURNS, ESTIMATED, by="api"), per_minute(TURNS, USED_A_TURN, by="api"))},
        ).axis_soft_max(0.25),
        graph(
            "Webhook failures per minute",
            "Tries that failed, and events that were dropped. Standard error gives the cause.",
            "short",
            {"{{instance}}": per_minute("turnstop_webhook_failures_total", by="instance")},
        ).axis_soft_max(1),
    ]


def _resources() -> list[Panel]:
    cpu = f"rate({select('process_cpu_seconds_total')}[$__rate_interval])"
    return [
        graph(title, description, unit, {"{{instance}}": of_proxies(query)})
        for title, description, unit, query in [
            ("CPU", "The share of one core. Near 100%, add a replica.", "percentunit", cpu),
            ("Memory", "Resident memory of each proxy.", "bytes", select("process_resident_memory_bytes")),
            ("Open files", "A turn in flight holds two sockets.", "short", select("process_open_fds")),
        ]
    ]
