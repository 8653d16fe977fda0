"""What admission is asked, and what it can answer."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct, field

from turnstop.digest import digest
from turnstop.limits.access.claims import Claim, Denied
from turnstop.limits.budgets.accounts import Place
from turnstop.limits.budgets.payer import NOBODY, Payer
from turnstop.limits.budgets.prompts import Gauge
from turnstop.limits.budgets.sizing import Price
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.identity.apply import RequestTrace
from turnstop.limits.identity.quotations import RecentReplies
from turnstop.limits.request import ClientHints, ExplicitIds, RequestSummary
from turnstop.limits.state.conversations import LoopState
from turnstop.limits.state.records import Stop
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import PromptParts
from turnstop.settings.schema import Settings

# What may be done to a turn: add notes, hold back a call that stops the run, and cut a reply that repeats itself.
Guard = Literal["notes", "calls", "repetition"]


class AdmissionRequest(Struct, frozen=True):
    turn: str  # an id that nothing else has
    proxy: str
    ids: ExplicitIds
    hints: ClientHints
    summary: RequestSummary
    model: str
    price: Price
    recent: RecentReplies = field(default_factory=RecentReplies)
    team: str = ""
    payer: Payer = NOBODY
    is_behind: Callable[[str], bool] = lambda queue: False  # an earlier request waits for this rate
    gauge: Gauge | None = None  # without it, no limit is a ceiling
    parts: PromptParts | None = None  # without them, no cache miss is seen
    conversation: str = ""  # that an earlier decision put this very request in
    claim: Claim | None = None
    arrived_at: float = 0
    may_pause: bool = True
    private: bool = False  # no other proxy has this one's settings

    def retry_key(self) -> str:
        """The same for a retry, even of a first request, which continues no reply."""
        summary, hints = self.summary, self.hints
        request = summary.first_prompt_hash, summary.last_request_hash, summary.context, str(summary.tail_start)
        return digest(self.team, self.ids.session, self.ids.run, hints.caller, hints.session, hints.sub_agent, *request)


class AddNote(Struct, frozen=True):
    after: int  # the position of a history item
    text: str


class ForbidTools(Struct, frozen=True):
    pass


class CapOutput(Struct, frozen=True):
    tokens: int


class MarkCache(Struct, frozen=True):
    previous_end: int | None  # the position of the last item of the conversation's previous request


Edit = AddNote | ForbidTools | CapOutput | MarkCache


class Deadline(Struct, frozen=True):
    seconds: float
    stop: Stop


class Admitted(Struct, frozen=True):
    turn: AdmittedTurn
    limits: Settings
    loops: LoopState
    guards: frozenset[Guard] = frozenset()
    edits: Sequence[Edit] = ()  # to be made in this order
    usages: Sequence[LimitUsage] = ()  # before this turn
    deadline: Deadline | None = None
    control_version: int = 0
    trace: RequestTrace | None = None
    unlinked: bool = False
    places: Sequence[Place] = ()  # of its shared accounts, so that settling need not find them again


class Refused(Struct, frozen=True):
    run: str
    session: str
    reason: str
    message: str
    budget: str = ""  # if that is the reason


class Wait(Struct, frozen=True):
    queue_key: str  # requests with the same key wait for the same reservations


class Paused(Struct, frozen=True):
    run: str
    session: str
    conversation: str
    until: float  # when to ask again at the latest
    control_version: int


class Throttled(Struct, frozen=True):
    """A rate is spent, or earlier requests wait for it."""

    run: str
    session: str
    conversation: str
    until: float  # when to ask again, once it is first in line
    queue: str
    stop: Stop
    period_ends: float
    control_version: int


class CountPrompt(Struct, frozen=True):
    """Ask the provider how many tokens the prompt has, and then ask for admission again."""


Decision = Admitted | Refused | Denied | Wait | Paused | Throttled | CountPrompt
