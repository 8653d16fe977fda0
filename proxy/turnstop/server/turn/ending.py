"""How a turn ended. It is worked out once, and both the charge and the client's last bytes follow from it.

A phase ends a turn early by raising one of these.
"""

from turnstop.limits.state.records import Stop
from turnstop.server.http.errors import ProxyError


class Ending(Exception):
    pass


class Complete(Ending):
    """The provider has sent all that it meant to."""


class Rejected(Ending):
    """The provider answered with an error's status."""


class Failed(Ending):
    """turnstop answers with an error of its own."""

    def __init__(self, error: ProxyError) -> None:
        self.error = error.with_traceback(None)


class Cut(Ending):
    """The turn's time is up, or its run was stopped. With no stop, the proxy is exiting."""

    def __init__(self, stop: Stop | None) -> None:
        self.stop = stop


class Capped(Ending):
    """The reply met the cap that turnstop gave it, or ran past what was reserved for it."""


class Repeated(Ending):
    """The reply kept repeating itself."""


class Broken(Ending):
    """The provider's reply broke off."""

    def __init__(self, cause: str = "the provider's reply broke off") -> None:
        self.error = ProxyError(502, "provider_unreachable", cause)


class Unusable(Broken):
    """The provider's reply is not passed on beyond some point, and the client is told why."""


class ClientLeft(Ending):
    """The client closed its connection."""
