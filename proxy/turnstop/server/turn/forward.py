"""Phase 4: send the request, and send it again if the host rejects a field that turnstop added."""

import asyncio
import re
import time

from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.cap import Told
from turnstop.server.turn.chained import refusal_in_head
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Head, Transport
from turnstop.server.turn.unseen import despite_leaving

_REJECTS_A_FIELD = re.compile(
    rb"(?:extra|unknown|unrecognized|unexpected|additional) (?:\w+ )?(?:field|input|param|argument|propert|key|name)"
    rb"|stream_options|include_usage|not permitted",
    re.IGNORECASE,
)
_REJECTIONS = (400, 403, 422)  # Bedrock gives a 403 for a cache mark to a model that has no cache
_TOO_LARGE = re.compile(rb"request too large", re.IGNORECASE)
_RECAPS = 2  # the field may be renamed, and then left out


async def forward(runtime: Runtime, turn: Turn, transport: Transport) -> Head:
    turn.forwarded_at = time.monotonic()
    upstream, host = turn.upstream, turn.host
    rejection, recaps, complaint = None, _RECAPS, b""
    was_marked = turn.unmarked_body is not None
    while (head := await _send(runtime, turn, transport)).status >= 400 and not turn.client_left:
        if recaps and _may_be_about_the_cap(head) and _recap(turn, head.complaint):
            recaps, complaint = recaps - 1, head.complaint
        elif head.status not in _REJECTIONS:
            break
        elif turn.unmarked_body:  # whatever the host says, since few name the field
            upstream.body, turn.unmarked_body = turn.unmarked_body, None
        elif turn.plain_body and ((certain := bool(_REJECTS_A_FIELD.search(head.complaint))) or head.status == 422):
            upstream.body, turn.plain_body, rejection = turn.plain_body, None, certain
        else:
            break
    turn.status, turn.asked_for_usage = head.status, turn.plain_body is not None
    if was_marked and not (turn.unmarked_body or turn.provider_refused):
        runtime.caches.rejects_marks[host] = True
    upstream.body = turn.plain_body = turn.unmarked_body = None
    if turn.provider_refused:
        turn.refused_upstream = refusal_in_head(head)
        runtime.client.report_status(upstream, head.status, turn.run)
        return head
    if complaint and turn.cap and turn.cap.told is Told.NOTHING:
        runtime.caps.rejected(turn.route, turn.cap.tokens // turn.cap.choices, complaint)
    if turn.asked_for_usage:
        runtime.usage_option.accepted(host)
    elif rejection is not None:
        runtime.usage_option.rejected(host, certain=rejection)
    return head


async def _send(runtime: Runtime, turn: Turn, transport: Transport) -> Head:
    if not turn.awaits_reply:
        return await transport.send(turn)
    sending = asyncio.create_task(transport.send(turn))
    try:
        return await despite_leaving(runtime, turn, lambda: asyncio.shield(sending))
    finally:
        sending.cancel()


def _may_be_about_the_cap(head: Head) -> bool:
    """OpenAI and Groq count the cap against a rate limit, and never serve one that is above a minute's tokens."""
    return head.status in (400, 422) or bool(_TOO_LARGE.search(head.complaint))


def _recap(turn: Turn, complaint: bytes) -> bool:
    """Rename or take out an added cap, if the complaint is about that."""
    api, upstream = turn.api, turn.upstream
    if not (turn.cap and turn.cap.told is Told.ADDED and (body := api.recap(upstream.body or b"", complaint))):
        return False
    upstream.body, turn.plain_body = body, turn.plain_body and api.recap(turn.plain_body, complaint)
    turn.unmarked_body = turn.unmarked_body and api.recap(turn.unmarked_body, complaint)
    if api.prompt(api.document(body), upstream.path).output_cap is None:
        turn.cap = turn.cap._replace(told=Told.NOTHING)
    return True
