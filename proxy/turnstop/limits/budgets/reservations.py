"""Reserve a turn in an account, release it, and charge it.

Past a few turns in flight, an account keeps one total for each group of turns. So its record stays small, and a turn
costs the same however many others are in flight.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from turnstop.limits.state.records import Charge, Counters, Reservation
from turnstop.limits.state.repository import DAY, Repository

LEASE_SECONDS = 10.0
_MAX_SINGLES = 8
_EXTRA = "+"  # follows a turn's id in the key of what it has reserved since its admission


def group_of(turn: str, proxy: str, hard: bool) -> str:
    """A group is one proxy's turns of about one minute, since a turn's id starts with the time."""
    return f"{proxy}/{turn[:7]}{'!' * hard}"


def reserve(counters: Counters, turn: str, wanted: Reservation, model: str = "") -> None:
    key = turn if len(counters.reservations) < _MAX_SINGLES else group_of(turn, wanted.proxy, wanted.hard)
    group = counters.reservations.get(key)
    if group and not group.expired:
        _add(group, wanted, 1)
        group.at = wanted.at
    else:
        counters.reservations[turn if group else key] = replace(wanted, model=model)


def set_extra(counters: Counters, turn: str, extra: Reservation | None) -> None:
    counters.reservations.pop(turn + _EXTRA, None)
    if extra:
        counters.reservations[turn + _EXTRA] = replace(extra, hard=False)


def key_of(counters: Counters, turn: str, reserved: Reservation) -> str:
    return turn if turn in counters.reservations else group_of(turn, reserved.proxy, reserved.hard)


def release(counters: Counters, turn: str, reserved: Reservation, charge: Charge | None) -> None:
    """End a reservation, and count its turn unless the provider never took it on."""
    counters.reservations.pop(turn + _EXTRA, None)
    key = key_of(counters, turn, reserved)
    if stored := counters.reservations.get(key):
        _add(stored, reserved, -1)
        if stored.turns <= 0 and stored.tokens <= 0 and stored.cost <= 0:
            del counters.reservations[key]
        if stored.expired:
            _count_lost(counters, reserved, -1)
    if charge:
        counters.turns += 1
        spend(counters, charge)


def _add(total: Reservation, part: Reservation, sign: int) -> None:
    total.turns = max(0, total.turns + sign * part.turns)
    total.tokens += sign * part.tokens
    total.cost += sign * part.cost
    total.prompt += sign * part.prompt
    total.prompt_cost += sign * part.prompt_cost


def spend(counters: Counters, charge: Charge, sign: int = 1) -> None:
    counters.estimated_turns += sign * charge.estimated
    counters.tokens += sign * charge.tokens.total
    counters.cost += sign * (charge.cost or 0)


def expire(repo: Repository, counters: Counters) -> None:
    """Count the turns of a proxy that died, since the provider has most likely taken them on."""
    for key, reservation in list(counters.reservations.items()):
        age = repo.now - reservation.at
        if reservation.expired and age > DAY:
            del counters.reservations[key]
        elif (
            not reservation.expired
            and age > LEASE_SECONDS
            and key.removesuffix(_EXTRA) not in repo.lease(reservation.proxy)
        ):
            reservation.expired = True
            _count_lost(counters, reservation, 1)


def _count_lost(counters: Counters, lost: Reservation, sign: int) -> None:
    counters.turns += sign * lost.turns
    counters.estimated_turns += sign * lost.turns
    counters.tokens += sign * lost.lost[0]
    counters.cost += sign * lost.lost[1]


def renew_lease(repo: Repository, proxy: str, turns: Iterable[str]) -> None:
    keys = {key for turn in turns for key in (turn, group_of(turn, proxy, False), group_of(turn, proxy, True))}
    repo.save_lease(proxy, {proxy, *keys}, LEASE_SECONDS)


def at_least_average(run: Counters, tokens: int, cost: int) -> tuple[int, int]:
    """Raise an estimate to the run's average turn. An estimate misses what a request only refers to, such as a file."""
    turns = max(1, run.turns)
    return max(tokens, run.tokens // turns), max(cost, run.cost // turns)
