"""What `turnstop exec` does next, given the attempts so far.

An attempt is a round unless the agent died or never started. Rounds spend `repairs` and deaths spend `retries`;
neither spends the other, and each agent, fallbacks included, has its own count of both. All share one deadline.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["first", "repair", "transient"]
# `stopped` means a limit of that run alone. `halted` means a stop that would refuse every later run too.
ExitKind = Literal["exited", "stopped", "halted", "died", "not_started"]
Outcome = Literal["passed", "failed", "stopped", "unavailable"]

_FAILED_OUTCOMES: dict[ExitKind, Outcome] = {"exited": "failed", "stopped": "stopped", "died": "unavailable"}


@dataclass(frozen=True)
class Allowance:
    agents: int
    repairs: int
    retries: int
    deadline: float


@dataclass(frozen=True)
class Attempt:
    agent: int
    ending: ExitKind
    green: bool = False
    signature: str = ""
    attended: bool = False  # a person was at the keys, so this agent is never started again


@dataclass(frozen=True)
class Invoke:
    agent: int
    kind: Kind
    repairing: int | None = None  # the index of the attempt whose failures go in the prompt
    same_failure: bool = False


def next_step(attempts: Sequence[Attempt], allowance: Allowance, now: float) -> Invoke | Outcome:
    last = attempts[-1] if attempts else None
    if last and last.green:
        return "passed"
    if now >= allowance.deadline or (last and last.ending == "halted"):
        return "stopped"
    if last is None:
        return Invoke(0, "first")
    if again := _same_agent_again(attempts, allowance):
        return again
    if last.agent + 1 < allowance.agents:
        return Invoke(last.agent + 1, "first")
    # A last fallback that is not installed must not hide the outcome of the agent before it.
    endings = [attempt.ending for attempt in attempts if attempt.ending != "not_started"]
    return _FAILED_OUTCOMES[endings[-1]] if endings else "unavailable"


def _same_agent_again(attempts: Sequence[Attempt], allowance: Allowance) -> Invoke | None:
    last = attempts[-1]
    if last.ending == "not_started" or last.attended:
        return None
    indexes = [index for index, attempt in enumerate(attempts) if attempt.agent == last.agent]
    rounds = [index for index in indexes if attempts[index].ending != "died"]
    died = last.ending == "died"
    if len(indexes) - len(rounds) > allowance.retries if died else len(rounds) > allowance.repairs:
        return None
    # The prompt depends on the rounds alone, so a transient retry repeats it.
    same_failure = len(rounds) >= 2 and attempts[rounds[-1]].signature == attempts[rounds[-2]].signature
    return Invoke(last.agent, "transient" if died else "repair", rounds[-1] if rounds else None, same_failure)
