"""Phase 3: make the edits that admission decided on, and ask for a stream's usage."""

from turnstop.apis.cache.marks import add_marks
from turnstop.limits.budgets.sizing import MOST_OUTPUT
from turnstop.limits.decisions import AddNote, CapOutput, ForbidTools, MarkCache
from turnstop.server.http.errors import unreadable
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.cap import OutputCap, Told
from turnstop.server.turn.state import Turn


def rewrite_request(runtime: Runtime, turn: Turn) -> None:
    api, document = turn.api, turn.document
    assert document and turn.summary
    prompt, upstream = turn.summary.prompt, turn.upstream
    turn.most_output = MOST_OUTPUT * prompt.choices if prompt.output_cap is None else prompt.output_cap
    turn.awaits_reply = turn.has_dollar_limit and not api.streams(document, upstream.path, upstream.query)
    if turn.admitted and turn.admitted.turn.output_bounded:
        reserved, short = turn.admitted.turn.output_reserved, turn.admitted.turn.output_short
        turn.cap = OutputCap(reserved, Told.OWN if prompt.output_cap and not short else Told.NOTHING, short)
    turn.document = turn.summary = turn.parts = None
    mark = None
    try:
        for edit in turn.admitted.edits if turn.admitted else ():
            match edit:
                case AddNote(after, text):
                    api.add_note(document, after, text)
                case ForbidTools():
                    api.forbid_tools(document)
                case CapOutput(tokens):
                    api.cap_output(document, tokens)
                    told = Told.LOWERED if prompt.output_cap else Told.ADDED
                    turn.cap = OutputCap(tokens, told, choices=prompt.choices)
                case MarkCache() if turn.host not in runtime.caches.rejects_marks:
                    mark = edit
        body = document.to_bytes()
        if mark:
            add_marks(api, document, mark.previous_end)
            turn.unmarked_body, body = body, document.to_bytes()
        rejected = runtime.usage_option.is_rejected_by(turn.host)
        if not rejected and api.ask_for_usage(document):
            turn.plain_body, body = body, document.to_bytes()
    except (ValueError, RecursionError) as error:
        raise unreadable(error) from None
    turn.upstream.body = body
