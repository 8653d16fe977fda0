"""Where notes go. A note is filed under the tool call that it follows, and goes back there in every later request.

A note that moved or vanished would cost the prompt cache, and newer Claude models would reject the history.
"""

from collections import Counter
from collections.abc import Sequence

from turnstop.digest import digest
from turnstop.facts import Call
from turnstop.limits.books import Books
from turnstop.limits.reading import Reading, spoken
from turnstop.limits.records import Conversation
from turnstop.limits.signatures import result_digest, signature

_KEPT_WHEN_ABSENT = 64


def anchors(reading: Reading) -> dict[int, str]:
    """For each history entry that a note may follow, a name that it will have in later requests too."""
    found: dict[int, str] = {}
    seen: Counter[str] = Counter()
    calls: dict[str, Call] = {}
    sealed = False
    for at, entry in enumerate(reading.prompt.entries):
        if entry.role == "model":
            calls |= {call.id: call for call in entry.calls}
            sealed = entry.sealed
            continue
        if entry.results:
            result = entry.results[-1]
            call = calls.get(result.call_id)
            own = result.call_id or digest(reading.opening, result_digest(result))
            name = digest(own, signature(call) if call else "")
        elif said := spoken(entry):
            name = digest(reading.opening, reading.prompt.continues, said[0])
        else:
            continue
        seen[name] += 1  # some servers use one call id over and over
        if not (sealed or entry.sealed):
            found[at] = f"{name}.{seen[name]}"
    return found


def newest_place(reading: Reading, places: dict[int, str]) -> str | None:
    """After the newest tool results; where the request ends in user text alone, after that."""
    entries = reading.prompt.entries
    tail = range(reading.tail_start, reading.depth)
    with_results = [at for at in tail if entries[at].results]
    at = max(with_results or [at for at in tail if at in places], default=None)
    return None if at is None else places.get(at)


def update(
    books: Books, conversation: Conversation, reading: Reading, new: Sequence[str], *, search: bool
) -> tuple[list[tuple[int, str]], bool]:
    """Returns every note of this request with the entry that it follows, and whether the new ones found a place.

    `search` looks in the store for the notes of a history that this conversation did not make.
    """
    search = search and reading.has_history and books.control().has_notes
    if not (new or search or conversation.notes):
        return [], False
    places = anchors(reading)
    if search:
        conversation.notes |= books.notes(list(places.values()))
    anchor = newest_place(reading, places) if new else None
    if anchor:
        earlier = conversation.notes.get(anchor, "")  # from an attempt at this same request
        conversation.notes[anchor] = "\n\n".join(
            filter(None, [earlier, *(note for note in new if note not in earlier)])
        )
        books.save_note(anchor, conversation.notes[anchor])
        if not (control := books.control()).has_notes:
            control.has_notes = True
            books.save_control(control)
    present = [(at, name) for at, name in places.items() if name in conversation.notes]
    if len(conversation.notes) > len(present) + _KEPT_WHEN_ABSENT:
        conversation.notes = {name: conversation.notes[name] for _, name in present}
    return [(at, conversation.notes[name]) for at, name in present], bool(anchor)
