"""What the proxy knows of one invocation that its run does not tell."""

from dataclasses import dataclass

from turnstop.events import Event, RefusalEvent, TurnEvent

# Another 4xx is the request's fault or the key's, and would only come again.
_PASSING_STATUSES = (408, 429)


@dataclass
class Traffic:
    came: bool = False  # the agent asked for a turn, whether or not it got one
    provider_fault: bool = False  # the provider's last word was a fault
    store_fault: bool = False  # the store was out of reach at the end, so turns were being turned away
    refusal: str | None = None  # the reason, if the last request was refused

    def see(self, event: Event) -> None:
        if isinstance(event, RefusalEvent):
            self.came, self.refusal = True, event.reason
        elif isinstance(event, TurnEvent):
            self.came, self.refusal = True, None
            self.provider_fault = _is_fault(event)


def _is_fault(turn: TurnEvent) -> bool:
    if turn.outcome == "provider_error":
        return turn.status is None or turn.status >= 500 or turn.status in _PASSING_STATUSES
    return turn.outcome in ("unreachable", "incomplete")
