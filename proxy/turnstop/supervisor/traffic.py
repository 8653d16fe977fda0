"""What the proxy's events show about one invocation, beyond what its run records."""

import time
from dataclasses import dataclass, field

from turnstop.events import Event, PauseEvent, RefusalEvent, StoreErrorEvent, TurnEvent
from turnstop.model import Reply
from turnstop.supervisor.output import GAP

# Any other 4xx is caused by the request or the key, so a retry would get it again.
_TRANSIENT_STATUSES = (408, 429)


@dataclass
class Traffic:
    came: bool = False  # the agent asked for a turn, whether or not it got one
    runs: dict[str, None] = field(default_factory=dict)  # their ids, the one that was last active at the end
    final_answer: str = ""
    provider_fault: bool = False  # the last turn ended in a provider fault
    store_fault: bool = False  # the store went out of reach, and no turn has come through since
    refusal: str | None = None  # the reason, if the last request was refused
    refused_upstream: bool = False  # that refusal was another turnstop's
    _refused_at: float = 0

    def see(self, event: Event) -> None:
        if isinstance(event, PauseEvent | RefusalEvent | TurnEvent):
            self.came, self.store_fault = True, False
            if event.run:
                self.runs[event.run] = self.runs.pop(event.run, None)
        if isinstance(event, StoreErrorEvent):
            self.store_fault = True
        elif isinstance(event, RefusalEvent):
            self.refusal, self.refused_upstream, self._refused_at = event.reason, False, time.monotonic()
        elif isinstance(event, TurnEvent) and event.refused_upstream:
            self.refusal, self.refused_upstream, self._refused_at = event.refused_upstream, True, time.monotonic()
            self.provider_fault = False
        elif isinstance(event, TurnEvent):
            self.provider_fault = _is_fault(event)
            # A turn that was already in flight does not show that the refusal has been lifted.
            if time.monotonic() - event.seconds > self._refused_at:
                self.refusal, self.refused_upstream = None, False

    def keep_final_answer(self, reply: Reply) -> None:
        """A reply keeps only the start and the end of a long text."""
        text = reply.text if reply.text.endswith(reply.text_end) else reply.text + GAP + reply.text_end
        self.final_answer = text.strip() or self.final_answer


def _is_fault(turn: TurnEvent) -> bool:
    if turn.outcome == "provider_error":
        return turn.status is None or turn.status >= 500 or turn.status in _TRANSIENT_STATUSES
    return turn.outcome in ("unreachable", "incomplete")
