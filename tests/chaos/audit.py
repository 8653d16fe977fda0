"""Holds what the store has counted against the provider's bill and what the agents received."""

import collections
import contextlib
import json
import time
from typing import NamedTuple

from tests.chaos.traffic import BASE, INPUT_RATE, MAX_DOLLARS, MAX_TOKENS, MAX_TURNS, OUTPUT_RATE, POOL_TOKENS
from turnstop.limits.budgets import reservations
from turnstop.limits.budgets.accounts import open_accounts
from turnstop.limits.budgets.budget import window_of
from turnstop.limits.state.records import NANO
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import Settings
from turnstop.stores.opening import open_store

NO_TURN = (400, 402, 429, 500, 529)  # the statuses of turnstop's refusals and the provider's errors


class Stored(NamedTuple):
    runs: dict
    window_tokens: int
    window_cost: int
    reserved: int  # scopes with a turn in flight


def read_store(url, settings):
    """As the next turn would find it: the reservations of dead proxies have lapsed."""

    def read(transaction):
        repo = Repository(transaction, Settings.model_validate(settings), time.time())
        runs = {run.id: run for _, run in repo.runs(None, 10**6).rows if run}
        windows = [window_of(repo, team) for team in ("", *settings["teams"])]
        spent = [account.counters for account in open_accounts(repo, windows)]
        sessions = filter(None, (repo.session(run.session) for run in runs.values()))
        scopes = [*spent, *(owner.counters for owner in (*runs.values(), *sessions))]
        for counters in scopes:
            reservations.expire(repo, counters)
        return Stored(runs, spent[0].tokens, spent[0].cost, sum(counters.in_flight for counters in scopes))

    with contextlib.closing(open_store(url)) as store:
        return store.atomically(read, time.time(), writes=False)


def _kept(requests):
    """Leaves out what a failover may lose."""
    return [request for request in requests if not request.may_be_lost]


def violations(jobs, stored, events):
    """Each comes with its run's requests, and with its lines among `events`."""
    # A stop may cut a turn that the provider has yet to read. It is charged, and answered as a refusal.
    turns = (json.loads(line) for line in events if '"outcome":"cut"' in line)
    cut = collections.Counter(turn["run"] for turn in turns if not turn["first_byte_seconds"])
    for job in (job for job in jobs if job.team):
        run = stored.runs.get(job.run)
        if problems := [*_passed_limits(job), *_miscounts(job, run, cut[job.run]), *_lifted_stops(job, run)]:
            logged = sorted(line for line in events if f'"{job.run}"' in line)
            yield "\n    ".join([f"{job.run}: {'; '.join(problems)}", *map(str, job.requests), *logged])
    pooled = sum(request.tokens for job in jobs if job.kind == "pooled" for request in _kept(job.bill))
    if pooled > POOL_TOKENS:
        yield f"a team was billed {pooled} tokens under a hard window of {POOL_TOKENS}"
    if (total := sum(run.counters.tokens for run in stored.runs.values())) != stored.window_tokens:
        yield f"the runs have {total} tokens, and their window {stored.window_tokens}"
    if (total := sum(run.counters.cost for run in stored.runs.values())) != stored.window_cost:
        yield f"the runs cost ${total / NANO}, and their window ${stored.window_cost / NANO}"


def _dollars(request, *, with_output=True):
    return ((request.tokens - request.output) * INPUT_RATE + with_output * request.output * OUTPUT_RATE) / 1e6


def _passed_limits(job):
    bill = _kept(job.bill)
    if job.kind in ("limited", "granted") and len(bill) > MAX_TURNS + job.granted:
        yield f"billed {len(bill)} turns of {MAX_TURNS + job.granted}"
    if job.kind == "hard" and (tokens := sum(request.tokens for request in bill)) > MAX_TOKENS:
        yield f"billed {tokens} tokens under a hard limit of {MAX_TOKENS}"
    # A request that got no answer may have been a killed proxy's, whose output nothing can count.
    dollars = sum(_dollars(request, with_output=bool(request.status)) for request in bill)
    if job.kind == "dollars" and dollars > 1.05 * MAX_DOLLARS:
        yield f"billed ${dollars} under a limit of ${MAX_DOLLARS}"


def _miscounts(job, run, cut_unanswered):
    turns, tokens, digits = (run.counters.turns, run.tokens.total, run.tokens.cache_read) if run else (0, 0, 0)
    least = len(_kept(job.bill))
    most = sum(each.billed or each.may_be_lost or each.status not in NO_TURN for each in job.requests)
    most = min(most + cut_unanswered, len(job.requests))
    if not least <= turns <= most:
        yield f"counted {turns} turns, and had from {least} to {most}"
    if tokens < (delivered := sum(request.tokens for request in _kept(job.bill) if request.delivered)):
        yield f"counted {tokens} tokens of the {delivered} delivered"
    cost = run.counters.cost / NANO if run else 0
    if job.kind == "dollars" and cost + 1e-6 < (
        billed := sum(_dollars(each) for each in _kept(job.bill) if each.delivered)
    ):
        yield f"counted ${cost} of the ${billed} delivered"
    for request in (request for request in job.bill if request.digit is not None):
        times = digits // BASE**request.digit % BASE
        if times > 1 or (times == 0 and request.delivered and not request.may_be_lost):
            yield f"counted turn {request.digit + 1} {times} times"


def _lifted_stops(job, run):
    if job.stop and not job.stop.may_be_lost:
        if any(request.after_stop for request in job.bill):
            yield "billed a turn that was asked for after its stop"
        if not (run and run.stop):
            yield "its stop is gone"
