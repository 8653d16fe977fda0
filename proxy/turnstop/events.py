"""One record per event. The log prints each as a JSON line, and the metrics count the same record."""

from typing import Any, Literal

from msgspec import Struct, field

Outcome = Literal["ok", "queued", "cut", "blocked", "disconnected", "incomplete", "provider_error", "unreachable"]
NO_TURN: tuple[Outcome, ...] = ("provider_error", "unreachable")
# Reasons that turn away one request, and stop no run.
ONE_REQUEST = UNMETERED, UNPRICED, TOO_LARGE, MODEL = ("unmetered", "unpriced", "max_request_bytes", "model")


class Event(Struct, tag_field="event", kw_only=True):
    run: str | None = None
    session: str | None = None
    team: str | None = None
    user: str | None = None
    labels: dict[str, str] = {}


class TurnEvent(Event, tag="turn", kw_only=True):
    api: str
    provider: str
    model: str  # the one that served, where the reply names it
    requested_model: str
    outcome: Outcome
    status: int | None
    conversation: str | None
    tokens: dict[str, int]
    estimated: bool
    cost_usd: float | None
    tool_calls: int
    seconds: float
    first_byte_seconds: float | None
    overhead_seconds: float
    cache_miss: dict[str, Any] | None = None  # its `cause`, `tokens`, `cost_usd` and `detail`
    unlinked: bool = False
    refused_upstream: str | None = None  # the reason, if another turnstop upstream refused it
    placed_by: str | None = None  # the rule that put it in its run
    paused_seconds: float = 0
    note: str | None = None  # the kind that the request gained
    traceparent: str | None = None


class PaidCallEvent(Event, tag="paid_call", kw_only=True):
    """A paid call that is no turn has ended."""

    api: str  # its kind
    provider: str
    model: str
    outcome: Outcome
    status: int | None
    tokens: dict[str, int]  # as far as the reply reports them
    estimated: bool
    cost_usd: float | None
    seconds: float


class UsageEvent(Event, tag="usage", kw_only=True):
    """The real usage of a background turn, which takes the place of its estimate."""

    api: str
    model: str
    tokens: dict[str, int]
    cost_usd: float | None
    cache_miss: dict[str, Any] | None = None


class SteerEvent(Event, tag="steer", kw_only=True):
    reason: str
    tool: str | None
    count: int
    noted: bool  # false under `notes: false` and in observe mode
    loop: str = "identical"  # its kind


class StopEvent(Event, tag="stop", kw_only=True):
    reason: str
    scope: str
    mode: str
    used: float | None
    allowed: float | None
    message: str = ""
    loop: str | None = None  # its kind, if a loop rule made the stop
    budget: str | None = None  # its name, if that is the reason
    value: str | None = field(default=None, name="for")  # whose allowance of it this is


class BudgetEvent(Event, kw_only=True):
    reason: str
    scope: str
    used: float | None
    allowed: float | None
    message: str  # for a person, with the command that grants more
    budget: str | None = None  # its name, if that is the reason
    value: str | None = field(default=None, name="for")  # whose allowance of it this is


class WarnEvent(BudgetEvent, tag="warn", kw_only=True):
    """A budget has passed `warn_at`, or 80% if that is off."""


class PauseEvent(BudgetEvent, tag="pause", kw_only=True):
    seconds: float  # for which its requests wait


class DecisionEvent(Event, tag="decision", kw_only=True):
    """A person or a program has decided something. `GET /decisions` has the same."""

    actor: str  # a key's user, or `admin`
    action: str  # `stop`, `resume`, `grant`, `limits`, `reload`, `key_issued` or `key_revoked`
    scope: str
    id: str | None  # of that run, session, team, budget or key
    details: dict[str, Any]  # the [other fields](#a-decision) of this action
    message: str


class RefusalEvent(Event, tag="refusal", kw_only=True):
    reason: str
    budget: str | None = None  # its name, if that is the reason


class UnlinkedEvent(Event, tag="unlinked", kw_only=True):
    """One caller keeps sending histories that continue nothing known, so each gets a fresh budget."""

    caller: str  # a digest of its address, key and user agent
    client: str | None
    requests: int
    message: str


class RunEndEvent(Event, tag="run_end", kw_only=True):
    state: str
    stop_reason: str | None
    would_stop: str | None
    turns: int
    estimated_turns: int
    tool_calls: int
    steers: int
    tokens: dict[str, Any]
    cost_usd: float | None
    wasted_usd: float  # the part of that which cache misses made
    seconds: float
    models: list[str]


class UpstreamErrorEvent(Event, tag="upstream_error", kw_only=True):
    provider: str
    kind: Literal["connect", "disconnect", "http_4xx", "http_429", "http_5xx", "stream"]


class StoreErrorEvent(Event, tag="store_error", kw_only=True):
    message: str
