"""A paid call over HTTP. Its request and its reply pass unchanged."""

import time

from aiohttp import web

from turnstop.apis.base import Api
from turnstop.apis.lenient_json import obj, parse
from turnstop.apis.paid.form import Form, boundary_of
from turnstop.apis.paid.kinds import CallKind, home_of
from turnstop.apis.paid.reply import PaidApi, PaidReader
from turnstop.apis.paid.request import Forecast, Given, default_model, forecast, model_in
from turnstop.digest import printable
from turnstop.events import MODEL, NO_TURN, RefusalEvent
from turnstop.limits.paid import Cost
from turnstop.limits.settle import TurnRecord
from turnstop.limits.state.records import Charge, Tokens
from turnstop.model import Work
from turnstop.prices import Priced, price_url
from turnstop.server.http.body import check_values, read_body
from turnstop.server.paid import account
from turnstop.server.paid.upload import Upload
from turnstop.server.routing import models
from turnstop.server.routing.peek import MAX_PEEKED_BYTES
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.pipeline import Kind
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Transport


class HttpCall:
    """Its `with` block gives the kind for `serve_turn`."""

    def __init__(self, request: web.BaseRequest, kind: CallKind, errors: Api, start: bytes = b"") -> None:
        """`start` is what has been read of the body."""
        self._request, self._kind, self._errors, self._body = request, kind, errors, start
        self._boundary = boundary_of(request.headers.get("content-type", ""))
        in_the_clear = not start and "content-encoding" not in request.headers
        self._upload = Upload(request, self._boundary) if self._boundary and in_the_clear else None
        self._given: Given | None = None

    def __enter__(self) -> Kind:
        return Kind(self._read, self._admit, self._hand_over, self._store, is_turn=False)

    def __exit__(self, *exception: object) -> None:
        if self._upload:
            self._upload.close()

    async def _read(self, runtime: Runtime, turn: Turn, transport: Transport) -> None:
        turn.api, turn.client = PaidApi(self._errors), turn.hints.client
        if not self._given:  # it is read once, though a reload may have it routed again
            self._given = await self._read_body(turn)
        turn.started_at = turn.started_at or time.monotonic()
        self._forecast = self._look_at(turn, self._given)
        turn.take_user(self._given.fields)
        asked = [turn.model, *filter(None, [models.deployment_in(turn.upstream.path)])]
        if refusal := models.refusal(turn.config.allowed_models(turn.team), asked):
            runtime.emit(RefusalEvent(run=turn.ids.run_id or None, reason=MODEL, **turn.sender))
            raise refusal

    async def _read_body(self, turn: Turn) -> Given:
        if self._upload:
            await self._upload.read_start()
            return self._upload.given
        limit = turn.config.settings.max_request_bytes  # it is meant for turns, so a low one does not bind
        body = self._body = await read_body(self._request, limit and max(limit, MAX_PEEKED_BYTES), self._body)
        check_values(body)
        if not self._boundary:
            return Given(obj(parse(body)), size=len(body), json=body)
        form = Form(self._boundary)
        form.feed(body)
        form.feed(b"")
        return Given(form.fields, form.files, form.size, form.file_start)

    def _look_at(self, turn: Turn, given: Given) -> Forecast:
        path = turn.upstream.provider.path(turn.upstream.path)
        turn.model = printable(model_in(path, given.fields) or default_model(path))
        return forecast(self._kind, given)

    def _price(self, runtime: Runtime, turn: Turn, work: Work, served: str = "") -> Priced | None:
        provider, path = turn.upstream.provider, turn.upstream.path
        url = price_url(home_of(path), provider.name, provider.base, path, turn.model)
        limited = not turn.admitted or turn.has_dollar_limit
        return turn.config.prices.charge_call(work, served, turn.model, url, runtime.clock(), limited=limited)

    async def _admit(self, runtime: Runtime, turn: Turn, transport: Transport) -> bool:
        likely, most = (self._price(runtime, turn, work) for work in self._forecast)
        cost = Cost(likely.cost, most.cost) if likely and most else None
        await account.reserve(runtime, turn, self._kind, cost, self._errors)
        return True

    def _hand_over(self, runtime: Runtime, turn: Turn) -> None:
        turn.awaits_reply = turn.has_dollar_limit  # a stream too, since no provider bills half a picture
        if self._upload:
            self._upload.give_to(turn.upstream)
        else:
            turn.upstream.body, self._body, self._given = self._body, b"", None

    async def _store(self, runtime: Runtime, turn: Turn, record: TurnRecord) -> None:
        if account.outcome_of(turn) in NO_TURN:
            return await account.settle(runtime, turn, self._kind, turn.model, None)
        # Fields may have followed the file.
        likely, most = self._look_at(turn, self._upload.given) if self._upload else self._forecast
        reader = turn.meter.reader if turn.meter else None
        reported, served = (reader.work(likely), reader.model) if isinstance(reader, PaidReader) else (None, "")
        served = printable(served)
        priced = self._price(runtime, turn, reported or likely, served)
        exact = priced and not priced.guessed and (reported or priced == self._price(runtime, turn, most, served))
        charge = Charge(Tokens.of([reported.usage] if reported else []), priced and priced.cost, not exact)
        return await account.settle(runtime, turn, self._kind, served or turn.model, charge)
