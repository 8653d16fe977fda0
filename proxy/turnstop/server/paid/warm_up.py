"""A warm-up on a socket. It is a paid call if it asks for a cache write, or if its host is known to bill warm-ups."""

from turnstop.apis.lenient_json import obj
from turnstop.limits.paid import Cost
from turnstop.limits.settle import TurnRecord
from turnstop.limits.state.records import Charge, Tokens
from turnstop.model import Usage
from turnstop.server.paid import account
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn

_MARGIN = 2  # between the estimate of a prompt and the most that is expected


class WarmUp:
    def __init__(self, runtime: Runtime, turn: Turn) -> None:
        assert turn.document
        options, tokens = obj(turn.document.get("prompt_cache_options")), turn.prompt_estimate
        self._runtime, self._turn = runtime, turn
        self._writes = options.get("prewarm") is True
        self._billed = self._writes or turn.price_url in runtime.bills_warm_ups
        self._usage = Usage(tokens, 0, cache_write=tokens, cache_write_12h=tokens * (options.get("ttl") == "12h"))

    def _likely(self) -> int | None:
        turn = self._turn
        priced = turn.config.prices.charge([self._usage], "", turn.model, turn.price_url, self._runtime.clock())
        return priced.cost if priced else None

    async def reserve(self) -> None:
        likely = self._likely() if self._billed else 0
        cost = None if likely is None else Cost(likely, _MARGIN * likely)
        await account.reserve(self._runtime, self._turn, "warm_up", cost, self._turn.api, refusable=self._billed)

    async def settle(self, record: TurnRecord) -> None:
        """It is charged what it reports. Only one that is known to be billed is estimated."""
        charge = record.charge
        if charge and record.reply.estimated:
            charge = Charge(Tokens.of([self._usage]), self._likely(), estimated=True) if self._billed else None
        elif charge and not charge.tokens.total:
            charge = None
        elif charge and charge.cost and not self._writes:
            self._runtime.bills_warm_ups.add(self._turn.price_url)
        await account.settle(self._runtime, self._turn, "warm_up", record.reply.model or self._turn.model, charge)
