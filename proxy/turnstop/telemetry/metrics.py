"""Prometheus metrics. No label takes an unbounded set of values, whatever clients send."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import get_args, get_type_hints

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.exposition import generate_latest

from turnstop import __version__, events
from turnstop.apis.paid.kinds import CallKind
from turnstop.limits.budgets.budget import LIMITS, NAMED_KEYS
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.state.records import BUDGET, IDENTICAL, OPERATOR, REPETITION, STALE, CacheCause, LoopKind
from turnstop.prices import prices_age
from turnstop.telemetry.live import LiveRuns

MAX_MODELS = 40
MAX_TEAMS_AT_ZERO = 50
OTHER_MODEL = "other"
NO_TEAM = ""  # Prometheus takes an empty label for none, so such series are the same as without the label
TOKEN_KINDS = ("input", "cache_read", "cache_write", "output")
OUTCOMES = (*get_args(events.Outcome), "estimated")
STOP_REASONS = (*LIMITS, BUDGET, IDENTICAL, STALE, REPETITION, OPERATOR, *events.ONE_REQUEST)

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 3600)
_OVERHEAD = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_RUN_TURNS = (1, 2, 5, 10, 20, 35, 50, 75, 100, 200, 500, 1000)
_RUN_TOKENS = (1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7, 3e7, 1e8)
_RUN_SECONDS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400)


class Metrics:
    def __init__(
        self,
        apis: Iterable[str],
        providers: Iterable[str],
        live: LiveRuns,
        in_flight: Callable[[], int],
        *,
        paused: Callable[[], int] = lambda: 0,
        store_used: Callable[[], float] = lambda: 0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        self._live = live
        self._models: set[str] = set()
        self._teams_at_zero: set[str] = set()
        self._started: set[tuple[str, str, str]] = set()
        ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> Callable[..., Counter]:
            metric = Counter(f"turnstop_{name}", description, labels, registry=registry)
            return cache(metric.labels) if labels else lambda: metric

        def gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"turnstop_{name}", description, labels, registry=registry)

        def histogram(name: str, description: str, buckets: Sequence[float]) -> Histogram:
            return Histogram(f"turnstop_{name}", description, buckets=buckets, registry=registry)

        self._turns = counter("turns", "Model calls, by how they ended.", "api", "model", "outcome", "team")
        self._paid_calls = counter(
            "paid_calls", "Paid calls that are no turns, by how they ended.", "api", "model", "outcome", "team"
        )
        self._tokens = counter("tokens", "Tokens, in four kinds that do not overlap.", "api", "model", "kind", "team")
        self._cost = counter("cost_usd", "US dollars spent on models with a known price.", "api", "model", "team")
        self._wasted = counter("cache_wasted_usd", "US dollars that misses of the prompt cache cost.", "cause")
        self._stops = counter(
            "stops", "Stops, each once; in observe mode, those that would have been.", "reason", "mode", "team"
        )
        self._refusals = counter("refusals", "Requests turned away.", "reason")
        self._steers = counter("steers", "Loops that earned a note.", "reason")
        self._loops = counter("loops", "Steers and stops by the loop rules, by the kind of loop.", "kind", "action")
        self._upstream_errors = counter("upstream_errors", "Faults of providers.", "provider", "kind")
        self._store_errors = counter("store_errors", "Store transactions that failed.")
        self._unlinked = counter("unlinked_turns", "Turns whose history continued nothing known.")
        self._webhook_failures = counter("webhook_failures", "Webhook tries that failed, and events that were dropped.")
        self._turn_seconds = histogram("turn_duration_seconds", "From request to the end of the reply.", _SECONDS)
        self._first_byte = histogram("first_byte_seconds", "From forwarding to the reply's first byte.", _SECONDS)
        self._overhead = histogram("overhead_seconds", "Time spent admitting and settling a turn.", _OVERHEAD)
        self._run_turns = histogram("run_turns", "Turns of each run, as it ends.", _RUN_TURNS)
        self._run_tokens = histogram("run_tokens", "Tokens of each run, as it ends.", _RUN_TOKENS)
        self._run_seconds = histogram("run_duration_seconds", "Length of each run, as it ends.", _RUN_SECONDS)
        self._window_used = gauge("window_budget_used_ratio", "Share of the window's budget that is spent.", "limit")
        self._team_used = gauge("team_budget_used_ratio", "Share of a team's window that is spent.", "team", "limit")
        self._budget_used = gauge(
            "budget_used_ratio", "Share that is spent of a budget's fullest allowance.", "budget", "limit"
        )
        self._run_used = gauge("run_budget_used_ratio", "Share used, for the runs nearest a limit.", "run", "limit")
        gauge("active_runs", "Runs seen here that have not ended.").set_function(live.__len__)
        gauge("turns_in_flight", "Turns admitted here and not yet settled.").set_function(in_flight)
        gauge("paused_runs", "Runs with a request that waits here for a grant.").set_function(paused)
        gauge("store_memory_used_ratio", "Share of the store server's maxmemory in use.").set_function(store_used)
        gauge("prices_age_seconds", "Age of the list prices.").set_function(lambda: prices_age(clock()))
        self._reload_success = gauge("config_reload_success", "0 if the last reload was refused, else 1.")
        gauge("build_info", "The running release.", "version").labels(__version__).set(1)
        self.set_reload_success(True)
        self.add_providers(providers)
        self._start_at_zero(apis)

    # `increase` misses the first event of a series that appears with it, so series start at zero.
    def _start_at_zero(self, apis: Iterable[str]) -> None:
        for api in apis:
            self._model(api, OTHER_MODEL, NO_TEAM, served=False)
        for kind in get_args(CallKind):
            self._paid_calls(kind, OTHER_MODEL, "ok", NO_TEAM)
        for cause in get_args(CacheCause):
            self._wasted(cause)
        for reason in STOP_REASONS:
            self._refusals(reason)
        for reason in (IDENTICAL, STALE, REPETITION):
            self._steers(reason)
        for kind, action in product(get_args(LoopKind), ("steer", "stop")):
            self._loops(kind, action)

    def add_providers(self, providers: Iterable[str]) -> None:
        for provider in providers:
            for kind in get_args(get_type_hints(events.UpstreamErrorEvent)["kind"]):
                self._upstream_errors(provider, kind)

    def _starts_at_zero(self, team: str) -> bool:
        """Only the first teams' series do, since zeros for thousands would make each scrape stall the streams."""
        if team not in self._teams_at_zero and len(self._teams_at_zero) <= MAX_TEAMS_AT_ZERO:
            self._teams_at_zero.add(team)
            for reason, mode in product(STOP_REASONS, ("enforce", "observe")):
                self._stops(reason, mode, team)
        return team in self._teams_at_zero

    def _label(self, name: str, *, served: bool) -> str:
        """Only a model that a provider took on earns a label, so made-up names do not use up the room."""
        if served and name and len(self._models) < MAX_MODELS:
            self._models.add(name)
        return name if name in self._models else OTHER_MODEL

    def _model(self, api: str, name: str, team: str, *, served: bool) -> str:
        label = self._label(name, served=served)
        if (api, label, team) not in self._started and self._starts_at_zero(team):
            self._started.add((api, label, team))
            self._cost(api, label, team)
            for kind in TOKEN_KINDS:
                self._tokens(api, label, kind, team)
            for outcome in OUTCOMES if label == OTHER_MODEL else ("ok", "estimated"):
                self._turns(api, label, outcome, team)
        return label

    def set_reload_success(self, succeeded: bool) -> None:
        self._reload_success.set(succeeded)

    def count_webhook_failure(self) -> None:
        self._webhook_failures().inc()

    def __call__(self, event: events.Event) -> None:
        team = event.team or NO_TEAM
        match event:
            case events.TurnEvent():
                self._count_turn(event, team)
            case events.PaidCallEvent():
                self._count_paid_call(event, team)
            case events.UsageEvent():
                self._count_usage(event, self._model(event.api, event.model, team, served=True), team)
            case events.SteerEvent():
                self._steers(event.reason).inc()
                self._loops(event.loop, "steer").inc()
            case events.StopEvent():
                self._stops(event.reason, event.mode, team).inc()
                if event.loop:
                    self._loops(event.loop, "stop").inc()
            case events.RefusalEvent():
                self._refusals(event.reason).inc()
            case events.RunEndEvent() if event.turns:
                self._run_turns.observe(event.turns)
                self._run_tokens.observe(event.tokens["total"])
                self._run_seconds.observe(event.seconds)
            case events.UpstreamErrorEvent():
                self._upstream_errors(event.provider, event.kind).inc()
            case events.StoreErrorEvent():
                self._store_errors().inc()

    def _count_turn(self, turn: events.TurnEvent, team: str) -> None:
        taken_on = turn.outcome not in events.NO_TURN
        model = self._model(turn.api, turn.model, team, served=taken_on)
        outcome = "estimated" if turn.outcome == "ok" and turn.estimated else turn.outcome
        self._turns(turn.api, model, outcome, team).inc()
        if turn.unlinked:
            self._unlinked().inc()
        self._overhead.observe(turn.overhead_seconds)
        if taken_on:
            self._turn_seconds.observe(turn.seconds)
        if taken_on and turn.first_byte_seconds is not None:
            self._first_byte.observe(turn.first_byte_seconds)
        if turn.outcome != "queued":  # a counter cannot take an estimate back
            self._count_usage(turn, model, team)

    def _count_paid_call(self, call: events.PaidCallEvent, team: str) -> None:
        model = self._label(call.model, served=call.outcome not in events.NO_TURN)
        outcome = "estimated" if call.outcome == "ok" and call.estimated else call.outcome
        self._paid_calls(call.api, model, outcome, team).inc()
        self._cost(call.api, model, team).inc(call.cost_usd or 0)

    def _count_usage(self, event: events.TurnEvent | events.UsageEvent, model: str, team: str) -> None:
        for kind in TOKEN_KINDS:
            if amount := event.tokens[kind]:
                self._tokens(event.api, model, kind, team).inc(amount)
        if event.cost_usd:
            self._cost(event.api, model, team).inc(event.cost_usd)
        if miss := event.cache_miss:
            self._wasted(miss["cause"]).inc(miss["cost_usd"])

    def _set_windows(self, windows: Sequence[LimitUsage]) -> None:
        self._window_used.clear()  # a reload may have removed a limit or a team
        self._team_used.clear()
        for usage in windows:
            if usage.team:
                self._team_used.labels(usage.team, usage.key).set(usage.ratio)
            else:
                self._window_used.labels(usage.key).set(usage.ratio)

    def render(self, windows: Sequence[LimitUsage] | None, budgets: Sequence[LimitUsage] = ()) -> bytes:
        """With None, for a store that did not answer, the windows keep their last shares."""
        if windows is not None:
            self._set_windows(windows)
        self._budget_used.clear()
        for usage in budgets:
            self._budget_used.labels(usage.of.budget.scope.name, NAMED_KEYS[usage.unit]).set(usage.ratio)
        self._run_used.clear()
        for run, shares in self._live.nearest():
            for limit, share in shares.items():
                self._run_used.labels(run, limit).set(share)
        return generate_latest(self._registry)
