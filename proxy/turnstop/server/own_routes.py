"""The routes of the agents' listener that turnstop answers itself. Each shows a caller only its own."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from turnstop.apis.lenient_json import dumps
from turnstop.errors import StoreError
from turnstop.limits import budget_views
from turnstop.limits.request import ExplicitIds
from turnstop.limits.views import View
from turnstop.server.control.status import status
from turnstop.server.http.errors import ProxyError
from turnstop.server.incoming import Incoming


async def _status(incoming: Incoming) -> View:
    """Only a proxy that is one person's tells an agent what all have spent."""
    runtime, settings, ids = incoming.runtime, incoming.config.settings, incoming.caller.ids
    shared = settings.teams or incoming.key or runtime.doorkeeper.access.known.keyed_teams
    personal = settings.listen.is_loopback and not shared and "://" not in (settings.store or "")
    named = ids if ids.session or ids.run else ExplicitIds(incoming.hints().session)
    return await status(runtime, named, of_everyone=personal)


async def _budgets(incoming: Incoming) -> View:
    read = partial(budget_views.binding, team=incoming.caller.team, payer=incoming.payer())
    return await incoming.runtime.transactions.run(read, writes=False) | {"next": None}


OWN_ROUTES: dict[tuple[str, str], Callable[[Incoming], Awaitable[View]]] = {
    ("GET", "/turnstop/status"): _status,
    ("GET", "/turnstop/budgets"): _budgets,
}


async def answer(incoming: Incoming, route: Callable[[Incoming], Awaitable[View]]) -> web.Response:
    """For those whom a held key would serve."""
    await incoming.runtime.doorkeeper.confirm(incoming.claim(on_held_key=incoming.config.credentials.holds_any))
    try:
        return web.Response(body=dumps(await route(incoming)), content_type="application/json")
    except StoreError:
        raise ProxyError(503, "unavailable", "the store is out of reach") from None
