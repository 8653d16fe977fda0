"""How many tokens a request's bytes stand for."""

import re

_SAMPLE_STEP = 8192
_BASE64 = re.compile(rb"(?=[^ ]{0,99}[A-Z])(?=[^ ]{0,99}[0-9])[A-Za-z0-9+/_-]{256}")


def estimate_tokens(body: bytes) -> int:
    """One token per four bytes. Base64 counts far less, as images and signatures cost few tokens."""
    starts = range(_SAMPLE_STEP // 2, len(body) - _SAMPLE_STEP // 2, _SAMPLE_STEP)
    base64_bytes = sum(_SAMPLE_STEP for start in starts if _BASE64.match(body, start))
    return (len(body) - base64_bytes + 3) // 4 + base64_bytes // 100
