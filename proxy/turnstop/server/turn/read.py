"""Phase 1: read, decompress and parse the body, and pin the model."""

import time
from functools import partial

from turnstop.apis.cache.parts import parts_of
from turnstop.apis.document import Document
from turnstop.apis.intent import intent_of
from turnstop.apis.other import Other
from turnstop.apis.routes import RESPONSES
from turnstop.digest import printable
from turnstop.events import MODEL, TOO_LARGE, RefusalEvent
from turnstop.limits.request import RequestSummary
from turnstop.server.http.body import check_values
from turnstop.server.http.errors import ProxyError, unreadable
from turnstop.server.routing import models
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Transport

MAX_HISTORY_ITEMS = 50_000


async def read_request(runtime: Runtime, turn: Turn, transport: Transport) -> None:
    try:
        body = turn.document.body if turn.document else await transport.receive(turn)
    except ProxyError as error:
        if error.status == 413:
            runtime.emit(RefusalEvent(run=turn.ids.run_id or None, reason=TOO_LARGE, **turn.sender))
        raise
    _parse(runtime, turn, body)


def _check_models(runtime: Runtime, turn: Turn, document: Document, lists: list[tuple[str, ...]]) -> None:
    """What the request asks for, before any pin."""
    if document.get("fallbacks") == "default":  # which names no model, and lets Anthropic choose any
        document.remove("fallbacks")
    prompt = turn.api.prompt(document, turn.upstream.path)
    asked = [prompt.model, *filter(None, (prompt.advisor, models.deployment_in(turn.upstream.path)))]
    asked += models.tool_models_in(document) if turn.api is RESPONSES else ()
    if refusal := models.refusal(lists, [*asked, *models.fallbacks_in(document)]):
        runtime.emit(RefusalEvent(run=turn.ids.run_id or None, reason=MODEL, **turn.sender))
        raise refusal


def _parse(runtime: Runtime, turn: Turn, body: bytes) -> None:
    check_values(body)
    upstream = turn.upstream
    api = turn.api = turn.api.for_body(body, upstream.path)
    pinned = None if isinstance(api, Other) else turn.limits.model  # that route may need another kind of model
    turn.started_at = turn.started_at or time.monotonic()
    try:
        turn.document = api.document(body)
        if len(turn.document.items) > MAX_HISTORY_ITEMS:
            raise ProxyError(413, "request_too_large", f"the history has more than {MAX_HISTORY_ITEMS} items")
        if lists := turn.config.allowed_models(turn.team):
            _check_models(runtime, turn, turn.document, lists)
        if pinned:
            upstream.path = api.pin_model(turn.document, upstream.path, pinned)
        prompt = api.prompt(turn.document, upstream.path)
        prompt.find_intent = partial(intent_of, turn.document)
        turn.summary = RequestSummary(prompt, tuple(turn.document.items), turn.document.short_fields())
        turn.parts = parts_of(api, turn.document, prompt)
    except (ValueError, RecursionError) as error:
        raise unreadable(error) from None
    if pinned and prompt.model.removeprefix("models/") != pinned.removeprefix("models/"):
        raise ProxyError(400, "invalid_path", "the model cannot be pinned in a path that is spelt this way")
    turn.model, turn.prompt_estimate = printable(prompt.model), prompt.size
    turn.tier = api.tier_asked(turn.document, upstream.headers)
    turn.client = turn.summary.client or turn.hints.client
    turn.take_user(turn.document)
