"""The form of `webhook_secret`."""

import base64
import binascii
import contextlib


def signing_key(secret: str) -> bytes:
    """Read as the Standard Webhooks libraries read it, so that the same text gives a receiver the same key."""
    with contextlib.suppress(binascii.Error):
        if key := base64.b64decode(secret.removeprefix("whsec_") + "=="):
            return key
    raise ValueError("expected whsec_ and a key in base64, such as `openssl rand -base64 32` prints")
