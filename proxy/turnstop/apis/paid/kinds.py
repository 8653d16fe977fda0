"""The kinds of paid call, by the ends of their paths."""

import re
from typing import Literal

from turnstop.apis.lenient_json import obj, parse
from turnstop.model import BEDROCK_HOST, FREE_HOST

CallKind = Literal["embedding", "rerank", "image", "speech", "transcription", "video", "warm_up"]


def _invoke(models: str) -> str:
    return rf"/model/(?:.*/)?(?:[a-z-]+\.)+(?:{models})[^/]*/invoke$"


_PATHS: dict[CallKind, str] = {
    "embedding": r"/(embed|(multimodal|contextualized)?embeddings)$|:(embedcontent|(async)?batchembedcontents?)$"
    r"|/models/[^/]*embedding[^/]*:predict$|" + _invoke("[a-z0-9-]*embed"),
    "rerank": r"/(rerank|reranking)$|" + _invoke("[a-z0-9-]*rerank"),
    "image": r"/images/(generations|edits|variations)$|/models/(image|virtual-try-on)[^/]*:predict$|"
    + _invoke("titan-image|nova-canvas|stable-|sd3"),
    "speech": r"/audio/speech$",
    "transcription": r"/audio/(transcriptions|translations)$",
    "video": r"/videos(/(generations|edits|extensions|[^/]+/remix))?$|:predictlongrunning$",
    "warm_up": r"/cachedcontents$",
}
_HOMES = (re.compile(r"/model/.+/invoke/*$"), BEDROCK_HOST), (re.compile(r"^/api/embed(dings)?/*$"), FREE_HOST)
_ANY_MODEL = re.compile(r"/model/arn:(?!.*:(?:foundation-model|inference-profile)/).*/invoke$")
# Fields that no body of a text model has.
_FIELDS: dict[CallKind, tuple[str, ...]] = {
    "embedding": ("texts", "input_type", "inputText", "inputImage", "singleEmbeddingParams"),
    "rerank": ("documents",),
    "image": ("taskType", "text_prompts"),
}
_OF_A_TURN = ("messages", "prompt", "message", "textGenerationConfig")


def kind_at(path: str) -> CallKind | None:
    """For a path in lower case."""
    return next((kind for kind, pattern in _PATHS.items() if re.search(pattern, path)), None)


def home_of(path: str) -> str:
    """The host whose prices hold for this route wherever it is served, if there is one."""
    return next((host for pattern, host in _HOMES if pattern.search(path)), "")


def may_be_any(path: str) -> bool:
    """Whether it invokes an ARN that names no model, so that only the body tells a paid call from a turn."""
    return bool(_ANY_MODEL.search(path))


def kind_of(body: bytes) -> CallKind | None:
    fields = {} if b'"anthropic_version"' in body else obj(parse(body))
    if any(name in fields for name in _OF_A_TURN):
        return None
    return next((kind for kind, names in _FIELDS.items() if any(name in fields for name in names)), None)
