"""What the loop rules read of a reply as it passes: whether it repeats itself, and its text if that is an action."""

from collections import defaultdict

from turnstop.digest import digest
from turnstop.limits.state.conversations import LoopState, Steer
from turnstop.limits.state.records import REPETITION, Stop
from turnstop.limits.state.runs import Run
from turnstop.settings.schema import RunLimits

_STEP = 1000  # characters between two tests
_MAX_PERIOD = 1000


def has_period(text: str) -> bool:
    """Whether it is one piece of at most 1,000 characters, written twice or more.

    If so, its start first comes again after exactly one such piece (Fine and Wilf), so one place has to be tried.
    """
    longest = min(_MAX_PERIOD, len(text) // 2)
    period = text.find(text[:longest], 1, 2 * longest)
    return period > 0 and text.startswith(text[period:])


class _End:
    """The newest characters of one kind of output."""

    def __init__(self) -> None:
        self._tested = self._untested = ""

    def repeats(self, piece: str, length: int) -> bool:
        self._untested += piece
        if len(self._untested) < _STEP:
            return False
        text, whole_steps = self._untested, len(self._untested) // _STEP * _STEP
        self._untested = text[whole_steps:]
        for at in range(0, whole_steps, _STEP):
            self._tested = (self._tested + text[at : at + _STEP])[-length:]
            if len(self._tested) == length and has_period(self._tested):
                return True
        return False


class ReplyWatch:
    def __init__(self, repetition: int | None, keeps_text: bool) -> None:
        self.repeats = False
        self._repetition = repetition
        self._ends: defaultdict[str, _End] = defaultdict(_End)
        self._text: list[str] | None = [] if keeps_text else None

    def add(self, kind: str, piece: str) -> None:
        """Each kind of output, such as text or reasoning, is tested by itself."""
        if self._text is not None and kind == "text":
            self._text.append(piece)
        if self._repetition and not self.repeats:
            self.repeats = self._ends[kind].repeats(piece, self._repetition)

    def action(self) -> str:
        """The digest of the whole reply, if the agent acts in text."""
        return digest("".join(self._text).strip()) if self._text else ""


def watch_for(state: LoopState, limits: RunLimits) -> ReplyWatch | None:
    repetition = limits.max_reply_repetition
    return ReplyWatch(repetition, state.in_text) if repetition or state.in_text else None


def judge_repetition(run: Run, loops_owner: str, limits: RunLimits) -> Steer | Stop:
    """Count a reply that repeated itself. The first in a run, or since a resume, is only cut."""
    length = limits.max_reply_repetition or 0
    if run.repeated_under == loops_owner:
        return Stop(REPETITION, "run", length, length, loop="reply")
    run.repeated_under = loops_owner
    return Steer(REPETITION, length, loop="reply")
