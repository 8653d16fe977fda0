"""The stored records of what only one proxy knows first hand: which clients are connected to it."""

from turnstop.limits.state.records import Record


class Presence(Record):
    at: float
    waiting: set[str] = set()  # the runs whose paused requests it holds
    busy: list[str] = []  # the runs that it has lately served and that have not answered, the latest last


class Waiter(Record, array_like=True):
    """A paused first request. It continues no reply, so only this can lead its retry to its run."""

    conversation: str
    proxy: str
    since: float
    until: float
