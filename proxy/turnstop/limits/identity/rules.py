"""The table that places a request in a run. The first rule that answers wins."""

from collections.abc import Callable
from typing import NamedTuple

from turnstop import clients
from turnstop.limits.identity import restarts
from turnstop.limits.identity.evidence import QUICK_SECONDS, Evidence
from turnstop.limits.messages import NAME_RUNS
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.conversations import Conversation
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


def helper(seen: Evidence) -> Placement | None:
    return START if seen.helper else None


def restart(seen: Evidence) -> Placement | None:
    if not seen.may_guess or seen.named_session or not seen.summary.depth:
        return None
    return Scopes.around(seen.repo, run) if (run := restarts.find(seen.repo, seen.opening, seen.gap)) else None


def quotation(seen: Evidence) -> Placement | None:
    return Scopes.around(seen.repo, run) if seen.may_guess and (run := seen.quoted_run()) else None


@_stays_if
def side_call(seen: Evidence, run: Run) -> object:
    if not seen.lone:
        return seen.known and seen.known.role == "side" and (seen.retries or not seen.summary.has_new_text)
    # A request in an unknown format may be any step of the run, so it shares the run's stop.
    return seen.is_open or (seen.current and seen.current.stop and not seen.summary.depth)


def lone_call(seen: Evidence) -> Placement | None:
    return START if seen.lone else None


def first_prompt(seen: Evidence) -> Placement | None:
    return None if seen.current else START


def sub_agent(seen: Evidence) -> Placement | None:
    """One of a stopped run stays there until it is given a new task, or the next prompt would renew its budget."""
    known, summary, current = seen.known, seen.summary, seen.current
    if not (seen.sub_agent and current):
        return None
    if seen.hints.prompt:
        new_task = current.run.prompt_mark == seen.hints.prompt
    else:
        new_task = summary.has_new_text and not summary.results and not seen.retries
    own = seen.repo.run(known.run) if known and not new_task else None
    if own and own.session == seen.session.id and (earlier := Scopes.around(seen.repo, own, seen.session)).run.stop:
        return earlier
    return current


@_stays_if
def operator_stop(seen: Evidence, run: Run) -> object:
    # Where no session is named, a fork may be anyone's who shares that history.
    return run.stop and run.stop.reason == OPERATOR and (seen.named_session or not seen.forks)


@_stays_if
def automatic(seen: Evidence, run: Run) -> object:
    return seen.hints.automatic or seen.retried


def marked_prompt(seen: Evidence) -> Placement | None:
    if seen.hints.prompt and seen.current and (mark := seen.current.run.prompt_mark):
        return None if mark == seen.hints.prompt else START
    return START if seen.summary.typed and not seen.retries and seen.summary.follows_an_ended_prompt() else None


def regeneration(seen: Evidence) -> Placement | None:
    current, known = seen.current, seen.known
    if not (current and (seen.retries or seen.compacts)) or seen.hints.prompt:
        return None
    if seen.refusal:
        return START if seen.compacts and not seen.retries and not _is_too_soon(seen, current.run) else None
    if seen.retries and (not known or known.continued):  # the request has had no reply yet
        return None
    if seen.in_text and known:
        return None if _is_machine_made(seen, current.run) else START
    return START if current.run.closed and seen.idle(current.run) > QUICK_SECONDS else None


@_stays_if
def same_prompt(seen: Evidence, run: Run) -> object:
    return seen.retries or seen.compacts or not seen.summary.has_new_text or (seen.hints.prompt and run.prompt_mark)


def fork(seen: Evidence) -> Placement | None:
    return START if seen.forks and not seen.aside else None


@_stays_if
def too_soon(seen: Evidence, run: Run) -> object:
    return seen.refusal and _is_too_soon(seen, run)


def _is_too_soon(seen: Evidence, run: Run) -> bool:
    summary, now, refusal = seen.summary, seen.repo.now, seen.refusal
    assert refusal
    if not seen.found and summary.first_prompt_hash == run.first_prompt_hash and run.stop:
        return True  # the same agent, started again
    if seen.gap_has_passed(now - refusal.first_at):
        return False
    return (
        now - refusal.last_at <= QUICK_SECONDS
        or summary.last_request_hash == refusal.request
        or summary.words() == run.opening_words
        or any(run.id in text or "turnstop:" in text for text in summary.typed)
        or not (summary.has_history or seen.compacts)
        or (seen.in_text and seen.reads_as_a_result)
    )


@_stays_if
def text_agent(seen: Evidence, run: Run) -> object:
    return seen.in_text and not seen.refusal and _is_machine_made(seen, run)


def _is_machine_made(seen: Evidence, run: Run) -> bool:
    idle, acted = seen.idle(run), bool(seen.known and seen.known.reply == "action")
    if seen.gap == 0:
        return False
    return idle <= QUICK_SECONDS or (acted and not seen.gap_has_passed(idle)) or seen.reads_as_a_result


@_stays_if
def unfinished(seen: Evidence, run: Run) -> object:
    known, summary, late = seen.known, seen.summary, seen.gap_has_passed(seen.idle(run))
    if seen.in_text or seen.refusal:
        return False
    if run.closed and known and known.id == run.main and known.reply == "calls":
        return not late and summary.reports_error()  # the framework rejects the answer that a finishing tool gave
    if (run.closed or (seen.idle(run) > QUICK_SECONDS and _had_answered(seen, run))) and not summary.results:
        return False
    main = seen.repo.conversation(run.main)
    if main and _takes_back(seen, run, main):
        return False
    if not (late and seen.has_tools):
        return True
    if seen.found:  # unless the client writes calls and their results as text
        return seen.found.by_value and seen.found.conversation.reply == "calls" and not summary.results
    return seen.idle(run) < _SPAWN_SECONDS and main and main.reply == "calls" and not main.continued


def _takes_back(seen: Evidence, run: Run, main: Conversation) -> bool:
    """Whether a person's words take the place of a prompt that was cancelled before its first reply."""
    if not main.continued or main.in_flight or seen.adds_to(main):
        return False
    if main.head >= run.id.removeprefix("r-"):  # a run's id is its first turn's, so the model has replied in this run
        return False
    return seen.idle(run) > QUICK_SECONDS or seen.hints.client in clients.PROGRAMS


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
    return seen.may_be_automatic and any(run.id in (each.run, *each.quoted_runs) for each in seen.just_quoted)


def new_prompt(seen: Evidence) -> Placement:
    return START


_WAIT = "For a new run, wait a few seconds and send other words in the same conversation, or wait for prompt_gap."

RULES = (
    Rule(named_run, "The URL, a header or `force_run` names its run."),
    Rule(helper, "A known program marks it as a title, a suggestion or a side question, so it is a run of its own."),
    Rule(restart, "It opens as a run did that has just been stopped, so it is taken for a restart.", NAME_RUNS),
    Rule(quotation, "It quotes a reply that the same caller has just got and not yet followed up.", NAME_RUNS),
    Rule(side_call, "It is a lone call, and its session has an open run.", NAME_RUNS),
    Rule(lone_call, "It has no history, and offers no tool or forces one, so it is a run of its own."),
    Rule(first_prompt, "Its session or thread has no run yet, so it starts one."),
    Rule(sub_agent, "It is from a sub-agent, which shares the run of its session or thread."),
    Rule(operator_stop, "An operator has stopped the run, and no prompt lifts that."),
    Rule(automatic, "The client marks it as its own, or sends it again after a pause or a cap."),
    Rule(marked_prompt, "The client marks a new prompt, or the end of the last one, so it starts a run."),
    Rule(regeneration, "It asks again or for a summary more than 2 s after the answer, so it starts a run."),
    Rule(same_prompt, "It brings results or a notice, or is a retry or a compaction."),
    Rule(fork, "It brings new words to an answer that was already continued, so it starts a run."),
    Rule(too_soon, "It follows a refusal within 2 s, has no history, or repeats the task or the refusal.", _WAIT),
    Rule(text_agent, "It offers no tools, and its words look like the result of an action.", _WAIT),
    Rule(unfinished, "Its words came while the run was at work, or within `prompt_gap` of its last turn.", _WAIT),
    Rule(nudge, "The same words came within 2 s of the answer for the third time, as a hook's do.", _WAIT),
    Rule(relay, "Its words quote a reply that came within 2 s, and that itself answered this run.", _WAIT),
    Rule(new_prompt, "It brings a person's new words, so it starts a run."),
)


BY_DECISION = {rule.decide: rule for rule in RULES}


def place(seen: Evidence) -> tuple[Rule, Placement]:
    for rule in RULES:
        if (placement := rule.decide(seen)) is not None:
            break
    assert placement, "the last rule always answers"
    return rule, placement
