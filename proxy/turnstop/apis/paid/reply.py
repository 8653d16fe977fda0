"""Finds the usage in a paid call's reply as it passes. Vectors and pictures are neither parsed nor held back."""

import json
import re
from collections.abc import Mapping, Sequence

from turnstop.apis.base import Api, EventKind, Reader
from turnstop.apis.framing import Framer, WholeBody
from turnstop.apis.lenient_json import Object, obj, parse, text
from turnstop.apis.openai import read_usage
from turnstop.apis.other import Other
from turnstop.apis.paid.request import heard
from turnstop.apis.usage import reported_cost, share
from turnstop.model import Reply, Usage, Work

# Inside a string these cannot stand, since their quotes would be escaped.
_FIELD = re.compile(
    rb'"(model|usage|svg_usage|usageMetadata|billed_units|statistics|duration|inputTextTokenCount|prompt_eval_count)"'
    rb"\s{0,8}:\s{0,8}"
)
_VALUE_BYTES = 2048
_MAX_SECONDS, _MAX_SEARCH_UNITS = 100 * 3600, 10_000
_decode_value = json.JSONDecoder().raw_decode


class PaidApi(Other):
    def __init__(self, errors: Api) -> None:
        """`errors` is the API in whose shape the client expects one."""
        self.errors = errors

    def reader(self) -> Reader:
        return PaidReader()

    def framer(self, first_byte: bytes) -> Framer:
        return WholeBody()  # which gets nothing, since the reader takes every byte

    def error(self, status: int, code: str, message: str) -> Object:
        return self.errors.error(status, code, message)


class PaidReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._unread = b""
        self._found: Object = {}
        self._summed_tokens = 0  # Vertex counts each input by itself

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self._found["header"] = parse(headers.get("x-amzn-bedrock-input-token-count", ""))

    def read_text_events(self, data: bytes) -> int:
        self._unread += data
        self._scan(len(self._unread) - _VALUE_BYTES)
        return len(data)

    def _scan(self, end: int) -> None:
        """Read the fields that begin before `end`."""
        for field in _FIELD.finditer(self._unread):
            if field.start() >= end:
                break
            try:
                value, _ = _decode_value(
                    self._unread[field.end() : field.end() + _VALUE_BYTES].decode(errors="replace")
                )
            except (ValueError, RecursionError):
                continue
            self._take(field[1].decode(), value)
        self._unread = self._unread[max(0, end) :]

    def _take(self, name: str, value: object) -> None:
        if name == "statistics":
            self._summed_tokens += share(obj(value), "token_count", "tokenCount")
        elif name == "model":
            self.model = self.model or text(value)
        elif value:
            self._found[name] = value

    def work(self, expected: Work) -> Work | None:
        """What the reply has reported, with `expected` for the rest. None if it has reported nothing."""
        self._scan(len(self._unread))
        found, usage, billed = self._found, obj(self._found.get("usage")), obj(self._found.get("billed_units"))
        work = expected
        if seconds := _seconds(usage.get("seconds"), usage.get("prompt_audio_seconds"), found.get("duration")):
            work = heard(seconds) if expected.seconds else work
        if 0 < (units := share(billed, "search_units")) <= _MAX_SEARCH_UNITS:
            work = work._replace(outputs=units)
        if tokens := self._tokens(usage or billed):
            made_pictures = expected.usage.output_image and "output_tokens_details" not in usage
            work = work._replace(usage=tokens._replace(output_image=tokens.output) if made_pictures else tokens)
        elif (cost := reported_cost(usage)) is not None:
            work = work._replace(usage=work.usage._replace(reported_cost=cost))
        if (svg := obj(found.get("svg_usage"))) and (drawn := self._tokens(svg)):
            work = work._replace(helper=drawn._replace(model=text(svg.get("model"))[:256]))
        return None if work is expected else work

    def _tokens(self, usage: Object) -> Usage | None:
        output, found = share(usage, "output_tokens", "completion_tokens"), self._found
        prompt = (
            share(usage, "prompt_tokens", "input_tokens")
            or max(0, share(usage, "total_tokens") - output)
            or share(obj(found.get("usageMetadata")), "promptTokenCount", "totalTokenCount")
            or self._summed_tokens
            or share(found, "inputTextTokenCount", "prompt_eval_count", "header")
        )
        named = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": None}
        details = {"input_tokens_details": usage.get("input_token_details")}  # as a transcription spells it
        return read_usage(details | usage | named, "") if prompt or output else None

    def event(self, event: Object) -> EventKind:
        return EventKind.CONTENT

    def read_body(self, body: Object) -> None:
        """No body is left to read."""

    def usage(self) -> Sequence[Usage]:
        return ()

    def reply(self, prompt_estimate: int) -> Reply:
        """With no usage, since it is not priced as a turn."""
        return Reply()


def _seconds(*given: object) -> float:
    numbers = [parse(each) if isinstance(each, str) else each for each in given]
    return next((each for each in numbers if isinstance(each, int | float) and 0 < each <= _MAX_SECONDS), 0)
