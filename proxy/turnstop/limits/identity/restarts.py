"""Starting again lifts no stop: a conversation that opens as a run did that has just been stopped belongs to it."""

import math
from zlib import crc32

from turnstop.digest import digest
from turnstop.limits.request import RequestSummary, typed_text
from turnstop.limits.scopes import IDLE_SECONDS
from turnstop.limits.state.conversations import Link
from turnstop.limits.state.records import OPERATOR
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Refusal, Run

_MAX_RUNS = 8  # with one opening
_MAX_ATTEMPTS, _RETRY_SECONDS = 3, 10


def opening_of(caller: str, summary: RequestSummary) -> str:
    """A digest of the caller, the model, the system prompt, the tools, the sample's fields and the first message."""
    prompt = summary.prompt
    checksum = crc32(prompt.find_intent().sample, crc32(prompt.tools, crc32(prompt.system)))
    for at, raw in enumerate(summary.raw_items):
        checksum = crc32(raw, checksum)
        if typed_text(prompt.entries[at]):
            break
    task = summary.typed if summary.has_history else ()  # after few-shot examples, the first message is not the task
    return digest(caller, prompt.model, str(checksum), "" if summary.raw_items else summary.first_prompt_hash, *task)


def links_with(repo: Repository, opening: str, run: Run) -> list[Link] | None:
    """The opening's entry with this run added; None if it is there."""
    if Link(run.id) in (links := repo.links("opening", opening)):
        return None
    if len(links) >= _MAX_RUNS:  # forget a stopped run first, since any other shows that this is a batch
        stopped = [link for link in links if not (other := repo.run(link.target)) or other.stop]
        links = [link for link in links if link not in stopped[:1]]
    return [*links, Link(run.id)][-_MAX_RUNS:]


def find(repo: Repository, opening: str, gap: float | None) -> Run | None:
    """None if another run with this opening is at work or has lately finished well: that is a batch of samples."""
    run_ids = [link.target for link in repo.links("opening", opening)]
    repo.prefetch(runs=run_ids)
    recent = [run for run in map(repo.run, run_ids) if run]
    if any(
        not run.stop and (repo.now - run.last_active(repo.now) < IDLE_SECONDS or run.counters.in_flight)
        for run in recent
    ):
        return None
    stopped = [(run, run.stopped_at) for run in recent if run.stop and run.stop.reason != OPERATOR and run.stopped_at]
    within = math.inf if gap is None else gap
    if not stopped or repo.now - (newest := max(stopped, key=lambda each: each[1]))[1] >= within:
        return None
    run, stopped_at = newest
    if any(0 <= run.created_at - earlier < within for other, earlier in stopped if other is not run):
        return run  # it was let through after a stop, and has settled the doubt
    refusal = run.refusal or Refusal(stopped_at, stopped_at)
    return run if refusal.restarts < _MAX_ATTEMPTS and repo.now - refusal.last_at <= _RETRY_SECONDS else None
