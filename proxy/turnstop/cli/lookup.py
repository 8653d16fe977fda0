"""Where a command goes, and which run or session a typed ID means."""

import contextlib
import functools
import os
from collections.abc import Iterator
from itertools import chain
from typing import Literal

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
_SHORTEST_END = 4

# Which is the `last` that a command means.
Last = Literal["newest", "live", "paused or stopped"]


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


def find(settings: Settings, kind: str, typed: str, api: Api | None = None, last: Last = "newest") -> tuple[Api, View]:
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
    if typed == "last":
        if not (newest := next(_last(api, kind, last), None)):
            raise Rejected(f"there is no {kind} yet" if last == "newest" else f"no {kind} is {last}")
        return api, api.call("GET", path, newest)
    if not (candidates := _few(_ids(api, kind, typed)) or _few(_ids_ending(api, kind, typed))):
        raise unknown
    if len(candidates) > 1:
        more = " and more" if len(candidates) > _CANDIDATES_SHOWN else ""
        shown = ", ".join(candidates[:_CANDIDATES_SHOWN])
        raise Failure(f"{typed} is ambiguous, as it fits the ids of several {kind}s: {shown}{more}")
    return api, api.call("GET", path, candidates[0])


def _few(names: Iterator[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        found += [name] * (name not in found)
        if len(found) > _CANDIDATES_SHOWN:
            break
    return found


def _last(api: Api, kind: str, last: Last) -> Iterator[str]:
    """The likeliest first, and never a helper call. A named run that has answered is live too, but less so."""

    def runs(**filters: str) -> Iterator[View]:
        return api.runs(_CANDIDATES_SHOWN if kind == "run" else 100, helper="false", **filters)

    if last == "newest":
        found = runs()
    elif last == "live":
        found = chain(runs(activity="working,quiet,failing,waiting,gone"), runs(state="open"))
    elif kind == "run":
        found = runs(state="paused,stopped")
    else:  # a session's stop does not show in the runs that had ended
        stopped = functools.cache(lambda session: api.call("GET", "/sessions/{id}", session)["state"] == "stopped")
        found = (run for run in runs() if run["blocked"] or (run["session"] and stopped(run["session"])))
    return filter(None, (run["id" if kind == "run" else "session"] for run in found))


def _ids_ending(api: Api, kind: str, end: str) -> Iterator[str]:
    """The ids that turnstop makes start with the time, so those of one moment differ only at the end."""
    if kind == "run" and len(end) >= _SHORTEST_END:
        yield from (run["id"] for run in api.runs(100, q=end) if run["id"].endswith(end) and not run["named"])


def _ids(api: Api, kind: str, prefix: str) -> Iterator[str]:
    """Newest first. Sessions are found through their runs."""
    if kind == "run":
        return (run["id"] for run in api.runs(_CANDIDATES_SHOWN + 1, prefix=prefix))
    return (run["session"] for run in api.runs(100, session_prefix=prefix) if run["session"])


def _say_so(local: Local, why: str) -> Local:
    warn(f"{why}; using the store {local.location}")
    return local
