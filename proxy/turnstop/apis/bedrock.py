"""What Bedrock's two formats share: the model in the path, the event stream, and errors."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from turnstop.apis import event_stream, lenient_json
from turnstop.apis.base import Api, Reader
from turnstop.apis.document import Document
from turnstop.apis.framing import Framer, WholeBody
from turnstop.apis.lenient_json import Object, obj
from turnstop.apis.usage import label
from turnstop.model import BEDROCK_HOST

TIER_HEADER = "x-amzn-bedrock-service-tier"  # in Invoke's requests and replies
_MODEL = re.compile(r"(?<=/model/)(.+)(?=/(?:converse|invoke)[a-z-]*/*$)", re.IGNORECASE)
_PROFILE_PREFIX = re.compile(r"^(?:.*:inference-profile/)?[a-z-]+\.(?=[a-z]+\.[a-z])")  # `us.` before `anthropic.`


class BedrockApi(Api):
    provider = "bedrock"
    key_header = "authorization"
    priced_at = BEDROCK_HOST  # also behind a private endpoint or a gateway
    refusal_status = 402
    stream_type = event_stream.CONTENT_TYPE
    keep_alive = event_stream.event("keepAlive", {})  # the AWS SDKs skip an event that they do not know
    stream_framer: type[Framer] = event_stream.EventStream

    def framer(self, first_byte: bytes) -> Framer:
        return WholeBody() if first_byte in b"{[" else self.stream_framer()

    def takes_keep_alives(self, document: Document, path: str, query: str) -> bool:
        return path.rstrip("/").endswith("-stream")

    def pin_model(self, document: Document, path: str, model: str) -> str:
        return _MODEL.sub(quote(model, safe=""), path)

    def tier_asked(self, document: Document, headers: Mapping[str, str]) -> str:
        return label(headers.get(TIER_HEADER) or obj(document.get("serviceTier")).get("type"))

    def ask_for_usage(self, document: Document) -> bool:
        return False

    def error(self, status: int, code: str, message: str) -> Object:
        return {"message": message}

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        kind = "serviceUnavailableException" if status >= 500 else "validationException"
        return event_stream.frame({":message-type": "exception", ":exception-type": kind}, {"message": message})


def model_in(path: str) -> str:
    """A model's id, an inference profile, or the ARN of either."""
    return unquote(found[0]) if (found := _MODEL.search(path)) else ""


def count_tokens(path: str, operation: str, request: bytes) -> tuple[str, bytes] | None:
    """CountTokens takes a model's own id, and no profile."""
    if not (found := _MODEL.search(path)):
        return None
    model = quote(_PROFILE_PREFIX.sub("", unquote(found[0])), safe="")
    body = b'{"input":{%b:%b}}' % (lenient_json.dumps(operation), request)
    return f"{path[: found.start()]}{model}/count-tokens", body
