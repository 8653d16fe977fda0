"""Text that must be recognised later is stored as a digest, never as text."""

from hashlib import blake2b


def digest(*parts: str) -> str:
    return blake2b("\x1f".join(parts).encode(errors="surrogatepass"), digest_size=10).hexdigest()


def keyed(secret: str, stored: str) -> str:
    """The form in which a digest leaves the store. Without the secret, no guess at its text can be tested."""
    return blake2b(stored.encode(), key=secret.encode(), digest_size=4).hexdigest()


def printable(text: str, limit: int = 128) -> str:
    """Shorten a client's text and replace what is not printable, for use in a label, log line or message."""
    text = text[:limit]
    return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)
