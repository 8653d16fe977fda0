"""Everything that is known about one turn. Each field is written by the phase that its heading names."""

from dataclasses import dataclass, field
from typing import Any

from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import Object
from turnstop.apis.meter import Meter
from turnstop.apis.routes import stored_id_in
from turnstop.clients import PROGRAMS
from turnstop.limits.access.claims import Claim
from turnstop.limits.budgets.payer import NOBODY, Payer
from turnstop.limits.decisions import Admitted, Guard
from turnstop.limits.loops.replies import ReplyWatch
from turnstop.limits.loops.rules import judge_calls
from turnstop.limits.request import ClientHints, ExplicitIds, RequestSummary
from turnstop.limits.state.records import Stop
from turnstop.model import PromptParts
from turnstop.prices import price_url
from turnstop.server.config import Config
from turnstop.server.routing.payer import user_in
from turnstop.server.runtime.in_flight import Cutoff
from turnstop.server.turn.cap import OutputCap
from turnstop.server.upstream import UpstreamRequest
from turnstop.settings.schema import Settings


class Reloaded(Exception):
    """The settings have changed while a request waited, so it is to be routed and read again."""


@dataclass(slots=True, eq=False)
class Turn:
    config: Config
    api: Api
    ids: ExplicitIds
    hints: ClientHints
    upstream: UpstreamRequest
    team: str = ""
    traceparent: str | None = None
    payer: Payer = NOBODY  # read may add the user whom the body names
    claim: Claim | None = None  # None under `exec`, which takes no tokens

    # read. Rewrite drops the document, the summary and the parts, so that no body is kept while a reply streams.
    started_at: float = 0
    document: Document | None = None
    summary: RequestSummary | None = None
    parts: PromptParts | None = None
    client: str = ""
    model: str = ""
    tier: str = ""
    prompt_estimate: int = 0
    warmed_up: int = 0  # the most tokens that a socket's warm-up has put ahead of this request's own prompt
    # admit. None if the store is out of reach in observe mode, which forwards all the same.
    admitted: Admitted | None = None
    waited: float = 0
    paused: float = 0  # the part of `waited` that was for a person
    paused_conversation: str = ""  # in which it has waited for a person
    rerouted: bool = False
    cutoff: Cutoff = field(default_factory=Cutoff)
    # rewrite. Forward changes what the provider was told of a cap, and drops the body.
    cap: OutputCap | None = None
    most_output: int = 0  # that the provider could write
    awaits_reply: bool = False  # it is not streamed and its cost counts, so it is read even if the client leaves
    plain_body: bytes | None = None  # without the usage option, if that was added
    unmarked_body: bytes | None = None  # without the cache mark, if one was added
    # forward
    forwarded_at: float = 0
    asked_for_usage: bool = False
    status: int | None = None
    refused_upstream: str | None = None  # by another turnstop; an error in a stream is found by settle
    # stream
    meter: Meter | None = None
    watch: ReplyWatch | None = None
    first_byte_at: float | None = None
    output_at: float = 0  # when output last showed
    silence: float = 0  # the seconds before that in which none did
    client_left: bool = False  # and the reply is read on without it
    received: bool = False  # the whole reply has come
    # settle
    ended_at: float = 0

    def take_over(self, earlier: "Turn") -> None:
        """From the same request as it was routed before a reload."""
        self.document, earlier.document, earlier.summary, earlier.parts = earlier.document, None, None, None
        self.started_at, self.waited, self.paused = earlier.started_at, earlier.waited, earlier.paused
        self.rerouted = True
        if (self.team, self.ids) == (earlier.team, earlier.ids):
            self.paused_conversation = earlier.paused_conversation

    @property
    def stored_ids(self) -> tuple[str, ...]:
        """What it asks of the provider's storage."""
        prompt = self.summary and self.summary.prompt
        return (prompt.continues, prompt.conversation) if prompt else (stored_id_in(self.upstream.path),)

    def take_user(self, body: Document | Object) -> None:
        """The one whom the body names. A known agent program puts the id of a device or a session there."""
        if not (self.payer.user or self.client in PROGRAMS) and self.config.has_budget_per_user(self.team):
            self.payer = Payer(user_in(body), self.payer.labels)

    @property
    def limits(self) -> Settings:
        return self.config.settings_of(self.team)

    @property
    def sender(self) -> dict[str, Any]:
        """The fields by which each event says whose request this is."""
        return {"team": self.team or None, "user": self.payer.user or None, "labels": self.payer.labels}

    @property
    def price_url(self) -> str:
        provider = self.upstream.provider
        return price_url(self.api.priced_at, provider.name, provider.base, self.upstream.path, self.model, self.tier)

    @property
    def host(self) -> tuple[str, str]:
        return self.upstream.provider.name, self.model

    @property
    def route(self) -> tuple[str, str, str]:
        return self.upstream.provider.name, self.model, self.upstream.path.rpartition("/")[2]

    @property
    def has_dollar_limit(self) -> bool:
        return bool(self.admitted and any(usage.unit == "cost" for usage in self.admitted.usages))

    @property
    def hard(self) -> bool:
        return bool(self.admitted and self.admitted.turn.reservation and self.admitted.turn.reservation.hard)

    def guarded_by(self, guard: Guard) -> Admitted | None:
        """The admission, if it lets this guard act on the turn."""
        return self.admitted if self.admitted and guard in self.admitted.guards else None

    @property
    def run(self) -> str:
        return self.admitted.turn.run if self.admitted else ""

    @property
    def session(self) -> str:
        return self.admitted.turn.session if self.admitted else ""

    @property
    def provider_refused(self) -> bool:
        return self.status is not None and not 200 <= self.status < 300

    def predict_stop(self) -> Stop | None:
        """The stop that the reply's calls will earn, going by what the conversation remembered at admission."""
        if not ((guarded := self.guarded_by("calls")) and self.meter):
            return None
        return judge_calls(guarded.loops, self.meter.reader.calls(), guarded.limits).stop
