"""The runs that this proxy has lately served and that have not ended."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

from turnstop.events import Event, RunEndEvent
from turnstop.limits.budgets.budget import LIMITS
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.scopes import IDLE_SECONDS

MAX_RUNS = 5000
NEAREST_SHOWN = 20

Amounts = tuple[tuple[str, float, float], ...]  # each limit with what is used and what is allowed


class LiveRuns:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._runs: OrderedDict[str, tuple[float, Amounts]] = OrderedDict()
        self.busy: dict[str, None] = {}  # those among them that have not answered, the latest last

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._runs)

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunEndEvent) and event.run:
            self._runs.pop(event.run, None)
            self.busy.pop(event.run, None)

    def update(self, run: str, live: bool, usages: Sequence[LimitUsage], answered: bool = False) -> None:
        self._runs.pop(run, None)
        self.busy.pop(run, None)
        if live and not answered:
            self.busy[run] = None
        if live:
            amounts = tuple([(usage.key, usage.used, usage.allowed) for usage in usages if not usage.shared])
            self._runs[run] = (self._clock(), amounts)
        if len(self._runs) > MAX_RUNS:
            self.busy.pop(self._runs.popitem(last=False)[0], None)

    def idle(self) -> list[str]:
        found, since = [], self._clock() - IDLE_SECONDS
        for run, (seen, _) in self._runs.items():
            if seen > since:
                break
            found.append(run)
        return found

    def nearest(self) -> list[tuple[str, dict[str, float]]]:
        """Those closest to a limit, with the share used of each."""
        now = self._clock()

        def ratios(seen: float, amounts: Amounts) -> dict[str, float]:
            grown = ((key, used + (now - seen if LIMITS[key][1] == "time" else 0), most) for key, used, most in amounts)
            # A run that sits past its deadline is over in all but name, and must not crowd out the working ones.
            shares = {key: used / most if most else 1.0 for key, used, most in grown}
            late = any(share > 1 and LIMITS[key][1] == "time" for key, share in shares.items())
            return {} if late else shares

        shares = ((run, ratios(*entry)) for run, entry in self._runs.items())
        return heapq.nlargest(NEAREST_SHOWN, shares, key=lambda entry: max(entry[1].values(), default=-1))
