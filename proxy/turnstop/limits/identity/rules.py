"""The table that places a request in a run. The first rule that answers wins."""

from collections.abc import Callable
from typing import NamedTuple

from turnstop.limits.identity import restarts
from turnstop.limits.identity.evidence import QUICK_SECONDS, Evidence
from turnstop.limits.messages import NAME_RUNS
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.records import OPERATOR
from turnstop.limits.state.runs import Run

_QUICK_REPEATS = 3
_SPAWN_SECONDS = 60  # a tool call may take this long to start a sub-agent, however short `prompt_gap` is


class Start:
    """A new run."""


Placement = Scopes | Start  # a run to join, or a new one
START = Start()


class Rule(NamedTuple):
    decide: Callable[[Evidence], Placement | None]
    description: str
    remedy: str = ""  # what a person can do about it. Only a guess has one

    @property
    def name(self) -> str:
        return self.decide.__name__

    @property
    def doubt(self) -> str:
        """What a refusal says of the guess that it rests on."""
        plain = self.description.replace("`", "")
        return self.remedy and f"This request is counted in that run by a guess ({self.name}). {plain} {self.remedy}"


def _stays_if(test: Callable[[Evidence, Run], object]) -> Callable[[Evidence], Placement | None]:
    """Makes a rule of a reason to stay in the current run."""

    def decide(seen: Evidence) -> Placement | None:
        return seen.current if seen.current and test(seen, seen.current.run) else None

    decide.__name__ = test.__name__
    return decide


def named_run(seen: Evidence) -> Placement | None:
    return (seen.current or START) if seen.ids.run else None


def restart(seen: Evidence) -> Placement | None:
    if not seen.may_guess or seen.named_session or not seen.summary.depth:
        return None
    return Scopes.around(seen.repo, run) if (run := restarts.find(seen.repo, seen.opening)) else None


def quotation(seen: Evidence) -> Placement | None:
    return Scopes.around(seen.repo, run) if seen.may_guess and (run := seen.quoted_run()) else None


def stopped_sub_agent(seen: Evidence) -> Placement | None:
    known, summary = seen.known, seen.summary
    if not (known and seen.sub_agent):
        return None
    if seen.hints.prompt:
        new_task = bool(seen.current and seen.current.run.prompt_mark == seen.hints.prompt)
    else:
        new_task = summary.has_new_text and not summary.results and not seen.retries
    own = None if new_task else seen.repo.run(known.run)
    if not own or own.session != seen.session.id:
        return None
    return earlier if (earlier := Scopes.around(seen.repo, own, seen.session)).run.stop else None


@_stays_if
def side_call(seen: Evidence, run: Run) -> object:
    if not seen.lone:
        return seen.known and seen.known.role == "side"
    # A request in an unknown format may be any step of the run, so it shares the run's stop.
    return seen.is_open or (seen.current and seen.current.stop and not seen.summary.depth)


def lone_call(seen: Evidence) -> Placement | None:
    return START if seen.lone else None


def first_prompt(seen: Evidence) -> Placement | None:
    return None if seen.current else START


@_stays_if
def sub_agent(seen: Evidence, run: Run) -> object:
    return seen.sub_agent


@_stays_if
def automatic(seen: Evidence, run: Run) -> object:
    return seen.hints.automatic or seen.compacts


@_stays_if
def same_prompt(seen: Evidence, run: Run) -> object:
    if seen.hints.prompt and run.prompt_mark:
        return seen.retried or seen.hints.prompt == run.prompt_mark
    return seen.retries or not seen.summary.has_new_text


@_stays_if
def operator_stop(seen: Evidence, run: Run) -> object:
    return run.stop and run.stop.reason == OPERATOR


def marked_prompt(seen: Evidence) -> Placement | None:
    return START if seen.hints.prompt and seen.current and seen.current.run.prompt_mark else None


@_stays_if
def text_agent(seen: Evidence, run: Run) -> object:
    return _acts_in_text(seen) and not (seen.gap_has_passed(run) and (seen.repo.settings.prompt_gap == 0 or run.stop))


def _acts_in_text(seen: Evidence) -> bool:
    return not seen.has_tools and not seen.aside


@_stays_if
def unfinished(seen: Evidence, run: Run) -> object:
    known, summary, late = seen.known, seen.summary, seen.gap_has_passed(run)
    if _acts_in_text(seen):
        return False
    if run.closed and known and known.id == run.main and known.reply == "calls":
        return not late and summary.reports_error()  # the framework rejects the answer that a finishing tool gave
    if (run.closed or (seen.idle(run) > QUICK_SECONDS and _had_answered(seen, run))) and not summary.results:
        return False
    if seen.aside or not late:
        return True
    if seen.found:  # unless the client writes calls and their results as text
        return seen.found.by_value and seen.found.conversation.reply == "calls" and not summary.results
    if run.stop and summary.first_prompt_hash == run.first_prompt_hash:
        return True  # the same agent, started again
    main = seen.repo.conversation(run.main)
    return seen.idle(run) < _SPAWN_SECONDS and main and main.reply == "calls" and not main.continued


def _had_answered(seen: Evidence, run: Run) -> bool:
    """Whether the reply that may have been a summary was an answer, as a history that is kept whole shows."""
    known, summary = seen.known, seen.summary
    if not (known and known.reply == "summary" and known.id == run.main) or run.sub_agents or run.stop:
        return False
    return bool(summary.prompt.continues) or summary.depth >= known.depth + 2


@_stays_if
def nudge(seen: Evidence, run: Run) -> object:
    return seen.may_be_automatic and seen.quick_prompt(run)[1] >= _QUICK_REPEATS


@_stays_if
def relay(seen: Evidence, run: Run) -> object:
    return seen.may_be_automatic and seen.quotes_another_at_once()


def new_prompt(seen: Evidence) -> Placement:
    return START


_WAIT = "To start a new run, wait for prompt_gap and send other words."

RULES = (
    Rule(named_run, "The URL, a header or `force_run` names its run."),
    Rule(restart, "It opens as a run did that has just been stopped, so it is taken for a restart.", NAME_RUNS),
    Rule(quotation, "It quotes a reply that the same caller has just been given, so it joins that run.", NAME_RUNS),
    Rule(stopped_sub_agent, "It is from a sub-agent of a stopped run, and brings no new task."),
    Rule(side_call, "It has no tools and no history, and its session has an open run."),
    Rule(lone_call, "It has no tools and no history, so it is a run of its own."),
    Rule(first_prompt, "Its session has no run yet, so it starts one."),
    Rule(sub_agent, "It is from a sub-agent, which shares its session's run."),
    Rule(automatic, "The client wrote it by itself, as for a compaction or a goal."),
    Rule(same_prompt, "It goes on with the same prompt: it brings results or a notice, or is a retry."),
    Rule(operator_stop, "An operator has stopped the run, and no prompt lifts that."),
    Rule(marked_prompt, "The client marks it as a new prompt, so it starts a run."),
    Rule(text_agent, "It offers no tools, so its words are taken for the result of an action.", NAME_RUNS),
    Rule(unfinished, "Its words came while the run was at work, or within `prompt_gap` of its last turn.", _WAIT),
    Rule(nudge, "The same words came within 2 s of the answer for the third time, as a hook's do.", _WAIT),
    Rule(relay, "Its words quote a reply that another conversation got within the last 2 s.", _WAIT),
    Rule(new_prompt, "It brings a person's new words, so it starts a run."),
)


def place(seen: Evidence) -> tuple[Rule, Placement]:
    for rule in RULES:
        if (placement := rule.decide(seen)) is not None:
            break
    assert placement, "the last rule always answers"
    return rule, placement
