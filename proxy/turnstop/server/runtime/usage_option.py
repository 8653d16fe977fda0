"""Remembers which hosts reject a request for a stream's usage, so that their turns are not all sent twice."""

from collections.abc import Callable

_REMEMBERED_SECONDS = 3600
_REJECTIONS_BELIEVED = 3  # in a row, where the error does not say that a field was rejected
_MAX_HOSTS = 256

Host = tuple[str, str]  # a provider and a model


class UsageOptionSupport:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._rejections: dict[Host, tuple[int, float]] = {}  # how many in a row, and when the last came

    def is_rejected_by(self, host: Host) -> bool:
        count, at = self._rejections.get(host, (0, 0))
        return count >= _REJECTIONS_BELIEVED and self._clock() - at < _REMEMBERED_SECONDS

    def accepted(self, host: Host) -> None:
        self._rejections.pop(host, None)

    def rejected(self, host: Host, *, certain: bool) -> None:
        count, _ = self._rejections.pop(host, (0, 0))
        self._rejections[host] = _REJECTIONS_BELIEVED if certain else count + 1, self._clock()
        if len(self._rejections) > _MAX_HOSTS:
            del self._rejections[next(iter(self._rejections))]
