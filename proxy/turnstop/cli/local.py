"""The control API on the store itself, with no proxy between."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path

import click

from turnstop.cli.api import Api, Rejected
from turnstop.cli.output import Failure
from turnstop.digest import printable
from turnstop.errors import SetupError, StoreError
from turnstop.events import Event
from turnstop.limits.views import View
from turnstop.server.control.calls import Call, ConflictError, NotFoundError
from turnstop.server.control.routes import ROUTES
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.settings.values import without_secrets
from turnstop.stores.opening import IN_MEMORY, open_store


def store_exists(settings: Settings) -> bool:
    """To be asked first, since opening would create the file."""
    location = state.store_location(settings)
    return location not in IN_MEMORY and ("://" in location or Path(location).expanduser().exists())


class Local(Api):
    """It lasts until the command ends."""

    def __init__(self, settings: Settings) -> None:
        location, context = state.store_location(settings), click.get_current_context()
        self.location = without_secrets(location)
        self._events: list[Event] = []

        async def start() -> Transactions:
            return Transactions(open_store(location), settings, time.time, self._events.append)

        self._runner = context.with_resource(asyncio.Runner())
        self._store = self._runner.run(start())
        self._store.offline = True
        context.call_on_close(lambda: self._runner.run(self._close(settings)))

    async def _close(self, settings: Settings) -> None:
        """No proxy knows of this command's decisions, so it posts them itself."""
        await self._store.close()
        if self._events and any(each.webhook_url for each in (settings, *settings.teams.values())):
            from turnstop.telemetry.webhooks import Webhooks  # slow to import

            webhooks = Webhooks.as_set_in(lambda: settings)
            for event in self._events:
                webhooks(event)
            await webhooks.close()

    def call(self, method: str, path: str, name: str = "", query: Mapping[str, str] = {}, body: bytes = b"") -> View:
        try:
            return self._runner.run(ROUTES[method, path](self._store, Call(name, query, body)))
        except (SetupError, NotFoundError) as error:
            raise Rejected(printable(str(error), 2000)) from None
        except (StoreError, ConflictError) as error:
            raise Failure(str(error)) from None
