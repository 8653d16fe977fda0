"""Digests stand in for all text that has to be recognised later, so that none of it is stored."""

from hashlib import blake2b


def digest(*parts: str) -> str:
    return blake2b("\x1f".join(parts).encode(errors="surrogatepass"), digest_size=10).hexdigest()


def printable(text: str, most: int = 128) -> str:
    """A client's name for a model or a tool, made fit for a label, a log line, a message or a terminal."""
    text = text[:most]
    return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)
