"""Find the earlier reply that a request continues, by what its history holds of that reply.

A reply has three keys: its last call's id, its content with the first prompt, and its content alone. The first key
survives a trimmed history, the second survives rewritten ids, and the third survives both. A text reply is also indexed
by the request that it answered, since agents that parse their actions from text edit the reply afterwards.

Any number of conversations may share a key. Its newest references are in one record, and the rest in a chain of pages.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from turnstop.digest import digest
from turnstop.limits.request import ReplyFingerprint, RequestSummary, fingerprint_of
from turnstop.limits.state.conversations import Conversation, ReplyRef
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply

_EMPTY = ":empty"
_PAGE_SIZE = 16
_MAX_PAGES = 64  # searched for one request
_PAGES_FOLLOWED_SECONDS = 3600
_EDITS_FOLLOWED_SECONDS = 600  # after this, a match is as likely to be a quoted example as a continuation
_SAME_ORDER_SECONDS = 60  # identical conversations answered within this time are assumed to continue in order


class Found(NamedTuple):
    conversation: Conversation
    at_head: bool  # the request continues the conversation's newest reply
    by_value: bool = False  # the link is an opaque value, and not the reply as the model gave it


_Accept = Callable[[Found], bool]


def _keys(fingerprint: ReplyFingerprint, first_prompt: str) -> tuple[str, str, str]:
    """A reply's three keys. The last two share a prefix, so that a store keeps them side by side."""
    prompt_key = f"{fingerprint.content}:{first_prompt}"
    # A short or missing id means nothing alone, but tells the reply from a twin's that has another id.
    needs_content = fingerprint.has_call and not fingerprint.long_id
    id_key = f"{prompt_key}:id:{fingerprint.call_id}" if needs_content else fingerprint.call_id
    return id_key, prompt_key, fingerprint.content


def _request_key(first_prompt: str, context: str, depth: int) -> str:
    return f"{first_prompt}:{context}:{depth}"


def keys_to_look_up(summary: RequestSummary) -> list[str]:
    if summary.prompt.continues:
        return [digest(summary.prompt.continues)]
    keys = [key for fingerprint in summary.fingerprints for key in _keys(fingerprint, summary.first_prompt_hash) if key]
    return keys if summary.results or summary.depth < 2 else [*keys, _request_key(*summary.previous_request()) + _EMPTY]


def keys_to_index(turn: AdmittedTurn, reply: Reply) -> tuple[ReplyRef, dict[str, bool]]:
    """A reference to the reply, and its index keys, each with whether it keeps older references too."""
    ref = ReplyRef(turn.conversation, turn.id, 0, "", turn.first_prompt_hash, turn.context, turn.depth)
    keys = {digest(name): False for name in (reply.id, turn.provider_conversation) if name}
    request_key = _request_key(turn.first_prompt_hash, turn.context, turn.depth)
    if fingerprint := fingerprint_of(reply.text, [call for call in reply.calls if not call.alternative]):
        ref.content = fingerprint.content
        keys |= dict.fromkeys([*_keys(fingerprint, turn.first_prompt_hash), "" if reply.calls else request_key], True)
    else:
        keys[request_key + _EMPTY] = True
    keys.pop("", None)
    return ref, keys


def add(repo: Repository, ref: ReplyRef, keys: dict[str, bool]) -> None:
    ref.at = repo.now
    for key, keeps_older in keys.items():
        refs = [other for other in repo.links(key) if other.conversation != ref.conversation] if keeps_older else []
        if len(refs) >= _PAGE_SIZE:
            repo.save_links(page := f"{key}~{ref.turn}", refs)
            refs = [ReplyRef("", page, refs[-1].at)]  # a reference with no conversation points to the next page
        repo.save_links(key, [*refs, ref])


def find(repo: Repository, summary: RequestSummary, fits: _Accept) -> Found | None:
    """By the newest reply that is known."""
    if summary.prompt.continues:
        return _best(repo, [_Search(digest(summary.prompt.continues), lambda ref: True, fits)])
    for fingerprint in summary.fingerprints:
        keys = _keys(fingerprint, summary.first_prompt_hash)
        if not any(map(repo.links, filter(None, keys))):
            continue
        if found := _best(repo, _searches(repo, fingerprint, summary.first_prompt_hash, fits)):
            # If only an older reply matches, the newer one was unrecognisable, and the conversation still moved on.
            return found if fingerprint is summary.fingerprints[0] else found._replace(at_head=True)
    return None


def find_by_request(repo: Repository, summary: RequestSummary, fits: _Accept) -> Found | None:
    """By the request before this one, if the client has edited its reply, or that reply had no text and no call."""
    if summary.results or summary.depth < 2:
        return None

    def recent(ref: ReplyRef) -> bool:
        return repo.now - ref.at < _EDITS_FOLLOWED_SECONDS

    def idle(found: Found) -> bool:
        return found.at_head and not found.conversation.in_flight and fits(found)

    keys = [_request_key(*summary.previous_request()) + _EMPTY]
    keys += [_request_key(summary.first_prompt_hash, each.context, each.depth) for each in summary.fingerprints[:1]]
    return _best(repo, [_Search(key, recent, idle) for key in keys])


class _Search(NamedTuple):
    key: str
    matches: Callable[[ReplyRef], bool]
    accept: _Accept


def _searches(repo: Repository, reply: ReplyFingerprint, first_prompt: str, fits: _Accept) -> list[_Search]:
    """From the strongest evidence to the weakest."""
    id_key, prompt_key, content_key = _keys(reply, first_prompt)

    def at_head(found: Found) -> bool:
        return found.at_head and fits(found)

    def at_head_by_prompt(found: Found) -> bool:
        """A short reply could be a few-shot example, so it matches only a conversation seen from its start."""
        return at_head(found) and (reply.distinctive or not found.conversation.joined_midway)

    # Some servers give every call the same id, so an id counts only if it is long and one conversation has it.
    by_id = repo.links(id_key) if reply.long_id else []
    if len(by_id) == 1 and (by_id[0].content == reply.content or by_id[0].context == reply.context):
        return [_Search(id_key, lambda ref: True, fits)]
    whole = (reply.content, first_prompt, reply.context, reply.depth)

    def identical(ref: ReplyRef) -> bool:
        return (ref.content, ref.first_prompt_hash, ref.context, ref.depth) == whole

    return [
        # The same id comes first, or a twin would take the conversation that another finds by its unique id.
        *([_Search(id_key, identical, fits)] if id_key else []),
        _Search(prompt_key, identical, fits),
        _Search(prompt_key, lambda ref: ref.context == reply.context, fits),
        # A history that begins with the reply has no first prompt to tell its conversation from a stranger's.
        _Search(prompt_key, lambda ref: reply.depth > 0, at_head_by_prompt),
        # Under another first prompt, what came before the reply must be the same, or have been trimmed away.
        _Search(content_key, lambda ref: reply.context in ("", ref.context), at_head),
    ]


def _best(repo: Repository, searches: Sequence[_Search]) -> Found | None:
    """Of conversations with identical histories, pick one that is not yet continued, so that each counts once."""
    for search in searches:
        continued = []
        for found in _matches(repo, search):
            if found.at_head and not found.conversation.continued:
                return found
            continued.append(found)
        if continued:  # a retry or a branch
            return max(reversed(continued), key=lambda found: (found.at_head, not found.conversation.in_flight))
    return None


def _matches(repo: Repository, search: _Search) -> Iterator[Found]:
    """Page by page. A page that has nothing left to continue is taken out of the chain."""
    key, before = search.key, ""
    for _ in range(_MAX_PAGES):
        page = repo.links(key)
        pointer = [ref for ref in page[:1] if not ref.conversation]
        refs = [ref for ref in page[len(pointer) :] if search.matches(ref)]
        recent = [ref for ref in refs if refs[-1].at - ref.at <= _SAME_ORDER_SECONDS]
        if len(refs) > 1:
            repo.prefetch(conversations=[ref.conversation for ref in refs])
        used_up = len(refs) + len(pointer) == len(page)
        for ref in [*recent, *reversed(refs[: len(refs) - len(recent)])]:
            if conversation := repo.conversation(ref.conversation):
                found = Found(conversation, conversation.head == ref.turn)
                used_up &= not found.at_head
                if search.accept(found):
                    yield found
        if before and used_up:
            repo.save_links(before, [*pointer, *repo.links(before)[1:]])
        else:
            before = key
        if not pointer or repo.now - pointer[0].at > _PAGES_FOLLOWED_SECONDS:
            return
        key = pointer[0].turn
