"""What this proxy knows of keys and tokens, and its questions to the store about requests that are no turns."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from cachetools import LRUCache

from turnstop.errors import StoreError
from turnstop.limits.access import keys
from turnstop.limits.access.claims import BAD_KEY, WITHDRAWN, Claim, Denied, KnownAccess
from turnstop.limits.state.access import Key
from turnstop.server.http.errors import ProxyError, uncounted
from turnstop.server.runtime.transactions import Transactions

_CACHED_KEYS = 100_000
_FRESH_SECONDS = 1.0  # for how long another replica's new token may go unnoticed by requests that are no turns


class Doorkeeper:
    def __init__(self, transactions: Transactions, clock: Callable[[], float]) -> None:
        self.access = KnownAccess()
        self._transactions, self._clock = transactions, clock
        self._keys: LRUCache[str, Key] = LRUCache(_CACHED_KEYS)  # a key never changes, but it may be revoked
        self._tokens: frozenset[str] = frozenset()  # all that this process has had
        self._unsaved: frozenset[str] = frozenset()
        self._asked_at = 0.0

    async def remember(self, digests: Iterable[str] = (), *, only_here: Iterable[str] = ()) -> None:
        """Know these tokens for ours from now on. If the store fails, the next call tries again."""
        digests = frozenset(digests)
        self._tokens = self._tokens.union(digests, only_here)
        self._unsaved |= digests
        if unsaved := self._unsaved:
            with contextlib.suppress(StoreError):
                await self._transactions.run(partial(keys.remember_tokens, digests=unsaved))
                self._unsaved -= unsaved
                await self._transactions.run(self.access.refresh, writes=False)

    async def key_of(self, digest: str) -> Key:
        """The store is asked only about a key that is new here. `confirm` or admission finds out if it still holds."""
        if not (key := self._keys.get(digest)):
            try:
                key = await self._transactions.run(partial(keys.find, digest=digest), writes=False)
            except StoreError as error:
                raise uncounted(error, "this key cannot be checked") from None
        if not key or key.has_expired(self._clock()):
            raise self.refusal(None, BAD_KEY)
        self._keys[digest] = key
        return key

    async def reread(self, digest: str) -> Key:
        """The key as the store has it now."""
        self._keys.pop(digest, None)
        return await self.key_of(digest)

    def refuse_withdrawn(self, digests: Sequence[str]) -> None:
        if not (self._tokens.isdisjoint(digests) and self.access.known.tokens.isdisjoint(digests)):
            raise self.refusal(None, WITHDRAWN)

    def judge(self, claim: Claim) -> None:
        """Raises ProxyError for what is known without the store."""
        if denied := claim.judge():
            raise self.refusal(claim, denied)

    async def confirm(self, claim: Claim | None, stored_ids: Sequence[str] = ()) -> None:
        """For a request that no admission checks. Raises ProxyError.

        One that is to get a held key is refused while the store fails, if its key or an owner would go unchecked.
        """
        if not claim:
            return
        owned = any(stored_ids) and claim.on_held_key and bool(self._transactions.settings.teams)
        needed, borrows = owned or bool(claim.key), claim.on_held_key and not claim.has_token
        stale = bool(claim.strangers) and time.monotonic() - self._asked_at > _FRESH_SECONDS
        names = claim.may_name_a_teams_run(self._transactions.settings)
        if not (needed or (self._transactions.healthy and (borrows or stale or names))):
            return
        self._asked_at = time.monotonic()
        try:
            denied = await self._transactions.run(partial(claim.check, stored_ids=stored_ids), writes=False)
        except StoreError as error:
            if needed and claim.on_held_key and self._transactions.settings.enforcing:
                raise uncounted(error, "this request cannot be checked") from None
            return
        if denied:
            raise self.refusal(claim, denied)

    def refusal(self, claim: Claim | None, denied: Denied) -> ProxyError:
        if claim and claim.key and denied is BAD_KEY:
            self._keys.pop(claim.key.digest, None)
        return ProxyError(denied.status, denied.code, denied.message)
