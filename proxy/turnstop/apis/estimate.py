"""How many tokens a request's bytes stand for: a likely figure, and an upper bound."""

import base64
import contextlib
import re
import zlib
from itertools import islice

from turnstop.apis.lenient_json import parse, text

_SAMPLE_STEP = 8192
# Encoders may escape `/` and `+`, and break lines. Short lines are a listing, not base64.
_BASE64 = re.compile(rb"(?=[^ ]{0,99}[A-Z])(?=[^ ]{0,99}[0-9])(?=[A-Za-z0-9+/_\\-]{256})(?!.{0,200}?\\n.{0,48}?\\n)")

# docs/reference.md#the-upper-bound-of-a-prompt gives the grounds for these.
IMAGE_TOKENS = 50_000
PAGE_TOKENS = 10_000
TOOL_PROMPT_TOKENS = 1_000
BUILT_IN_TOOL_TOKENS = 2_000
_AUDIO_BYTES_PER_TOKEN = 16
_MAX_PAGES = 600
_MAX_OBJECT_STREAMS, _MAX_OBJECT_STREAM_BYTES = 256, 1 << 18
_MAX_EXPANSION = 64  # of all of a PDF's object streams, against the whole file

# A quote within text is escaped, so these match only the request's own fields.
_INLINE = re.compile(rb'"(?:(?:url|image_url|file_data)"\s*:\s*"data:([\w\\/.+-]{1,99});base64,|data"\s*:\s*")([^"]*+)')
_MEDIA_TYPE = re.compile(rb'"(?:media_type|mime_?[tT]ype|format)"\s*:\s*"([^"]{1,99})"')
_MEDIA_KIND = re.compile(rb'"type"\s*:\s*"(image|audio)"')  # Interactions may give no more than this

_LONG_MEDIA = b"audio|video|document"


def _link_to(kinds: bytes) -> bytes:
    """A pattern for what follows the opening quote, as Chat Completions and Interactions link to such media."""
    return (
        rb'(?:%b)_url"\s*:\s*(?:\{[^{}]{0,99}?"url"\s*:\s*)?"(?!data:)'
        rb'|type"\s*:\s*"(?:%b)"(?=[^{}]{0,99}"uri")|uri"\s*:(?=[^{}]{0,999}"type"\s*:\s*"(?:%b)")'
    ) % ((kinds,) * 3)


_LINKED = re.compile(
    rb'"(?:%b|file_?(?:url|[uU]ri|id)"\s*:\s*"|type"\s*:\s*"url"|s3Location"\s*:)' % _link_to(b"image|" + _LONG_MEDIA)
)
_LINK_TO_LONG_MEDIA = re.compile(rb'"(?:%b)' % _link_to(_LONG_MEDIA))
# A small object, such as `citations`, may stand before the source.
_CONVERSE_MEDIA = re.compile(
    rb'"(image|audio|document)"\s*:\s*\{(?:[^{}]|\{(?!\s*"bytes")[^{}]{0,99}+\}){0,999}+\{\s*"bytes"\s*:\s*"([^"]*+)'
)
_OLLAMA_IMAGES = re.compile(rb'"images"\s*:\s*\[((?:\s*"[\w\\/+=]{64,}+"\s*,?)++)')
# Each comes with a word that it holds, which is far cheaper to search for. A linked image is left out: it is small.
_HIDDEN_SIZE = (
    (b'"file', re.compile(rb'"file_?(?:url|[uU]ri|id)"\s*:\s*"')),
    (b'"cached', re.compile(rb'"cached_?[cC]ontent"\s*:\s*"')),
    (b'"s3Location"', re.compile(rb'"s3Location"\s*:')),
    (b'"document"', re.compile(rb'"type"\s*:\s*"(?:url|document)"[^{}]{0,99}"ur[il]"')),
    *((word, _LINK_TO_LONG_MEDIA) for word in (b'o_url"', b'"document_url"', b'"uri"')),
    (b'"pmpt_', re.compile(rb'"id"\s*:\s*"pmpt_')),
    (b"JVBER", re.compile(rb'(?:"\s*:\s*"|;base64,)JVBER')),
)
_PICTURE = re.compile(rb'"i(?:mages?"|mage_url"\s*:|nline_?[dD]ata")')
_LARGE_PICTURE_TOKENS = 5000  # about the most that Claude takes for one
_PDF_IN_BASE64 = b"JVBER"
_TOOLS = re.compile(rb'"(?:tools|functions)"\s*:')
_BUILT_IN_TOOL = re.compile(rb'"type"\s*:\s*"[a-z_]{1,40}_20\d{6}"')
_PAGE = re.compile(rb"/Type\s*/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm.{0,256}?stream\r?\n", re.DOTALL)


def estimate_tokens(body: bytes) -> int:
    """One token per four bytes. Base64 counts far less, as images and signatures cost few tokens."""
    starts = range(_SAMPLE_STEP // 2, len(body) - _SAMPLE_STEP // 2, _SAMPLE_STEP)
    base64_bytes = sum(_SAMPLE_STEP for start in starts if _BASE64.match(body, start))
    return (len(body) - base64_bytes + 3) // 4 + base64_bytes // 100


def hides_size(raw: bytes, *, whole: bool = True) -> bool:
    """Whether it has a PDF, or refers to a file, a recording, a cache or a prompt that is stored elsewhere.

    In a part that follows a counted history, a reference to an item stands for the last reply, and hides little.
    """
    refers = whole and b'"item_reference"' in raw
    return refers or any(word in raw and pattern.search(raw) for word, pattern in _HIDDEN_SIZE)


def picture_tokens(raw: bytes) -> int:
    """What its pictures may well hold. Neither a link nor a small file shows that."""
    return _LARGE_PICTURE_TOKENS * len(_PICTURE.findall(raw))


def upper_bound(raw: bytes) -> int:
    """The most tokens that a request, or some of its items, can hold. No token of text is shorter than a byte."""
    bound = len(raw) + IMAGE_TOKENS * len(_LINKED.findall(raw))
    if _TOOLS.search(raw):
        bound += TOOL_PROMPT_TOKENS + BUILT_IN_TOOL_TOKENS * len(_BUILT_IN_TOOL.findall(raw))
    for inline in _INLINE.finditer(raw):
        bound += _media_bound(inline[1] or _type_beside(raw, inline), inline[2]) - len(inline[2])
    for kind, data in _CONVERSE_MEDIA.findall(raw):
        bound += _media_bound(b"/pdf" if data.startswith(_PDF_IN_BASE64) else kind, data) - len(data)
    for images in _OLLAMA_IMAGES.findall(raw):
        bound += IMAGE_TOKENS * (images.count(b'"') // 2) - len(images)
    return bound


def _type_beside(raw: bytes, data: re.Match[bytes]) -> bytes:
    """The media type in the object that holds a `data` field."""
    before = raw[max(0, data.start() - 256) : data.start()].rpartition(b"{")[2]
    after = raw[data.end() : data.end() + 256].partition(b"}")[0]
    return found[1] if (found := _MEDIA_TYPE.search(before + after) or _MEDIA_KIND.search(before + after)) else b""


def _media_bound(media_type: bytes, data: bytes) -> int:
    if media_type.startswith(b"image"):
        return IMAGE_TOKENS
    if media_type.startswith(b"audio") or media_type in (b"wav", b"mp3"):
        return len(data) // _AUDIO_BYTES_PER_TOKEN + 32
    if media_type.endswith(b"/pdf"):
        return PAGE_TOKENS * (_pages(data) or _MAX_PAGES)
    return len(data)


def _pages(data: bytes) -> int:
    """The pages of a PDF in base64, or 0 if they cannot be counted. Newer PDFs compress the objects of their pages."""
    with contextlib.suppress(ValueError, zlib.error):
        pdf = base64.b64decode(text(parse(b'"%b"' % data)) + "==", altchars=b"-_")
        starts = [stream.end() for stream in islice(_OBJECT_STREAM.finditer(pdf), _MAX_OBJECT_STREAMS)]
        pages, room = len(_PAGE.findall(pdf)), _MAX_EXPANSION * len(pdf)
        for start in starts:
            packed = pdf[start : start + _MAX_OBJECT_STREAM_BYTES]
            objects = zlib.decompressobj().decompress(packed, _MAX_OBJECT_STREAM_BYTES)
            if (room := room - len(objects)) < 0:
                return 0
            pages += len(_PAGE.findall(objects))
        if len(starts) < _MAX_OBJECT_STREAMS:
            return pages
    return 0
