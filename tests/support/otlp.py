"""Reads the spans out of OTLP requests."""

from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    start: int  # in nanoseconds
    end: int
    attributes: dict
    events: list
    failed: bool


def _plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


def spans_in(posts):
    return [
        Span(
            _plain(resource.resource.attributes)["service.name"],
            span.name,
            *(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
            *(span.start_time_unix_nano, span.end_time_unix_nano),
            _plain(span.attributes),
            [event.name for event in span.events],
            span.status.code == span.status.STATUS_CODE_ERROR,
        )
        for post in posts
        for resource in ExportTraceServiceRequest.FromString(post.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
