"""The routes that issue, list and revoke keys."""

import secrets
from functools import partial
from typing import Annotated, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from turnstop.digest import printable
from turnstop.errors import SetupError
from turnstop.limits import audit
from turnstop.limits.access import keys
from turnstop.limits.state.access import Key, KeyRole
from turnstop.limits.state.audit import Action
from turnstop.limits.state.repository import FOR_EVER, Repository
from turnstop.limits.views import View
from turnstop.server.control.calls import Call, Given, NotFoundError, Paging, dated, page_cursor
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings import values
from turnstop.settings.budgets import MAX_LABELS, label_name, payer_value
from turnstop.settings.load import validate

_SECRET_BYTES = 24


def _text(given: object) -> str:
    """An empty one is most likely a variable that was not set, and would give a key that is bound by less."""
    if isinstance(given, bool) or not isinstance(given, str | int) or not (text := payer_value(given)):
        raise ValueError("expected text that is not empty")
    return text


def _lifetime(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds <= FOR_EVER:
        raise ValueError("expected a duration above 0 and up to 100 years, such as 90d")
    return seconds


_Text = Annotated[str, BeforeValidator(_text)]


class _Wanted(Given):
    team: _Text | None = None
    user: _Text | None = None
    labels: dict[Annotated[str, BeforeValidator(label_name)], _Text] | None = Field(None, max_length=MAX_LABELS)
    role: Annotated[KeyRole, BeforeValidator(values.choice(*get_args(KeyRole)))] | None = None
    expires: Annotated[float | None, BeforeValidator(values.or_off(values.duration)), AfterValidator(_lifetime)] = None


class _Query(Paging):
    cursor: Annotated[str, page_cursor("[1-9][0-9]{0,17}")] | None = None


def _view(repo: Repository, key: Key) -> View:
    named = {"id": key.id, "role": key.role, "team": key.team or None, "user": key.user or None, "labels": key.labels}
    times = {"created_at": key.created_at, "expires_at": key.expires_at, "expired": key.has_expired(repo.now)}
    return dated(named | times)


def _record(repo: Repository, call: Call, action: Action, key: Key) -> None:
    audit.record(repo, call.actor, action, "key", key.id, team=key.team, role=key.role, user=key.user or None)


async def issue_key(store: Transactions, call: Call) -> View:
    if call.query:
        raise SetupError("give the key's team, user, labels, role and expires in a JSON body, not in the URL")
    wanted = validate(_Wanted, call.json("team, user, labels, role and expires") if call.body.strip() else {})
    if wanted.team and wanted.team not in store.settings.teams:
        raise SetupError(f"team: there is no {printable(wanted.team)} under teams")
    secret = keys.PREFIX + secrets.token_hex(_SECRET_BYTES)
    digest = keys.digest_of(secret)

    def issue(repo: Repository) -> View:
        key = Key(
            id=keys.id_of(digest),
            digest=digest,
            number=0,
            created_at=round(repo.now, 3),
            role=wanted.role or "agent",
            team=wanted.team or "",
            user=wanted.user or "",
            labels=wanted.labels or {},
            expires_at=wanted.expires and round(repo.now + wanted.expires, 3),
        )
        _record(repo, call, "key_issued", key)
        return _view(repo, keys.issue(repo, key))

    return await store.run(issue) | {"key": secret}


async def list_keys(store: Transactions, call: Call) -> View:
    """A page may be empty and not the last."""
    query = call.parameters(_Query)

    def read(repo: Repository) -> View:
        found, before = keys.newest(repo, int(query.cursor) if query.cursor else None, query.limit)
        return {"keys": list(map(partial(_view, repo), found)), "next": str(before) if before else None}

    return await store.run(read, writes=False)


async def revoke_key(store: Transactions, call: Call) -> View:
    """The key itself is taken for its id, since that is all that one has of a key that has leaked."""
    name = keys.id_of(keys.digest_of(call.name)) if call.name.startswith(keys.PREFIX) else printable(call.name)

    def revoke(repo: Repository) -> View | None:
        if not (key := keys.revoke(repo, name)):
            return None
        _record(repo, call, "key_revoked", key)
        return _view(repo, key)

    if not (view := await store.run(revoke)):
        raise NotFoundError(f"there is no key {name}")
    return view
