"""Where a command goes, and which run or session a typed ID means."""

import contextlib
import os
from collections.abc import Iterator

from turnstop.cli.api import Api, Rejected
from turnstop.cli.local import Local, store_exists
from turnstop.cli.options import is_direct
from turnstop.cli.output import Failure, warn
from turnstop.cli.remote import ConnectionRefused, Remote
from turnstop.errors import SetupError, StoreError
from turnstop.limits.views import View
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.settings.values import without_secrets

_CANDIDATES_SHOWN = 5


def connect(settings: Settings, *, or_default_store: bool = True) -> Api:
    """The proxy, or else the store."""
    if is_direct():
        if not store_exists(settings):
            raise Failure(f"--direct finds no store at {without_secrets(state.store_location(settings))}")
        return Local(settings)
    remote, in_exec = Remote(settings), os.environ.get("TURNSTOP_EXEC") == "1"
    has_store = store_exists(settings) and (or_default_store or bool(settings.store))
    if has_store and in_exec and "admin_listen" not in settings.model_fields_set:
        return _say_so(Local(settings), "the proxy of `exec` has no admin listener")
    try:
        remote.check()
    except ConnectionRefused as refused:
        if has_store:
            return _say_so(Local(settings), f"no proxy listens at {remote.address}")
        if store_exists(settings):
            raise Failure(f"{refused.message}. With no proxy, --all needs --store or --direct") from None
        raise
    if has_store and in_exec:
        try:
            remote.call("GET", "/runs", query={"limit": "1"})
        except (Failure, SetupError):  # `exec` has no admin listener, so that is some other proxy's
            return _say_so(Local(settings), f"the listener at {remote.address} is not this agent's proxy")
    return remote


def find(settings: Settings, kind: str, typed: str, api: Api | None = None) -> tuple[Api, View]:
    """A run or a session. An exact id wins, even one that only the store knows, as it may those of `exec`."""
    api = api or connect(settings)
    path = f"/{kind}s/{{id}}"
    try:
        return api, api.call("GET", path, typed)
    except Rejected as error:
        unknown = error
    if isinstance(api, Remote) and store_exists(settings):
        with contextlib.suppress(Failure, SetupError, StoreError):
            view = (local := Local(settings)).call("GET", path, typed)
            return _say_so(local, f"the proxy at {api.address} does not know this {kind}"), view
    candidates: list[str] = []
    for name in _ids(api, kind, "" if typed == "last" else typed):
        candidates += [name] * (name not in candidates)
        if typed == "last" or len(candidates) > _CANDIDATES_SHOWN:
            break
    if not candidates:
        raise Rejected(f"there is no {kind} yet") if typed == "last" else unknown
    if len(candidates) > 1:
        more = " and more" if len(candidates) > _CANDIDATES_SHOWN else ""
        shown = ", ".join(candidates[:_CANDIDATES_SHOWN])
        raise Failure(f"{typed} is ambiguous, as it starts the ids of several {kind}s: {shown}{more}")
    return api, api.call("GET", path, candidates[0])


def _ids(api: Api, kind: str, prefix: str) -> Iterator[str]:
    """Newest first. Sessions are found through their runs."""
    if kind == "run":
        return (run["id"] for run in api.runs(_CANDIDATES_SHOWN + 1, prefix=prefix))
    return (run["session"] for run in api.runs(100, session_prefix=prefix) if run["session"])


def _say_so(local: Local, why: str) -> Local:
    warn(f"{why}; using the store {local.location}")
    return local
