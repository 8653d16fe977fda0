"""The rules on real request and reply bytes, with no sockets, for tests that need thousands of turns."""

import itertools
import json
import re
from dataclasses import dataclass

from tests.support.agent import _READERS, Agent, Answer, path_of
from tests.support.wire import reply_events, reply_json
from turnstop.apis.document import Document
from turnstop.apis.intent import intent_of
from turnstop.apis.meter import Meter
from turnstop.apis.routes import APIS
from turnstop.limits import control
from turnstop.limits.admit import admit
from turnstop.limits.decisions import AdmissionRequest, Admitted, Refused
from turnstop.limits.identity.quotations import RecentReplies
from turnstop.limits.request import ExplicitIds, RequestSummary, read_hints
from turnstop.limits.settle import TurnRecord, settle
from turnstop.limits.state.records import Charge, Tokens
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import Settings
from turnstop.stores.memory import MemoryStore

FORMATS = {api.name: api for api in reversed(APIS)}  # of two with one name, the first
CALL_ID = re.compile(rb"(?:call|toolu)_[0-9a-f]{24}")


def agent(api="chat", **options):
    return Agent(None, "", api, **options)


@dataclass
class Turn:
    agent: Agent
    api: object
    decision: Admitted | Refused
    text: str = ""
    calls: tuple = ()

    @property
    def ok(self):
        return isinstance(self.decision, Admitted)

    @property
    def run(self):
        return self.decision.turn.run if self.ok else self.decision.run

    @property
    def unlinked(self):
        return self.ok and self.decision.unlinked


class World:
    """One proxy's rules, store and clock. `now` moves only when a test moves it."""

    def __init__(self, **settings):
        self.settings, self.store, self.now, self.events = Settings(**settings), MemoryStore(), 1.7e9, []
        self._recent, self._numbers = RecentReplies(), itertools.count()

    def apply(self, rule, *arguments):
        def work(transaction):
            repo = Repository(transaction, self.settings, self.now)
            result = rule(repo, *arguments)
            self.events += repo.events
            return result

        return self.store.atomically(work, self.now, writes=True)

    def stop(self, run):
        self.apply(lambda repo: control.stop("run", repo, run))

    def ask(self, agent):
        body, path = json.dumps(agent.body()).encode(), path_of(agent.api, agent.stream, agent.model).partition("?")[0]
        api = FORMATS[agent.api].for_body(body, path)
        document = Document(body, api.layout)
        prompt = api.prompt(document, path)
        prompt.find_intent = lambda: intent_of(document)
        summary = RequestSummary(prompt, tuple(document.items), document.short_fields())
        turn, hints = f"{next(self._numbers):021x}", read_hints(agent.headers)
        request = AdmissionRequest(
            turn, "p", getattr(agent, "ids", ExplicitIds()), hints, summary, agent.model, lambda _: 0, self._recent
        )
        return Turn(agent, api, self.apply(admit, request))

    def answer(self, turn, say, call_id=None):
        """Settles the turn, and adds the reply to the agent's history. `call_id` replaces the host's unique ones."""
        agent, meter = turn.agent, Meter(turn.api)
        body = (
            b"".join(reply_events(agent.api, say)) if agent.stream else json.dumps(reply_json(agent.api, say)).encode()
        )
        body = body if call_id is None else CALL_ID.sub(call_id.encode(), body)
        meter.feed(body)
        meter.end()
        reply = meter.reader.reply(0)
        reply.opaque = meter.opaque.values()
        record = TurnRecord(reply, Charge(Tokens.of(reply.usage), 0, False), trace=turn.decision.trace)
        self.apply(settle, turn.decision.turn, record)
        turn.text, turn.calls = _READERS[agent.api](Answer(200, {}, body).events)
        if turn.calls:
            agent._run(turn.text, turn.calls)
        else:
            agent.say(turn.text, "assistant")
        return turn

    def turn(self, agent, say, call_id=None):
        turn = self.ask(agent)
        return self.answer(turn, say, call_id) if turn.ok else turn
