"""Remembers what hosts have shown of their prompt caches: that they have one, or that they reject a mark."""

from collections.abc import Callable

from cachetools import LRUCache, TTLCache

_REMEMBERED_SECONDS = 3600
_MAX_HOSTS = 256

Host = tuple[str, str]  # a provider and a model


class CacheSupport:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.at_work: LRUCache[Host, bool] = LRUCache(_MAX_HOSTS)
        self.rejects_marks: TTLCache[Host, bool] = TTLCache(_MAX_HOSTS, _REMEMBERED_SECONDS, clock)
