"""Posts the events that a person should hear of, signed as Standard Webhooks does."""

import asyncio
import contextlib
import logging
import re
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from html import escape
from urllib.parse import quote

import aiohttp
import msgspec
from standardwebhooks import Webhook
from yarl import URL

from turnstop import __version__
from turnstop.digest import printable
from turnstop.events import BudgetEvent, DecisionEvent, Event, PauseEvent, StopEvent, UnlinkedEvent
from turnstop.network import proxy_for
from turnstop.settings.schema import Settings
from turnstop.settings.teams import settings_of

Target = tuple[str, str | None]  # a URL, and the secret to sign with
Announced = BudgetEvent | StopEvent | UnlinkedEvent | DecisionEvent

MOST_WAITING = 1000  # for each receiver, and as many pauses again
DELAYS = (0, 1, 2, 5, 15, 60, 300, 900)  # before each try
ANSWER_SECONDS = 10
GIVE_UP_SECONDS = 1800
CLOSE_SECONDS = 1.5
_TEXT_LENGTH = 2000
_LINK_OR_MENTION = re.compile(r"(?<=:)(?<! redis:)(?<! rediss:)(?=//)|(?<=@)")  # a command may name its store
_COMMAND = re.compile(r"(?= To (?:go on|allow more): turnstop )|$")
_LOGGER = logging.getLogger("turnstop")


@dataclass
class _Receiver:
    url: URL = field(repr=False)
    posting: asyncio.Lock = field(default_factory=asyncio.Lock)  # one request at a time
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)  # all but pauses line up here first, so pauses pass them
    waiting: Counter[bool] = field(default_factory=Counter)  # by whether they are pauses
    failing: bool = False


class Webhooks:
    """A sink. Each delivery is a task of its own, so one that keeps failing holds up no other."""

    def __init__(
        self, targets: Callable[[Event], Sequence[Target]], page_url: Callable[[], str | None] = lambda: None
    ) -> None:
        self._page_url = page_url
        self.on_failure: Callable[[], None] = lambda: None
        self._targets = targets
        self._receivers: dict[str, _Receiver] = {}
        self._deliveries: set[asyncio.Task[None]] = set()
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    def as_set_in(cls, settings: Callable[[], Settings]) -> "Webhooks":
        """The top-level webhook hears of every team."""

        def targets(event: Event) -> list[Target]:
            both = settings_of(settings(), event.team or ""), settings()
            return [(each.webhook_url, each.webhook_secret) for each in both if each.webhook_url]

        return cls(targets, lambda: settings().public_url)

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Announced) or not (targets := self._targets(event)):
            return
        message_id, body = f"msg_{secrets.token_hex(16)}", _body(event, self._page_url())
        urgent = isinstance(event, PauseEvent)
        for url, secret in dict(targets).items():  # a team may name the top level's URL
            receiver = self._receivers.setdefault(url, _Receiver(URL(url, encoded=True)))
            if receiver.waiting[urgent] >= MOST_WAITING:
                self._report(receiver, f"{MOST_WAITING} are waiting, so new ones are dropped")
                continue
            receiver.waiting[urgent] += 1
            delivery = asyncio.create_task(self._deliver(receiver, secret, message_id, body, urgent))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._deliveries.discard)

    async def _deliver(
        self, receiver: _Receiver, secret: str | None, message_id: str, body: bytes, urgent: bool
    ) -> None:
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS):
                for delay in DELAYS:
                    await asyncio.sleep(delay)
                    async with contextlib.nullcontext() if urgent else receiver.queue, receiver.posting:
                        fault = await self._post(receiver.url, secret, message_id, body)
                    if not fault:
                        receiver.failing = False
                        return
                    self._report(receiver, fault)
        except TimeoutError:
            self._report(receiver, "it waited too long")
        finally:
            receiver.waiting[urgent] -= 1

    async def _post(self, url: URL, secret: str | None, message_id: str, body: bytes) -> str | None:
        """Returns what went wrong. That is never an error's own text, which may hold the URL."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=ANSWER_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json", "User-Agent": f"turnstop/{__version__}"},
        )
        try:
            headers = _headers(secret, message_id, body)
            async with self._session.post(
                url, data=body, headers=headers, proxy=proxy_for(url), allow_redirects=False
            ) as reply:
                return None if 200 <= reply.status < 300 else f"the receiver answered {reply.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__

    def _report(self, receiver: _Receiver, fault: str) -> None:
        self.on_failure()
        if not receiver.failing:
            receiver.failing = True
            _LOGGER.warning("turnstop: a webhook failed (%s)", fault)

    async def close(self) -> None:
        if self._deliveries:
            _, late = await asyncio.wait(self._deliveries, timeout=CLOSE_SECONDS)
            if late:
                _LOGGER.warning("turnstop: exiting with webhooks that were never delivered: %d", len(late))
            for delivery in late:
                delivery.cancel()
            await asyncio.gather(*late, return_exceptions=True)
        if self._session:
            await self._session.close()


def _body(event: Announced, page_url: str | None) -> bytes:
    fields = {"time": datetime.now(UTC), **msgspec.to_builtins(event), "text": _text(event)}
    if page_url:  # it goes ahead of the command, which is copied to the end of the line
        link = fields["link"] = f"{page_url}/#/{_place(event)}"
        fields["text"] = f" {link}".join(_COMMAND.split(fields["text"], maxsplit=1))
    return msgspec.json.encode(fields)


def _place(event: Announced) -> str:
    """The part of the page that shows what is to be decided."""
    scope = "run" if isinstance(event, UnlinkedEvent) else event.scope
    if scope in ("budget", "window") or (
        isinstance(event, DecisionEvent) and (scope, event.action) == ("all", "grant")
    ):
        return "budgets"
    name = {"run": event.run, "session": event.session, "team": event.team}.get(scope)
    return f"{scope}s/{quote(name, safe='')}" if name else ""


def _text(event: Announced) -> str:
    """One line in which a name that a client chose can neither mention anyone nor become a link."""
    line = printable(event.message or f"turnstop: {type(event).__struct_config__.tag}", _TEXT_LENGTH)
    return _LINK_OR_MENTION.sub("\N{ZERO WIDTH SPACE}", escape(line, quote=False))


def _headers(secret: str | None, message_id: str, body: bytes) -> dict[str, str]:
    sent = datetime.now(UTC)  # of this try, since receivers refuse an old one
    headers = {"webhook-id": message_id, "webhook-timestamp": str(int(sent.timestamp()))}
    if secret:
        headers["webhook-signature"] = Webhook(secret).sign(message_id, sent, body)
    return headers
