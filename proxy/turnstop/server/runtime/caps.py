"""Remembers what a host's rejection of an added output cap showed, so that its turns are not all sent twice."""

import re
from collections.abc import Callable

from cachetools import TTLCache

_REMEMBERED_SECONDS = 3600
_MAX_HOSTS = 256
_NUMBER = re.compile(rb"(?<![\w.-])\d{1,3}(?:,?\d{3}){1,2}(?![\w-])")
_LEAST_MAXIMUM = 1024
_ABOUT_THE_CONTEXT = re.compile(rb"context", re.IGNORECASE)

Route = tuple[str, str, str]  # a provider, a model and the end of a path


class CapSupport:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._maxima: TTLCache[Route, int] = TTLCache(_MAX_HOSTS, _REMEMBERED_SECONDS, clock)

    def most_output(self, route: Route) -> int | None:
        """0 if the host takes no cap, and None if it has rejected none."""
        return self._maxima.get(route)

    def rejected(self, route: Route, cap: int, complaint: bytes) -> None:
        """The request went through without its cap.

        Of the sizes that the complaint names, only the largest cannot be the prompt's. Above the cap it is no news:
        the room that a prompt leaves differs from turn to turn.
        """
        named = {int(number.replace(b",", b"")) for number in _NUMBER.findall(complaint)} - {cap}
        most = max((number for number in named if number >= _LEAST_MAXIMUM), default=0)
        if most < cap and (most or not _ABOUT_THE_CONTEXT.search(complaint)):
            self._maxima[route] = most
