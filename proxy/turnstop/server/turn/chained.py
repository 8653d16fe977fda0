"""A refusal from another turnstop upstream, which `exec` must not take for a fault of the provider or the agent."""

import re

from turnstop.digest import printable
from turnstop.server.turn.transport import Head

UNNAMED = "upstream"  # the reason, where the refusal came with no headers
_REFUSAL = re.compile(rb'turnstop: [^"]{1,400}? is (?:stopped|refused)')


def refusal_in_head(head: Head) -> str | None:
    """Its reason. A rate's 429 is no refusal, since the client is to try again."""
    if head.headers.get("x-should-retry") == "false" and (reason := head.headers.get("x-turnstop-reason")):
        return printable(reason)
    return refusal_in_error(head.complaint)


def refusal_in_error(error: bytes) -> str | None:
    return UNNAMED if _REFUSAL.search(error) else None
