"""Remembers which hosts reject a request for a stream's usage, so that their turns are not all sent twice."""

from collections.abc import Callable

from cachetools import TTLCache

_REMEMBERED_SECONDS = 3600
_REJECTIONS_BELIEVED = 3  # in a row, where the error does not say that a field was rejected
_MAX_HOSTS = 256

Host = tuple[str, str]  # a provider and a model


class UsageOptionSupport:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._rejections: TTLCache[Host, int] = TTLCache(_MAX_HOSTS, _REMEMBERED_SECONDS, clock)

    def is_rejected_by(self, host: Host) -> bool:
        return self._rejections.get(host, 0) >= _REJECTIONS_BELIEVED

    def accepted(self, host: Host) -> None:
        self._rejections.pop(host, None)

    def rejected(self, host: Host, *, certain: bool) -> None:
        self._rejections[host] = _REJECTIONS_BELIEVED if certain else self._rejections.get(host, 0) + 1
