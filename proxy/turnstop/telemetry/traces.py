"""Decides whether traces are on, and imports OpenTelemetry only then."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnstop.telemetry.spans import Spans

_LOGGER = logging.getLogger("turnstop")


def open_traces() -> "Spans | None":
    """What cannot be done earns a line and no error, since the variables may be meant for the agent."""
    if not _exporter_setting("ENDPOINT") or _word("OTEL_SDK_DISABLED") == "true":
        return None
    if _word("OTEL_TRACES_EXPORTER") == "none":
        return None
    if _exporter_setting("PROTOCOL") == "grpc":
        _LOGGER.warning("turnstop: sends no traces over gRPC; set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf")
        return None
    try:
        from turnstop.telemetry.spans import Spans
    except ImportError:
        _LOGGER.warning("turnstop: an OTLP endpoint is set, but traces need the extra: pip install '.[otel]'")
        return None
    return Spans()


def _exporter_setting(name: str) -> str:
    return _word(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _word(f"OTEL_EXPORTER_OTLP_{name}")


def _word(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
