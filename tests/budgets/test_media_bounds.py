"""The upper bound of a prompt knows the media of Converse, Ollama and Interactions."""

import base64
import json
import zlib

import pytest

from turnstop.apis.estimate import IMAGE_TOKENS, PAGE_TOKENS, upper_bound

PHOTO = base64.b64encode(bytes(range(256)) * 4000).decode()
PDF = base64.b64encode(b"%PDF-1.4 /Type /Page /Type /Page").decode()


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        ({"image": {"format": "png", "source": {"bytes": PHOTO}}}, IMAGE_TOKENS),
        ({"image": {"format": "png", "source": {"s3Location": {"uri": "s3://bucket/a.png"}}}}, IMAGE_TOKENS),
        ({"document": {"format": "pdf", "name": "a", "source": {"bytes": PDF}}}, 2 * PAGE_TOKENS),
        ({"document": {"citations": {"enabled": True}, "source": {"bytes": PDF}}}, 2 * PAGE_TOKENS),
        ({"type": "image", "data": PHOTO}, IMAGE_TOKENS),
        ({"role": "user", "images": [PHOTO, PHOTO]}, 2 * IMAGE_TOKENS),
        ({"type": "image", "uri": "files/a"}, IMAGE_TOKENS),
        ({"uri": "files/a", "type": "image"}, IMAGE_TOKENS),
        ({"type": "tool_use", "input": {"uri": "file:///a", "images": ["a.png"]}}, 0),
    ],
    ids=["converse", "s3", "pdf", "cited-pdf", "no-mime-type", "ollama", "uri", "uri-first", "a-call-that-looks-alike"],
)
def test_media_get_their_allowance(part, tokens):
    assert 0 < upper_bound(json.dumps(part).encode()) - tokens < 200


@pytest.mark.parametrize(("padding", "pages"), [(1000, 10), (200_000, 600)])
def test_a_pdf_is_unpacked_only_in_proportion_to_its_size(padding, pages):
    pdf = (b"/ObjStm stream\n" + zlib.compress(b"/Type /Page" + b" " * padding)) * 10
    part = b'{"file_data":"data:application/pdf;base64,%b"}' % base64.b64encode(pdf)
    assert upper_bound(part) // PAGE_TOKENS == pages
