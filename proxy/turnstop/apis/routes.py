"""Classify a request by its method and the end of its path, since prefixes vary by host and gateway."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from turnstop.apis.base import Api
from turnstop.apis.chat import Chat
from turnstop.apis.gemini import Gemini
from turnstop.apis.messages import Messages
from turnstop.apis.responses import Responses

CHAT, RESPONSES, MESSAGES, GEMINI = APIS = (Chat(), Responses(), Messages(), Gemini())


class Purpose(Enum):
    TURN = auto()
    FETCH = auto()  # a stored response, which may bring the usage of a background turn
    UNMETERED = auto()  # generates text that cannot be counted
    SUPPORT = auto()  # token counts, embeddings and model lists; a held key is added to these too
    OTHER = auto()


class Route(NamedTuple):
    purpose: Purpose
    api: Api | None = None
    provider: str | None = None  # the default provider that has exactly this path
    response_id: str = ""


_TURNS = {
    CHAT: r"/completions$",
    RESPONSES: r"/responses(/compact)?$",
    MESSAGES: r"/messages$|/anthropic/models/[^/]+:(stream)?rawpredict$",
    GEMINI: r":(stream)?generatecontent$",
}
_UNMETERED = re.compile(
    r"/model/.+/(converse|invoke)(-stream|-with-response-stream|-with-bidirectional-stream)?$"  # Bedrock
    r"|/(model-invocation-job|async-invoke|retrieveandgenerate(stream)?)$|/agentaliases/.+/text$"
    r"|/(batches|batch/jobs|batchpredictionjobs)$|^/batch(/|$)"
    r"|/(threads(/[^/]+)?|evals/[^/]+)/runs$|/submit_tool_outputs$|/sessions/[^/]+/events$"  # agents that a host runs
    r"|/realtime(/|$)|/interactions$|endpoints/[^/]+/invocations(-response-stream)?$"  # Databricks, SageMaker
    r"|:((stream|batch|bidi)?generate(?!content$)\w+|(batch|bidi)generatecontent|(stream|serverstreaming)?(raw)?predict)$"
    r"|/(complete|completion|infill|chat|generate|generate_stream)$"  # legacy Anthropic, llama.cpp, Ollama, Cohere, TGI
)
_COUNTS_OR_EMBEDS = re.compile(
    r"/(count[_-]tokens|input_tokens|embeddings)$|:(counttokens|embedcontent|batchembedcontents)$"
    r"|/count-tokens:rawpredict$|/models/[^/]*embedding[^/]*:predict$"
)
_READS = re.compile(r"/models(/.+)?$|/responses/[^/]+/input_items$|^/api/hello$")
_STORED_DATA = re.compile(
    r"/(files|uploads?|fine[_-]tuning|tunedmodels|vector_stores|containers|batches|organizations?)(/|$)"
)
_FETCH = re.compile(r"/responses/([^/]+)(/cancel)?$", re.IGNORECASE)
_PROVIDER_PATHS = {
    "gemini": r"^/(upload/|download/)?v1(alpha|beta)/|^/v1/(models|tunedmodels)/[^/]+:\w+$",
    "anthropic": r"^/v1/(messages|complete)(/|$)|^/api/hello$",
    "openai": r"^(/v1)?/(chat|completions|responses|conversations|embeddings|moderations|audio|images|batches"
    r"|fine_tuning|vector_stores|uploads|assistants|threads|realtime)(/|$)",
}


def plain_path(path: str) -> str:
    """The path as a lenient server would read it, so that no spelling of a turn passes uncounted."""
    segments = (segment.partition(";")[0].strip() for segment in re.split(r"[/\\]", unquote(path)))
    return "/" + "/".join(segment for segment in segments if segment not in ("", "."))


@lru_cache(maxsize=256)
def find_route(method: str, path: str) -> Route:
    cased = plain_path(path)
    plain = cased.lower()
    provider = next((name for name, pattern in _PROVIDER_PATHS.items() if re.search(pattern, plain)), None)
    writes = method not in ("GET", "HEAD", "OPTIONS", "DELETE")
    supports = _COUNTS_OR_EMBEDS.search(plain) if writes else method in ("GET", "HEAD") and _READS.search(plain)
    if supports and not _STORED_DATA.search(plain):
        return Route(Purpose.SUPPORT, None, provider)
    if writes and not re.search(r"/threads/[^/]+/messages$", plain):
        for api, pattern in _TURNS.items():
            if re.search(pattern, plain):
                return Route(Purpose.TURN, api, provider)
    if (fetch := _FETCH.search(cased)) and method == ("POST" if fetch[2] else "GET") and not _STORED_DATA.search(plain):
        return Route(Purpose.FETCH, RESPONSES, provider, fetch[1])
    return Route(Purpose.UNMETERED if writes and _UNMETERED.search(plain) else Purpose.OTHER, None, provider)
