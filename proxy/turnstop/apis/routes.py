"""Classify a request by its method and the end of its path, since prefixes vary by host and gateway."""

import re
from collections.abc import Collection
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from turnstop.apis import lenient_json
from turnstop.apis.base import Api
from turnstop.apis.chat import Chat
from turnstop.apis.code_assist import CodeAssist
from turnstop.apis.converse import Converse
from turnstop.apis.gemini import Gemini
from turnstop.apis.interactions import Interactions
from turnstop.apis.invoke import Invoke
from turnstop.apis.messages import Messages
from turnstop.apis.ollama import Ollama
from turnstop.apis.other import Other
from turnstop.apis.paid import kinds
from turnstop.apis.paid.kinds import CallKind
from turnstop.apis.responses import Responses

# A provider's first API stands for it on routes that are no turn.
APIS = (
    CHAT := Chat(),
    RESPONSES := Responses(),
    GEMINI := Gemini(),
    MESSAGES := Messages(),
    Converse(),
    Invoke(),
    Ollama(),
    Interactions(),
    CodeAssist(),
)
OTHER = Other()


class Purpose(IntEnum):
    """Where a path can be read in several ways, the first of these wins."""

    TURN = auto()
    UNMETERED = auto()  # generates text that cannot be counted, or starts work that does
    PAID = auto()  # costs money and is no turn, such as an embedding or an image
    SESSION_EVENTS = auto()  # of an agent that the provider runs; unmetered, unless the body only interrupts it
    FETCH = auto()  # a stored response, which may bring the usage of a background turn
    SUPPORT = auto()  # token counts, model lists and the state of a video; a held key is added to these too
    PASS = auto()
    UNKNOWN = auto()  # a POST, which is treated as a turn if its body names a model


class Route(NamedTuple):
    purpose: Purpose
    api: Api | None = None
    provider: str | None = None  # the default provider that has exactly this path
    response_id: str = ""
    call: CallKind | None = None  # the kind of paid call
    stored: bool = False  # the call concerns data that the provider keeps, which a held key must not reach
    any_model: bool = False  # only the body tells a paid call from a turn

    @property
    def may_use_held_key(self) -> bool:
        return self.purpose in (Purpose.TURN, Purpose.PAID, Purpose.FETCH, Purpose.SUPPORT) and not self.stored

    @property
    def depends_on_body(self) -> bool:
        unclear = self.purpose in (Purpose.SESSION_EVENTS, Purpose.UNKNOWN) or self.any_model
        return unclear or bool(self.api and self.api.is_unmetered)

    def with_body(self, body: bytes) -> "Route":
        if self.any_model and (call := kinds.kind_of(body)):
            return Route(Purpose.PAID, None, self.provider, call=call)
        if self.purpose is Purpose.SESSION_EVENTS:
            unmetered = not only_interrupts(body)
        else:
            unmetered = bool(self.api and self.api.is_unmetered and self.api.is_unmetered(body))
        return self._replace(purpose=Purpose.UNMETERED) if unmetered else self


_UNMETERED = re.compile(
    r"/model/.+/(converse|invoke)-[a-z-]+$"  # Bedrock
    r"|/(model-invocation-job|async-invoke|retrieveandgenerate(stream)?)$|/agentaliases/.+/text$"
    r"|/(batches|batch/jobs|batchpredictionjobs)$|^/batch(/|$)"
    r"|/(threads(/[^/]+)?|evals/[^/]+)/runs$|/submit_tool_outputs$"  # agents that a host runs
    r"|(^|/v\d[^/]*|/agents|/live)/sessions$|/live/sessions/[^/]+/(accept|fork)$"
    r"|(^|/v\d[^/]*)/(deployments(/[^/]+/(run|unpause))?|triggers(/[^/]+/executions)?|dreams|decisions)$"
    r"|/agents/automations(/[^/]+/(invocations|resume))?$|/graders/run$"
    r"|/realtime(/|$)|endpoints/[^/]+/invocations(-response-stream)?$"  # Databricks, SageMaker
    r"|:((stream|batch|bidi)?generate(?!content$)\w+|(batch|bidi)generatecontent|(stream|serverstreaming)?(raw)?predict)$"
    r"|/(complete|completion|infill|chat|generate|generate_stream)$"  # legacy Anthropic, llama.cpp, Cohere, TGI
)
_ENDS_WORK = re.compile(r"[/:](cancel|hangup|reject|refer|pause|stop|archive)$|/uploads/[^/]+/complete$")
_SESSION_EVENTS = re.compile(r"/sessions/[^/]+/events$")
_INTERRUPTS = ("user.interrupt", "agent.session.input.cancel")  # Anthropic, OpenAI
# Routes that generate no text, though their bodies may name a model.
_PASSES = re.compile(
    r"/(moderations|tokenize|detokenize|api/(show|pull|push|create|delete))$"
    r"|/(images|audio|videos)(/|$)|:computetokens$"
    r"|/tuningjobs(:\w+)?$|/(chat/completions|sessions|agents|deployments)/[^/]+$"
    r"|(^|/v\d[^/]*|/openai)/(agents(/(automations|environments|history_stores|memory_stores)/.+)?"
    r"|(assistants|auth_tokens|chatkit|compliance|containers|content_provenance_checks|credentials|environments|evals"
    r"|files|filesearchstores|fine[_-]tuning|memory_stores|organizations?|skills|threads|tunedmodels|tunnels|uploads?"
    r"|user_profiles|vaults|vector_stores|voices|webhook_endpoints|webhooks)([/:].*)?)$"
)
_COUNTS_OR_POLLS = re.compile(
    r"/(count[_-]tokens|input_tokens)$|:(counttokens|fetchpredictoperation)$|/count-tokens:rawpredict$"
)
_READS = re.compile(
    r"/models(/.+)?$|/responses/[^/]+/input_items$|/videos/[^/]+(/content)?$|^/api/(hello|tags|ps|version)$"
)
_STORED_DATA = re.compile(
    r"/(files|uploads?|fine[_-]tuning|tunedmodels|vector_stores|containers|batches|organizations?)(/|$)"
)
_FETCH = re.compile(r"/responses/([^/]+)(/cancel)?$", re.IGNORECASE)
_STORED_ID = re.compile(r"/(?:responses|conversations|interactions)/([\w.=+-]+)", re.IGNORECASE)
_PATH_END = re.compile(r";|%(?:00|23|3b|3f)", re.IGNORECASE)


def api_of(providers: Collection[str | None]) -> Api:
    """The API whose errors and key header suit a client of one of these providers. OpenAI's are the most copied."""
    return next((api for api in APIS if api.provider != CHAT.provider and api.provider in providers), CHAT)


def plain_path(path: str) -> str:
    """The path as a lenient server would read it, so that no spelling of a turn passes uncounted."""
    segments = (segment.partition(";")[0].strip() for segment in re.split(r"[/\\]", unquote(path)))
    return "/" + "/".join(segment for segment in segments if segment not in ("", "."))


@lru_cache(maxsize=256)
def find_route(method: str, path: str, sent_path: str = "") -> Route:
    """`sent_path` is the path as the provider gets it, joined to that of its base URL."""
    paths = (path, sent_path) if sent_path not in ("", path) else (path,)
    routes = [_classify(method, plain_path(whole)) for whole in paths]
    # A server may end the path at a `;`, or decode it before it looks for the query. That reading only adds checks.
    if end := _PATH_END.search(paths[-1]):
        shorter = _classify(method, plain_path(paths[-1][: end.start()]))
        routes += [shorter] if shorter.purpose <= Purpose.SESSION_EVENTS else []
    return min(routes, key=lambda route: route.purpose)._replace(provider=routes[0].provider)


def _classify(method: str, cased: str) -> Route:
    plain = cased.lower()
    provider = next((api.provider for api in APIS if api.provider_paths and re.search(api.provider_paths, plain)), None)
    if (method, plain) == ("HEAD", "/"):  # the `ollama` command starts with this, and gives up if it fails
        provider = Ollama.provider
    writes = method not in ("GET", "HEAD", "OPTIONS", "DELETE")
    if writes and (call := kinds.kind_at(plain)):
        stored = bool(_STORED_DATA.search(plain)) or call == "warm_up"
        return Route(Purpose.PAID, None, provider, call=call, stored=stored)
    supports = _COUNTS_OR_POLLS.search(plain) if writes else method in ("GET", "HEAD") and _READS.search(plain)
    by_api = writes and any(re.search(api.support_paths, plain) for api in APIS if api.support_paths)
    if (supports or by_api) and not _STORED_DATA.search(plain):
        return Route(Purpose.SUPPORT, None, provider)
    if writes and not re.search(r"/threads/[^/]+/messages$", plain):
        for api in APIS:
            if re.search(api.turn_paths, plain):
                return Route(Purpose.TURN, api, provider, any_model=kinds.may_be_any(plain))
    if (fetch := _FETCH.search(cased)) and method == ("POST" if fetch[2] else "GET") and not _STORED_DATA.search(plain):
        return Route(Purpose.FETCH, RESPONSES, provider, fetch[1])
    if not writes or _ENDS_WORK.search(plain):
        return Route(Purpose.PASS, None, provider)
    if _UNMETERED.search(plain):
        return Route(Purpose.UNMETERED, None, provider)
    if _SESSION_EVENTS.search(plain):
        return Route(Purpose.SESSION_EVENTS, None, provider)
    return Route(Purpose.UNKNOWN if method == "POST" and not _PASSES.search(plain) else Purpose.PASS, None, provider)


def stored_id_in(path: str) -> str:
    """The response, conversation or interaction that the path names, if it names one."""
    return found[1] if (found := _STORED_ID.search(plain_path(path))) else ""


def only_interrupts(body: bytes) -> bool:
    """Whether these events for a hosted session do nothing but end its work."""
    events = lenient_json.obj(lenient_json.parse(body)).get("events")
    kinds = [lenient_json.obj(event).get("type") for event in events] if isinstance(events, list) else []
    return bool(kinds) and all(kind in _INTERRUPTS for kind in kinds)
