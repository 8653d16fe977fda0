"""Prices a turn's cache miss."""

from turnstop.limits.cache import misses
from turnstop.limits.state.records import CacheMiss
from turnstop.model import Reply, Usage
from turnstop.prices.caching import least_cached
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn

_LEAVE_OUT_ZEROS = (".googleapis.com", ".amazonaws.com")  # they have a cache, though a reply may have no count of it


def miss_of(runtime: Runtime, turn: Turn, reply: Reply, now: float) -> CacheMiss | None:
    if not (turn.admitted and (expected := turn.admitted.turn.cache)):
        return None
    usage, at_work = reply.usage[0], runtime.caches.at_work
    if (usage.cache_read or usage.cache_write) and turn.host not in at_work:
        at_work[turn.host] = True
    if not (tokens := misses.unread(expected, reply)):
        return None
    if turn.admitted.turn.may_compact and misses.asked_for_a_summary(expected, reply):
        return None
    host_caches = turn.host in at_work or any(name in turn.upstream.provider.base for name in _LEAVE_OUT_ZEROS)
    if not (cause := misses.diagnose(expected, reply, host_caches=host_caches)) or tokens < least_cached(reply.model):
        return None

    def cost(priced_as: Usage) -> int:
        by_the_list = [priced_as._replace(reported_cost=None)]
        priced = turn.config.prices.charge(by_the_list, reply.model, turn.model, turn.price_url, now, limited=False)
        return priced.cost if priced else 0

    hit = misses.as_a_hit(usage, tokens)
    paid, due = cost(usage), cost(hit)
    reads_are_cheaper = due < min(paid, cost(hit._replace(cache_read=0)))
    return CacheMiss(*cause, tokens, paid - due) if reads_are_cheaper else None
