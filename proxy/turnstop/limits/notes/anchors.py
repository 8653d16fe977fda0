"""Where notes go. A note follows one history item, and goes back there in every later request.

A note that moved or vanished would cost the prompt cache, and newer Claude models would reject the history. An item's
anchor is `NAME.N`: a digest of what it holds, and its number among the items of that name. A note's position is
stored too, so that a long history is decoded only around it.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, takewhile

from turnstop.digest import digest
from turnstop.limits.request import RequestSummary, typed_text
from turnstop.limits.signatures import result_digest, signature
from turnstop.limits.state import format1
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.repository import Repository
from turnstop.model import HistoryItem

_MAX_ABSENT = 64
_MAX_RESULTS = 256  # to one reply
_MAX_POSITIONS = 64  # for one first prompt
_ITEMS_COUNTED = 32  # a name that repeats does so within a loop, and so among the newest items


def _reply_before(summary: RequestSummary, at: int) -> list[HistoryItem]:
    """The model's items that the item at this position answers, newest first."""
    items = summary.prompt.entries
    end = next((end for end in range(at - 1, -1, -1)[:_MAX_RESULTS] if items[end].role == "model"), -1)
    return list(takewhile(lambda item: item.role == "model", (items[index] for index in range(end, -1, -1))))


def _names(summary: RequestSummary, at: int) -> list[str]:
    """An item's name, then the one that it had if its call was kept by the provider. Empty if no note may follow."""
    item = summary.prompt.entries[at] if 0 <= at < summary.depth else None
    if not item or item.role == "model" or item.forbids_note:
        return []
    reply = _reply_before(summary, at)
    if reply and reply[0].forbids_note:
        return []
    if not item.results:
        return [digest(summary.first_prompt_hash, summary.prompt.continues, said) for said in typed_text(item)[:1]]
    result = item.results[-1]
    own = result.call_id or digest(summary.first_prompt_hash, result_digest(result))
    calls = [call for each in reply for call in reversed(each.calls) if call.id == result.call_id]
    return [*(digest(own, signature(call)) for call in calls[:1]), digest(own, "")]


def anchors(summary: RequestSummary, start: int = 0, end: int | None = None) -> dict[int, str]:
    """By position, for the items that a note may follow."""
    found: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for at in range(max(0, start), summary.depth if end is None else end):
        for name in _names(summary, at)[:1]:
            seen[name] += 1  # some servers use one call id over and over
            found[at] = f"{name}.{seen[name]}"
    return found


def _anchor_at(conversation: Conversation, summary: RequestSummary, at: int) -> str:
    positions = conversation.note_positions
    if taken := next((anchor for anchor in positions if positions[anchor] == at), None):
        return taken
    anchor = anchors(summary, at - _ITEMS_COUNTED, at + 1)[at]
    return f"{anchor}@{at}" if anchor in positions and ~positions[anchor] != at else anchor


def place(
    repo: Repository, conversation: Conversation, summary: RequestSummary, new: Sequence[str], *, fresh: bool
) -> bool:
    """Find the conversation's notes in this request, and add the new ones. Returns whether any was added."""
    if fresh and summary.has_history:
        _inherit(repo, conversation, summary)
    if conversation.notes:
        _locate(conversation, summary)
    return bool(new) and _add(repo, conversation, summary, new)


def present(conversation: Conversation) -> list[tuple[int, str]]:
    """The notes of its newest request, by position."""
    return sorted((at, conversation.notes[anchor]) for anchor, at in conversation.note_positions.items() if at >= 0)


def _inherit(repo: Repository, conversation: Conversation, summary: RequestSummary) -> None:
    """Give a new conversation the notes of the history that it starts with."""
    positions = repo.note_positions(summary.first_prompt_hash)
    keys = {f"{name}@{at}": at for at in positions for name in _names(summary, at)[:1]}
    for key, note in repo.notes(list(keys)).items():
        anchor = _anchor_at(conversation, summary, keys[key])
        conversation.notes[anchor], conversation.note_positions[anchor] = note, keys[key]
    conversation.notes |= format1.unindexed_notes(repo, lambda: anchors(summary).values())


def _locate(conversation: Conversation, summary: RequestSummary) -> None:
    """Bring the positions of a conversation's notes up to date with this request."""
    missing = format1.missing_positions(conversation, lambda: anchors(summary))
    positions = conversation.note_positions = conversation.note_positions | missing  # a branch shares its origin's
    # An absent note can only be back if the history has gained more than the last reply and its results.
    restored = summary.newest_reply and summary.newest_reply.depth > conversation.depth
    for anchor, stored in positions.items():
        last, name = max(stored, ~stored), anchor.partition(".")[0]
        nearest_first = chain(range(min(last, summary.depth), -1, -1), range(last + 1, summary.depth))
        tried = nearest_first if stored >= 0 or restored else [last]
        positions[anchor] = next((at for at in tried if name in _names(summary, at)), ~last)
    for anchor in [anchor for anchor, at in positions.items() if at < 0][:-_MAX_ABSENT]:
        del positions[anchor], conversation.notes[anchor]


def _add(repo: Repository, conversation: Conversation, summary: RequestSummary, new: Sequence[str]) -> bool:
    """Put notes after the newest tool results, or else after the newest user text. False if there is no such place."""
    tail = range(summary.tail_start, summary.depth)
    with_results = [at for at in tail if summary.prompt.entries[at].results]
    at = max(with_results or [at for at in tail if _names(summary, at)], default=-1)
    if not (names := _names(summary, at)):
        return False
    anchor = _anchor_at(conversation, summary, at)
    earlier = conversation.notes.get(anchor, "")  # from an attempt at this same request
    text = "\n\n".join(filter(None, [earlier, *(note for note in new if note not in earlier)]))
    conversation.notes[anchor] = text
    conversation.note_positions = conversation.note_positions | {anchor: at}
    repo.save_note(f"{names[0]}@{at}", text)
    others = [other for other in repo.note_positions(summary.first_prompt_hash) if other != at]
    repo.save_note_positions(summary.first_prompt_hash, [*others, at][-_MAX_POSITIONS:])
    return True
