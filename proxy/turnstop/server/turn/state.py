"""Everything that is known about one turn. Each field is written by the phase that its heading names."""

import time
from dataclasses import dataclass

from multidict import CIMultiDict

from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.apis.meter import Meter
from turnstop.limits.decisions import Admitted
from turnstop.limits.identity.request import ClientHints, RequestSummary
from turnstop.limits.identity.resolve import ExplicitIds
from turnstop.limits.loops.replies import ReplyWatch
from turnstop.limits.loops.rules import judge_calls
from turnstop.limits.state.records import Stop
from turnstop.server.config import Config
from turnstop.server.routing.providers import Provider
from turnstop.settings.schema import Settings


class Cut(Exception):
    """The turn's time is up, its run was stopped, or the proxy is exiting."""


class ReplyBroken(Exception):
    """The provider's reply broke off."""


class ReplyCorrupt(ReplyBroken):
    """The provider's reply cannot be read past some point. The message is for the client."""


class PastCap(Exception):
    """The reply ran past what `hard_limits` reserved for it."""


class Repeating(Exception):
    """The reply keeps repeating itself."""


class ClientLeft(Exception):
    """The client closed its connection."""


@dataclass(slots=True)
class UpstreamRequest:
    provider: Provider
    method: str
    path: str
    query: str
    headers: CIMultiDict[str]
    body: bytes | None = None
    sent: bool = False  # the provider may have the body


@dataclass(slots=True, eq=False)
class Turn:
    config: Config
    api: Api
    ids: ExplicitIds
    hints: ClientHints
    upstream: UpstreamRequest
    team: str = ""
    traceparent: str | None = None

    # read. The document and the summary are dropped by rewrite, so that the body is not kept while a reply streams.
    started_at: float = 0
    document: Document | None = None
    summary: RequestSummary | None = None
    client: str = ""
    model: str = ""
    prompt_estimate: int = 0
    warmed_up: int = 0  # the most tokens that a socket's warm-up has put ahead of this request's own prompt
    # admit. None if the store is out of reach in observe mode, which forwards all the same.
    admitted: Admitted | None = None
    waited: float = 0
    paused: float = 0  # the part of `waited` that was for a person
    # rewrite
    original_body: bytes | None = None  # without the usage option, if that was added
    cap_added: bool = False
    # forward
    forwarded_at: float = 0
    asked_for_usage: bool = False
    cap_sent: bool = False  # the provider took a cap, the request's own or turnstop's
    status: int | None = None
    # stream
    meter: Meter | None = None
    watch: ReplyWatch | None = None
    repeats: bool = False  # the reply passed `max_reply_repetition` while it streamed
    first_byte_at: float | None = None
    received: bool = False  # the whole reply has come
    # InFlightTurns
    control_version: int = 0
    cut_at: float | None = None
    cut_by: Stop | None = None  # None if the cause is the proxy's exit
    # the pipeline
    error: Exception | None = None

    @property
    def limits(self) -> Settings:
        return self.config.settings_of(self.team)

    @property
    def price_url(self) -> str:
        return self.api.priced_at or self.upstream.provider.base

    @property
    def hard(self) -> bool:
        return bool(self.admitted and self.admitted.turn.reservation and self.admitted.turn.reservation.hard)

    @property
    def hit_own_cap(self) -> bool:
        if isinstance(self.error, PastCap):
            return True
        if not (self.admitted and self.admitted.turn.retry_key and self.cap_sent and self.meter):
            return False
        # A reply also ends as capped at the client's cap of 0, or at the model's own maximum, far below an added cap.
        reader, floor = self.meter.reader, self.admitted.turn.output_reserved // 2 if self.cap_added else 0
        return reader.capped and (reader.output_so_far() > floor or not reader.usage())

    @property
    def run(self) -> str:
        return self.admitted.turn.run if self.admitted else ""

    @property
    def session(self) -> str:
        return self.admitted.turn.session if self.admitted else ""

    @property
    def provider_refused(self) -> bool:
        return self.status is not None and not 200 <= self.status < 300

    def start_forwarding(self) -> None:
        self.forwarded_at = time.monotonic()

    def note_first_byte(self) -> None:
        self.first_byte_at = self.first_byte_at or time.monotonic()

    def predict_stop(self) -> Stop | None:
        """The stop that the reply's calls will earn, going by what the conversation remembered at admission."""
        if not (self.admitted and self.admitted.limits.enforcing and self.meter):
            return None
        return judge_calls(self.admitted.loops, self.meter.reader.calls(), self.admitted.limits).stop
