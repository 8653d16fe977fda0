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
    if not seen.may_guess or not seen.summary.depth:
        return None
    return Scopes.around(seen.repo, run) if (run := restarts.find(seen.repo, seen.opening, seen.gap)) else None


def quotation(seen: Evidence) -> Placement | None:
    return Scopes.around(seen.repo, run) if seen.may_guess and (run := seen.quoted_run()) else None


def lone_call(seen: Evidence) -> Placement | None:
    if not (seen.lone and (current := seen.current)):
        return START if seen.lone else None
    if not seen.summary.depth:  # a request in an unknown format may be any step of the run, so it shares its stop
        return current if seen.is_open or current.stop else START
    idle = 0 if current.run.counters.in_flight else seen.repo.now - current.run.last_active(seen.repo.now)
    return current if seen.is_open and (idle < _SPAWN_SECONDS or not seen.gap_has_passed(idle)) else START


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


def client_mark(seen: Evidence) -> Placement | None:
    hints, current = seen.hints, seen.current
    if current and (hints.automatic or (hints.prompt and current.run.prompt_mark)):
        return current if hints.automatic or hints.prompt == current.run.prompt_mark else START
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
    return seen.retries or seen.compacts or not seen.summary.has_new_text


def fork(seen: Evidence) -> Placement | None:
    return START if seen.current and seen.forks and not seen.aside else None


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
    """Whether these words follow the answer of the run's main conversation, though the run has not closed."""
    known, summary = seen.known, seen.summary
    if not (known and known.id == run.main) or run.stop:
        return False
    if known.reply == "summary":  # it was an answer if the history is kept whole
        return not run.sub_agents and (bool(summary.prompt.continues) or summary.depth >= known.depth + 2)
    return run.answered  # a sub-agent may never finish, as when nobody answers its call


@_stays_if
def nudge(seen: Evidence, run: Run) -> object:
    return seen.may_be_automatic and (
        seen.quick_prompt(run)[1] >= _QUICK_REPEATS
        or any(run.id in (each.run, *each.quoted_runs) for each in seen.just_quoted)
    )


def new_prompt(seen: Evidence) -> Placement:
    return START


_WAIT = "For a new run, wait a few seconds and send other words in this conversation, or a new task after prompt_gap."

RULES = (
    Rule(named_run, "The URL, a header or `force_run` names its run."),
    Rule(helper, "A known program marks it as a title, a suggestion or a side question, so it is a run of its own."),
    Rule(restart, "It opens as a run did that has just been stopped, so it is taken for a restart.", NAME_RUNS),
    Rule(quotation, "It quotes a reply that the same caller has just got and not yet followed up.", NAME_RUNS),
    Rule(lone_call, "It is a single call, which is a run of its own unless its session has one at work.", NAME_RUNS),
    Rule(sub_agent, "It is from a sub-agent, which shares the run of its session or thread."),
    Rule(operator_stop, "An operator has stopped the run, and no prompt lifts that."),
    Rule(client_mark, "The client marks which prompt it belongs to, or that a person ended the last one."),
    Rule(regeneration, "It asks again or for a summary more than 2 s after the answer, so it starts a run."),
    Rule(same_prompt, "It brings results or a notice, or is a retry or a compaction."),
    Rule(fork, "It brings new words to an answer that was already continued, so it starts a run."),
    Rule(too_soon, "It follows a refusal within 2 s, has no history, or repeats the task or the refusal.", _WAIT),
    Rule(text_agent, "It offers no tools, and its words look like the result of an action.", _WAIT),
    Rule(unfinished, "Its words came while the run was at work, or within `prompt_gap` of its last turn.", _WAIT),
    Rule(nudge, "Its words came within 2 s: the same for the third time, or another model's reply to this run.", _WAIT),
    Rule(new_prompt, "It brings a person's new words, or its session's first, so it starts a run."),
)


BY_DECISION = {rule.decide: rule for rule in RULES}


def place(seen: Evidence) -> tuple[Rule, Placement]:
    for rule in RULES:
        if (placement := rule.decide(seen)) is not None:
            break
    assert placement, "the last rule always answers"
    return rule, placement
