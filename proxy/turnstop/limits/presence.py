"""Who still waits and who is at work, on all replicas. Each proxy says so itself, and one that falls silent is dead."""

from collections.abc import Sequence
from typing import Literal

from turnstop.limits.state.presence import Presence, Waiter
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Paused

BEAT_SECONDS = 1.0  # a proxy with paused requests reports this often
_DEAD_AFTER = 4 * BEAT_SECONDS
_KEPT_SECONDS = 3600
_RETRY_SECONDS = 600
_MAX_WAITERS = 256


def report(repo: Repository, proxy: str, waiting: set[str], busy: list[str]) -> None:
    repo.save_presence(proxy, Presence(repo.now, waiting, busy), _KEPT_SECONDS)
    if (proxies := repo.proxies()).get(proxy, 0) < repo.now + _KEPT_SECONDS / 2:
        alive = {other: until for other, until in proxies.items() if until > repo.now}
        repo.save_proxies(alive | {proxy: repo.now + _KEPT_SECONDS}, _KEPT_SECONDS)


def busy_runs(repo: Repository) -> list[str]:
    return [run for each in repo.presences(list(repo.proxies())) for run in each.busy]


def has_client(repo: Repository, run: str, pause: Paused) -> bool:
    if repo.now < pause.since + BEAT_SECONDS:  # too soon for its proxy to have said
        return True
    return any(
        run in each.waiting and repo.now < each.at + _DEAD_AFTER for each in repo.presences(list(repo.proxies()))
    )


def orphan(repo: Repository, retry_key: str, arrived_at: float) -> Waiter | Literal["unsure"] | None:
    """A request like this one that a dead proxy held. One of a live proxy is another client's, with the same prompt."""
    found: Literal["unsure"] | None = None
    for waiter in _waiters(repo, retry_key):
        if waiter.proxy != repo.proxy:
            heard = max([waiter.since, *(each.at for each in repo.presences([waiter.proxy]))])
            if repo.now >= heard + _DEAD_AFTER:
                return waiter
            found = "unsure" if heard < arrived_at else found
    return found


def _waiters(repo: Repository, retry_key: str) -> list[Waiter]:
    return [waiter for waiter in repo.waiters(retry_key) if repo.now < waiter.until + _RETRY_SECONDS]


def set_waiter(repo: Repository, retry_key: str, conversation: str, until: float | None) -> None:
    """With no `until`, it waits no more."""
    earlier = _waiters(repo, retry_key)
    waiters: Sequence[Waiter] = [waiter for waiter in earlier if waiter.conversation != conversation]
    if until:
        waiters = [*waiters, Waiter(conversation, repo.proxy, repo.now, until)][-_MAX_WAITERS:]
    if waiters != earlier:
        last = max((waiter.until + _RETRY_SECONDS for waiter in waiters), default=repo.now)
        repo.save_waiters(retry_key, waiters, last - repo.now)
