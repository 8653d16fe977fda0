"""Where notes go. A note is filed under the tool call that it follows, and goes back there in every later request.

A note that moved or vanished would cost the prompt cache, and newer Claude models would reject the history.
"""

from collections import Counter
from collections.abc import Sequence

from turnstop.digest import digest
from turnstop.limits.identity.request import RequestSummary, spoken
from turnstop.limits.loops.signatures import result_digest, signature
from turnstop.limits.state.records import Conversation
from turnstop.limits.state.repository import Repository
from turnstop.model import ToolCall

_KEPT_WHEN_ABSENT = 64


def anchors(summary: RequestSummary) -> dict[int, str]:
    """For each history entry that a note may follow, a name that it will have in later requests too."""
    found: dict[int, str] = {}
    seen: Counter[str] = Counter()
    calls: dict[str, ToolCall] = {}
    forbids_note = False
    for at, entry in enumerate(summary.prompt.entries):
        if entry.role == "model":
            calls |= {call.id: call for call in entry.calls}
            forbids_note = entry.forbids_note
            continue
        if entry.results:
            result = entry.results[-1]
            call = calls.get(result.call_id)
            own = result.call_id or digest(summary.opening, result_digest(result))
            name = digest(own, signature(call) if call else "")
        elif said := spoken(entry):
            name = digest(summary.opening, summary.prompt.continues, said[0])
        else:
            continue
        seen[name] += 1  # some servers use one call id over and over
        if not (forbids_note or entry.forbids_note):
            found[at] = f"{name}.{seen[name]}"
    return found


def newest_place(summary: RequestSummary, places: dict[int, str]) -> str | None:
    """After the newest tool results; where the request ends in user text alone, after that."""
    entries = summary.prompt.entries
    tail = range(summary.tail_start, summary.depth)
    with_results = [at for at in tail if entries[at].results]
    at = max(with_results or [at for at in tail if at in places], default=None)
    return None if at is None else places.get(at)


def update(
    repo: Repository, conversation: Conversation, summary: RequestSummary, new: Sequence[str], *, search: bool
) -> tuple[list[tuple[int, str]], bool]:
    """Returns every note of this request with the entry that it follows, and whether the new ones found a place.

    `search` looks in the store for the notes of a history that this conversation did not make.
    """
    search = search and summary.has_history and repo.control().has_notes
    if not (new or search or conversation.notes):
        return [], False
    places = anchors(summary)
    if search:
        conversation.notes |= repo.notes(list(places.values()))
    anchor = newest_place(summary, places) if new else None
    if anchor:
        earlier = conversation.notes.get(anchor, "")  # from an attempt at this same request
        conversation.notes[anchor] = "\n\n".join(
            filter(None, [earlier, *(note for note in new if note not in earlier)])
        )
        repo.save_note(anchor, conversation.notes[anchor])
        if not (control := repo.control()).has_notes:
            control.has_notes = True
            repo.save_control(control)
    present = [(at, name) for at, name in places.items() if name in conversation.notes]
    if len(conversation.notes) > len(present) + _KEPT_WHEN_ABSENT:
        conversation.notes = {name: conversation.notes[name] for _, name in present}
    return [(at, conversation.notes[name]) for at, name in present], bool(anchor)
