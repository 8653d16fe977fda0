"""Agents on all APIs, their operator, and a provider that keeps its own bill."""

import asyncio
import collections
import contextlib
import itertools
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.chaos.proxies import NETWORK_ERRORS
from tests.chaos.sockets import AgentOnSockets, ProviderWithSockets
from tests.support.agent import MODEL, Agent
from tests.support.provider import ALL_APIS, Say
from tests.support.receiver import SECRET

MAX_TURNS, GRANT, MAX_TOKENS, POOL_TOKENS, OUTPUT = 5, 2, 9000, 20_000, 1500
MAX_DOLLARS, INPUT_RATE, OUTPUT_RATE = 0.05, 2.5, 10  # the rates are for a million tokens
TEAM_TOKEN = "token-of-the-hard-team"
# A finished turn reports BASE ** N cached tokens, with N its place on the run's bill. No estimate has cached tokens,
# so digit N of the run's stored total says how often that very turn was counted.
BASE = 3
# What happens to a job, and its team.
KINDS = {"limited": "turns", "granted": "turns.paused", "stopped": "open", "hard": "hard", "loop": "open", "lone": ""}
KINDS |= {"dollars": "dollars"}
POOLED = {"pooled": "hard.pooled"}  # these jobs share one window, which is soon spent
SOCKET = "websocket"
PRICE = {"id": "new", "match": {"equals": "new"}, "prices": {"input_mtok": 7}}
PRICE_LIST = [{"id": "new", "name": "New", "api_pattern": "https://new", "models": [PRICE]}]


def settings_for(provider, sink, store):
    """Every feature on. Gives the settings and the environment."""
    teams = {
        "turns": {"max_turns": MAX_TURNS, "window": "month", "window_max_cost_usd": 10**7},
        "turns.paused": {"max_turns": MAX_TURNS, "pause_for": "3s"},
        "dollars": {"max_cost_usd": MAX_DOLLARS},
        "open": {"max_turns": 12, "final_answer": True},
        "hard": {"hard_limits": True, "max_total_tokens": MAX_TOKENS, "token_env": "TEAM_TOKEN"},
        "hard.pooled": {"hard_limits": True, "window": "3650d", "window_max_tokens": POOL_TOKENS},
    }
    settings = {
        "upstream": provider.url,
        "store": store,
        "prices": {MODEL: {"input": INPUT_RATE, "output": OUTPUT_RATE}},
        "preset": "coding",
        "max_total_tokens": "off",
        "window": "3650d",
        "window_max_tokens": 10**15,
        "warn_at": "80%",
        "webhook_url": f"{sink.url}/hook",
        "webhook_secret": SECRET,
        "prices_url": f"{sink.url}/prices",
        "teams": teams,
    }
    return settings, {"TEAM_TOKEN": TEAM_TOKEN, "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url}


class Sink(RawTestServer):
    """Takes webhooks and traces, and serves a price list. It only counts the requests."""

    def __init__(self):
        super().__init__(self._take)
        self.posts = collections.Counter()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    async def _take(self, request):
        await request.read()
        self.posts[request.path] += 1
        return web.json_response(PRICE_LIST) if request.path == "/prices" else web.Response()


@dataclass
class Job:
    name: str
    kind: str
    requests: list["Request"] = field(default_factory=list)
    granted: int = 0  # turns that the operator may have added
    stop: "Request | None" = None  # the operator's, once it was confirmed
    refusal: str | None = None

    @property
    def team(self):
        return (KINDS | POOLED)[self.kind]

    @property
    def hard(self):
        return self.team.startswith("hard")

    @property
    def capped(self):
        return self.hard or self.kind == "dollars"

    @property
    def run(self):
        return f"{self.team}~{self.name}"

    @property
    def bill(self):
        return [request for request in self.requests if request.billed]


@dataclass(eq=False)
class Request:
    job: Job = field(repr=False)
    fate: str = "served"  # or "left" by the client, "broken" off by the provider, or "failed" with a status
    after_stop: bool = False
    at: str = field(default_factory=lambda: datetime.now(UTC).strftime("%X.%f"))
    api: str = ""
    url: str = ""  # of its proxy
    status: int | None = None
    billed: bool = False
    tokens: int = 0
    output: int = 0  # the part of those
    digit: int | None = None
    delivered: bool = False
    may_be_lost: bool = False  # it was open while the store's replica was behind
    reached_provider: asyncio.Event = field(default_factory=asyncio.Event, repr=False)


class _BreakOff:
    async def wait(self):
        await asyncio.sleep(0.02)
        raise asyncio.CancelledError  # on which aiohttp closes the connection


def _output_cap(body):
    places = [body, *(value for value in body.values() if isinstance(value, dict))]
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict")
    return min(place.get(name) or OUTPUT for place in places for name in names)


def _finding(job):
    """Long enough to count as a quotation."""
    return f"The finding of {job.name} is that the parser mishandles empty lines."


class Traffic:
    """`pace` is the mean time that an agent spends between two turns."""

    def __init__(self, http, seed, pace, kinds=tuple(KINDS)):
        self._http, self._chance, self._pace = http, random.Random(seed), pace
        self._kinds, self._numbers = itertools.cycle(kinds), itertools.count()
        self.provider = ProviderWithSockets(self._reply)
        self.provider.requests = collections.deque(maxlen=0)
        self.proxies, self.jobs, self.open = [], [], {}
        self.counts, self.delivered_on = collections.Counter(), collections.Counter()
        self.ending = self._replica_behind = self.provider_down = False

    async def _reply(self, seen):
        if self.provider_down:
            await _BreakOff().wait()
        request = self.open.get(seen.headers["x-request"])
        if not request or request.fate == "failed":
            return Say(status=self._chance.choice([429, 500, 529]))
        job, request.billed = request.job, True
        request.reached_provider.set()
        arguments = {"path": "." if job.kind == "loop" else seen.headers["x-request"]}
        say = Say(_finding(job)) if job.kind == "lone" else Say("Working.", [("ls", arguments)])
        if job.capped:
            say.output = _output_cap(seen.json)
            say.capped = say.output < OUTPUT
        if request.fate != "served":
            request.tokens = say.prompt
            say.midway = asyncio.Event() if request.fate == "left" else _BreakOff()
            if request.fate == "left" and not seen.streamed and job.team.startswith(("turns", "dollars")):
                # Under a dollar limit the proxy stays for this reply, so the provider writes it to its end.
                request.tokens, request.output, say.midway = say.prompt + say.output, say.output, None
                await asyncio.sleep(0.2)
            return say
        if not job.capped:
            request.digit = 1 + max((each.digit for each in job.requests if each.digit is not None), default=-1)
            say.cache_read = BASE**request.digit
            say.prompt += say.cache_read
        request.tokens, request.output = say.prompt + say.output, say.output
        await asyncio.sleep(self._chance.uniform(0, 0.4))
        return say

    @contextlib.contextmanager
    def _opened(self, request):
        number = str(next(self._numbers))
        self.open[number], request.may_be_lost = request, self._replica_behind
        try:
            yield number
        finally:
            del self.open[number]

    @contextlib.contextmanager
    def losing_writes(self):
        for request in self.open.values():
            request.may_be_lost = True
        self._replica_behind = True
        yield
        self._replica_behind = False

    async def work(self):
        """One job after another, until `ending`. A job has two agents, which share its run."""
        while not self.ending:
            job = Job(f"job-{next(self._numbers)}", next(self._kinds))
            self.jobs.append(job)
            await asyncio.gather(*(self._agent(job) for _ in range(1 if job.kind in ("lone", "loop") else 2)))
            self.counts[f"jobs ended by {job.refusal}"] += 1

    async def _agent(self, job):
        chance = self._chance
        api, options = chance.choice([*ALL_APIS, SOCKET]), {"tools": job.kind != "lone"}
        if api == SOCKET:
            agent = AgentOnSockets(self._http, "", "responses", stream=True, **options)
        else:
            agent = Agent(self._http, "", api, stream=chance.random() < 0.7, **options)
        agent.history.clear()
        agent.say(f"Do task {next(self._numbers)}. " + "Mind the details. " * 20)
        agent.result = lambda _: "ok" if job.kind == "loop" else f"file-{next(self._numbers)}"
        if api in ("messages", "invoke"):
            agent.extra["max_tokens"] = 2 * OUTPUT
        while not self.ending:
            await asyncio.sleep(chance.uniform(0, 2 * self._pace))
            answer = await self._turn(job, agent)
            if answer and answer.status in (400, 402):
                job.refusal = answer.reason
                return
            if job.kind == "lone" and len(job.requests) == 2:
                return
            if job.kind == "lone":
                agent.history.clear()
                agent.say(f"Judge this: {_finding(job)}")
            await self._operate(job)

    async def is_served_by(self, proxy):
        """A proxy stores its overdue settlements before it admits a turn."""
        with self._opened(Request(Job("probe", "lone"))) as number, contextlib.suppress(*NETWORK_ERRORS):
            answer = await Agent(self._http, proxy.url, tools=False, prompt=number, headers={"x-request": number}).ask()
            return answer.ok and await proxy.is_ready()
        return False

    async def _turn(self, job, agent):
        fate = self._chance.choices(["served", "left", "broken", "failed"], [85, 5, 5, 5])[0]
        request = Request(job, fate, after_stop=bool(job.stop), api=f"{type(agent).__name__} {agent.api}")
        job.requests.append(request)
        agent.url = request.url = self._chance.choice(self.proxies).url
        with self._opened(request) as number, contextlib.suppress(*NETWORK_ERRORS):
            key = TEAM_TOKEN if job.hard else "dummy"
            agent.headers = {"x-request": number, "authorization": f"Bearer {key}"}
            if job.kind != "lone":
                agent.headers |= {"x-turnstop-run": job.name, "x-turnstop-team": job.team}
            answer = await (self._ask_and_leave(agent, request) if fate == "left" else agent.ask())
            if answer:
                request.status = answer.status
                self.counts[f"answers with {answer.status}"] += 1
                request.delivered = fate == "served" and answer.ok and b"turnstop: " not in answer.body
            if request.delivered:
                self.counts["turns delivered"] += 1
                self.delivered_on[SOCKET if isinstance(agent, AgentOnSockets) else agent.api] += 1
                agent.take(answer)
            return answer
        self.counts["connections lost"] += 1
        return None

    async def _ask_and_leave(self, agent, request):
        asking, reached = asyncio.create_task(agent.ask()), asyncio.create_task(request.reached_provider.wait())
        try:
            await asyncio.wait([asking, reached], return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else None
        finally:
            asking.cancel()
            reached.cancel()

    async def _operate(self, job):
        proxy = self._chance.choice(self.proxies)
        if job.kind == "stopped" and len(job.bill) >= 2 and not job.stop:
            with self._opened(stop := Request(job)):
                if await proxy.call("POST", f"/runs/{job.run}/stop"):
                    job.stop = stop
                    self.counts["stops"] += 1
        elif job.kind == "granted" and len(job.bill) >= MAX_TURNS and not job.granted:
            job.granted = GRANT
            await asyncio.sleep(2 * self._pace)  # in which the job's other agent is paused
            self.counts["grants"] += bool(await proxy.call("POST", f"/runs/{job.run}/resume", {"turns": GRANT}))
