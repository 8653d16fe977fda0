"""What a paid call will use, as far as its request shows. Few replies come before the money is spent."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from turnstop.apis import bedrock, model_path
from turnstop.apis.estimate import estimate_tokens, hides_size
from turnstop.apis.lenient_json import Object, obj, objects, text
from turnstop.apis.paid.kinds import CallKind
from turnstop.model import Usage, Work

_MARGIN = 2  # between a likely count of tokens and the most that is expected
_LARGEST_CACHE = Work(Usage(1_000_000, 0))  # a full context window
_NO_INPUT = ("model", "user", "encoding_format", "input_type", "taskType", "task_type", "role", "type")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)", re.IGNORECASE)
_GOOGLES_PREFIX = re.compile(r"^(?:(?:projects|publishers)/.*/)?models/")
_DEFAULT_MODELS = {"/images/": "dall-e-2", "/videos": "sora-2"}  # OpenAI's

# Output tokens of one picture by its quality, likely and at most. The likely ones are gpt-image-1's at 1024 by 1024.
_PICTURE = {"low": (272, 500), "medium": (1056, 2000), "high": (4160, 8000), "xhigh": (8000, 16_000)}
_PICTURE |= {"max": (16_000, 32_000), "auto": (1056, 8000)}
_USUAL_PIXELS = 1536 * 1024
_GIVEN_PICTURE = (400, 6500)  # input tokens; the most is at high fidelity
_SIZE = re.compile(r"(\d{1,5})x(\d{1,5})")

_SPOKEN_TOKENS_PER_CHARACTER = 1.4  # OpenAI gives about 1,250 tokens for a minute
_HEARD_TOKENS, _WRITTEN_TOKENS = 10, 4  # for each second of audio
_LARGEST_AUDIO = 25 << 20  # that OpenAI takes
_USUAL_BYTE_RATE, _LOWEST_BYTE_RATE = 16_000, 2000  # of compressed speech: 128 and 16 kbit/s


class Given(NamedTuple):
    """A request's JSON object, or its form."""

    fields: Object
    files: int = 0
    size: int = 0  # of a form
    file_start: bytes = b""
    open_ended: bool = False  # more is to come, and no header says how much
    json: bytes = b""


class Forecast(NamedTuple):
    likely: Work
    most: Work


def model_in(path: str, fields: Object) -> str:
    in_path = bedrock.model_in(path) or model_path.model_in(path)
    reranker = obj(obj(fields.get("rerankingConfiguration")).get("bedrockRerankingConfiguration"))
    named = (
        in_path or text(fields.get("model")).strip() or text(obj(reranker.get("modelConfiguration")).get("modelArn"))
    )
    if not named and (deployment := _DEPLOYMENT.search(path)):
        return unquote(deployment[1])
    return _GOOGLES_PREFIX.sub("", named)


def default_model(path: str) -> str:
    return next((model for part, model in _DEFAULT_MODELS.items() if part in path), "")


def forecast(kind: CallKind, given: Given) -> Forecast:
    return _FORECASTS[kind](given)


def _tokens_in(value: object) -> int:
    """Of every text in it. A number in a list is a token, as in an input that is already split."""
    tokens, unread = 0, [value]
    while unread:
        match each := unread.pop():
            case str():
                tokens += estimate_tokens(each.encode(errors="replace"))
            case dict():
                unread += [part for key, part in each.items() if key not in _NO_INPUT and not isinstance(part, int)]
            case list():
                unread += each
            case int():
                tokens += 1
    return tokens


def _amount(value: object, otherwise: float = 1) -> float:
    """A positive number, also as a form writes it."""
    try:
        found = float(value) if isinstance(value, str | int | float) else 0
    except (ValueError, OverflowError):
        return otherwise
    return found if 0 < found < math.inf else otherwise


def _outputs(fields: Object) -> int:
    """How many pictures or videos it asks for."""
    each = fields.get("n") or fields.get("samples") or obj(fields.get("parameters")).get("sampleCount")
    each = each or obj(fields.get("imageGenerationConfig")).get("numberOfImages")
    return math.ceil(min(_amount(each), 10_000)) * max(1, len(objects(fields.get("instances"))))


def _of_tokens(tokens: int) -> Forecast:
    return Forecast(Work(Usage(tokens, 0)), Work(Usage(_MARGIN * tokens, 0)))


def _text(given: Given) -> Forecast:
    """A batch that only names a file shows no work, and so has no price."""
    stored = obj(given.fields.get("batch"))
    inputs = obj(stored.get("inputConfig") or stored.get("input_config"))
    return _of_tokens(0 if inputs and "requests" not in inputs else max(1, _tokens_in(given.fields)))


def _cache(given: Given) -> Forecast:
    return _text(given)._replace(most=_LARGEST_CACHE) if hides_size(given.json) else _text(given)


def _rerank(given: Given) -> Forecast:
    """The query is read again with each document."""
    documents = given.fields.get("documents")
    repeats = len(documents) - 1 if documents and isinstance(documents, list) else 0
    return _of_tokens(max(1, _tokens_in(given.fields) + repeats * _tokens_in(given.fields.get("query"))))


def _image(given: Given) -> Forecast:
    fields, count = given.fields, _outputs(given.fields)
    size = _SIZE.fullmatch(text(fields.get("size")))
    scale = count * max(1, int(size[1]) * int(size[2]) / _USUAL_PIXELS if size else 1)
    words, pictures = _tokens_in(fields.get("prompt")), given.files + len(objects(fields.get("images")))

    def work(made: int, read: int) -> Work:
        output = math.ceil(made * scale)
        return Work(Usage(words + pictures * read, output, input_image=pictures * read, output_image=output), count)

    return Forecast(*map(work, _PICTURE.get(text(fields.get("quality")), _PICTURE["auto"]), _GIVEN_PICTURE))


def _speech(given: Given) -> Forecast:
    words = text(given.fields.get("input"))
    prompt = _tokens_in([words, given.fields.get("instructions")])
    spoken = len(words) * _SPOKEN_TOKENS_PER_CHARACTER / max(0.25, _amount(given.fields.get("speed")))

    def work(output: int) -> Work:
        return Work(Usage(prompt, output, output_audio=output), characters=max(1, len(words)))

    return Forecast(work(math.ceil(spoken)), work(math.ceil(_MARGIN * spoken)))


def heard(seconds: float) -> Work:
    tokens = math.ceil(seconds * _HEARD_TOKENS)
    return Work(Usage(tokens, math.ceil(seconds * _WRITTEN_TOKENS), input_audio=tokens), seconds=seconds)


def _transcription(given: Given) -> Forecast:
    """Only a WAV file says at its start how many bytes a second takes."""
    start = given.file_start
    is_wav = start.startswith(b"RIFF") and start[8:16] == b"WAVEfmt "
    stated = int.from_bytes(start[28:32], "little") if is_wav else 0
    most = max(given.size, _LARGEST_AUDIO * given.open_ended) / (stated or _LOWEST_BYTE_RATE)
    return Forecast(heard(max(1, given.size / (stated or _USUAL_BYTE_RATE))), heard(max(1, most)))


def _video(given: Given) -> Forecast:
    """No list has a price for its seconds, so only a fee for each can apply."""
    work = Work(Usage(0, 0), _outputs(given.fields))
    return Forecast(work, work)


_FORECASTS: dict[CallKind, Callable[[Given], Forecast]] = {
    "embedding": _text,
    "rerank": _rerank,
    "image": _image,
    "speech": _speech,
    "transcription": _transcription,
    "video": _video,
    "warm_up": _cache,
}
