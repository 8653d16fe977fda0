"""Turns events into OpenTelemetry spans, after the fact. `traces.py` imports this only when traces are on."""

import asyncio
import hashlib
import threading
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from cachetools import LRUCache
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnstop import __version__
from turnstop.events import BudgetEvent, Event, SteerEvent, StopEvent, TurnEvent
from turnstop.telemetry.live import MAX_RUNS

CLOSE_SECONDS = 0.5
_NANO = 10**9
# Where the conventions have another word than ours.
_OPERATIONS = {"gemini": "generate_content"}
_PROVIDERS = {"gemini": "gcp.gemini", "bedrock": "aws.bedrock"}
_TURN_FIELDS = ("run", "session", "team", "user", "api", "outcome", "estimated", "cost_usd", "tool_calls", "note")


class _RunTraceIds(RandomIdGenerator):
    """Gives a span with no parent its run's trace, which is the same on every replica."""

    run: str | None = None

    def generate_trace_id(self) -> int:
        if not self.run:
            return super().generate_trace_id()
        return int.from_bytes(hashlib.sha256(self.run.encode()).digest()[:16])

    def is_trace_id_random(self) -> bool:
        return False


class Spans:
    """A sink. The SDK's batch processor keeps the bounded queue, and exports from a thread."""

    def __init__(self) -> None:
        self._ids = _RunTraceIds()
        ours = Resource.create({"service.name": "turnstop", "service.version": __version__})
        resource = ours.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("turnstop", __version__)
        self._parents: LRUCache[str, str] = LRUCache(MAX_RUNS)  # the traceparent of each run's last turn

    def __call__(self, event: Event) -> None:
        if isinstance(event, TurnEvent):
            self._add_turn(event)
        elif isinstance(event, SteerEvent | BudgetEvent | StopEvent):
            self._add_decision(event)

    def _add_turn(self, turn: TurnEvent) -> None:
        self._remember_parent(turn)
        end = time.time_ns()
        start = end - round(turn.seconds * _NANO)
        attributes = _turn_attributes(turn) | _labels(turn)
        name = f"{attributes['gen_ai.operation.name']} {turn.requested_model}".strip()
        span = self._start(name, SpanKind.CLIENT, turn.run, turn.traceparent, start, attributes)
        if turn.paused_seconds:
            span.add_event("pause", {"turnstop.paused_seconds": turn.paused_seconds}, start)
        if turn.note:
            span.add_event("note", {"turnstop.note": turn.note}, start)
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
        span.end(end)

    def _add_decision(self, event: Event) -> None:
        """A span of no length, since a request that is paused or refused may never become a turn."""
        fields, now = msgspec.to_builtins(event), time.time_ns()
        kind = fields.pop("event")
        attributes = {f"turnstop.{key}": value for key, value in fields.items() if key not in ("message", "labels")}
        attributes |= _labels(event)
        parent = self._parents.get(event.run or "")
        span = self._start(f"turnstop {kind}", SpanKind.INTERNAL, event.run, parent, now, attributes)
        span.end(now)

    def _start(
        self, name: str, kind: SpanKind, run: str | None, parent: str | None, at: int, attributes: Mapping[str, Any]
    ) -> Span:
        self._ids.run = run
        context = TraceContextTextMapPropagator().extract({"traceparent": parent or ""})  # empty unless it is valid
        known = {key: value for key, value in attributes.items() if value is not None}
        return self._tracer.start_span(name, context, kind, known, start_time=at)

    def _remember_parent(self, turn: TurnEvent) -> None:
        self._parents.pop(turn.run or "", None)
        if turn.run and turn.traceparent:
            self._parents[turn.run] = turn.traceparent

    async def close(self) -> None:
        """Sends what is waiting. The SDK would wait far longer for a dead collector than an exit may take."""
        closing = threading.Thread(target=self._provider.shutdown, name="traces", daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, CLOSE_SECONDS)


def _labels(event: Event) -> dict[str, str]:
    return {f"turnstop.labels.{name}": value for name, value in event.labels.items()}


def _turn_attributes(turn: TurnEvent) -> dict[str, Any]:
    tokens = turn.tokens
    failure = str(turn.status) if turn.outcome == "provider_error" else turn.outcome
    return {
        "gen_ai.operation.name": _OPERATIONS.get(turn.api, "chat"),
        "gen_ai.provider.name": _PROVIDERS.get(turn.provider, turn.provider),
        "gen_ai.request.model": turn.requested_model,
        "gen_ai.response.model": turn.model,
        "gen_ai.conversation.id": turn.conversation,
        # The conventions count cached tokens as input too.
        "gen_ai.usage.input_tokens": tokens["input"] + tokens["cache_read"] + tokens["cache_write"],
        "gen_ai.usage.cache_read.input_tokens": tokens["cache_read"],
        "gen_ai.usage.cache_write.input_tokens": tokens["cache_write"],
        "gen_ai.usage.output_tokens": tokens["output"],
        "turnstop.paused_seconds": turn.paused_seconds or None,
        **{f"turnstop.{name}": getattr(turn, name) for name in _TURN_FIELDS},
        **({} if turn.outcome in ("ok", "queued") else {"error.type": failure}),
    }
