"""Find the earlier reply that a request continues, in a fixed number of look-ups.

A reply has three keys: its last call's id, its content with the first prompt, and its content alone. The first key
survives a trimmed history, the second survives rewritten ids, and the third survives both. A text reply is also indexed
by the request that it answered, since agents that parse their actions from text edit the reply afterwards.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from turnstop.digest import digest
from turnstop.limits.identity.request import ReplyFingerprint, RequestSummary, fingerprint_of
from turnstop.limits.state.records import AdmittedTurn, Conversation, ReplyRef
from turnstop.limits.state.repository import Repository
from turnstop.model import Reply

MAX_SAME_PROMPT = 128  # conversations with the same first prompt that got identical replies
MAX_ANY_PROMPT = 8  # conversations with any first prompt that got identical replies
MAX_SAME_REQUEST = 32  # conversations that sent identical requests
_EDITS_FOLLOWED_SECONDS = 600  # after this, a match is as likely to be a quoted example as a continuation
_SAME_ORDER_SECONDS = 60  # identical conversations answered within this time are assumed to continue in order


class Found(NamedTuple):
    conversation: Conversation
    at_head: bool  # the request continues the conversation's newest reply


_Accept = Callable[[Found], bool]


def _keys(fingerprint: ReplyFingerprint, first_prompt: str) -> tuple[str, str, str]:
    """A reply's three keys. The last two share a prefix, so that a store keeps them side by side."""
    return fingerprint.call_id, f"{fingerprint.content}:{first_prompt}", fingerprint.content


def _request_key(first_prompt: str, context: str, depth: int) -> str:
    return f"{first_prompt}:{context}:{depth}"


def keys_to_look_up(summary: RequestSummary) -> list[str]:
    if summary.prompt.continues:
        return [digest(summary.prompt.continues)]
    return [key for fingerprint in summary.fingerprints for key in _keys(fingerprint, summary.first_prompt_hash) if key]


def keys_to_index(turn: AdmittedTurn, reply: Reply) -> tuple[ReplyRef, dict[str, int]]:
    """A reference to the reply, and its index keys, each with the number of references that the key keeps."""
    ref = ReplyRef(turn.conversation, turn.id, 0, "", turn.first_prompt_hash, turn.context, turn.depth)
    keys = {digest(name): 1 for name in (reply.id, turn.provider_conversation) if name}
    if fingerprint := fingerprint_of(reply.text, [call for call in reply.calls if not call.alternative]):
        ref.content = fingerprint.content
        keys |= zip(
            _keys(fingerprint, turn.first_prompt_hash), (MAX_ANY_PROMPT, MAX_SAME_PROMPT, MAX_ANY_PROMPT), strict=True
        )
        if not reply.calls:
            keys[_request_key(turn.first_prompt_hash, turn.context, turn.depth)] = MAX_SAME_REQUEST
    keys.pop("", None)
    return ref, keys


def add(repo: Repository, ref: ReplyRef, keys: dict[str, int]) -> None:
    ref.at = repo.now
    for key, limit in keys.items():
        others = [other for other in repo.links(key) if other.conversation != ref.conversation]
        repo.save_links(key, [*others, ref][-limit:])


def find(repo: Repository, summary: RequestSummary, fits: Callable[[Conversation], bool]) -> Found | None:
    def in_scope(found: Found) -> bool:
        return fits(found.conversation)

    if summary.prompt.continues:
        return _best(repo, repo.links(digest(summary.prompt.continues)), in_scope)
    for fingerprint in summary.fingerprints:
        if found := _find_reply(repo, fingerprint, summary.first_prompt_hash, in_scope):
            # If only an older reply matches, the newer one was unrecognisable, and the conversation still moved on.
            return found if fingerprint is summary.fingerprints[0] else found._replace(at_head=True)
    return _find_edited(repo, summary, in_scope) if summary.fingerprints and not summary.results else None


def _find_edited(repo: Repository, summary: RequestSummary, fits: _Accept) -> Found | None:
    fingerprint = summary.fingerprints[0]
    same_request = repo.links(_request_key(summary.first_prompt_hash, fingerprint.context, fingerprint.depth))
    recent = [ref for ref in same_request if repo.now - ref.at < _EDITS_FOLLOWED_SECONDS]
    return _best(repo, recent, lambda found: found.at_head and not found.conversation.in_flight and fits(found))


def _find_reply(repo: Repository, fingerprint: ReplyFingerprint, first_prompt: str, fits: _Accept) -> Found | None:
    id_key, prompt_key, content_key = _keys(fingerprint, first_prompt)

    def at_head(found: Found) -> bool:
        return found.at_head and fits(found)

    def at_head_by_prompt(found: Found) -> bool:
        """A short reply could be a few-shot example, so it matches only a conversation seen from its start."""
        return at_head(found) and (fingerprint.distinctive or not found.conversation.joined_midway)

    def searches() -> Iterator[tuple[list[ReplyRef], _Accept]]:
        by_id = repo.links(id_key) if id_key else []
        yield (
            [ref for ref in by_id if (ref.content, ref.first_prompt_hash) == (fingerprint.content, first_prompt)],
            fits,
        )
        same_prompt = repo.links(prompt_key)
        same_context = [ref for ref in same_prompt if ref.context == fingerprint.context]
        yield [ref for ref in same_context if ref.depth == fingerprint.depth], fits
        yield same_context, fits
        # Some servers give every call the same id, so an id alone is not enough.
        yield [ref for ref in by_id if fingerprint.content == ref.content or fingerprint.context == ref.context], fits
        yield same_prompt, at_head_by_prompt
        any_prompt = repo.links(content_key)
        yield [ref for ref in any_prompt if fingerprint.context and ref.context == fingerprint.context], at_head
        if fingerprint.distinctive or not fingerprint.context:
            yield any_prompt, at_head

    return next((found for refs, accept in searches() if refs and (found := _best(repo, refs, accept))), None)


def _best(repo: Repository, refs: Sequence[ReplyRef], accept: _Accept) -> Found | None:
    """The best match. Of identical conversations, pick one that is not yet continued, so that each counts once."""
    newest = refs[-1].at if refs else 0
    recent = [ref for ref in refs if newest - ref.at <= _SAME_ORDER_SECONDS]
    fallback = None
    for ref in [*recent, *reversed(refs[: len(refs) - len(recent)])]:
        if not (conversation := repo.conversation(ref.conversation)):
            continue
        found = Found(conversation, conversation.head == ref.turn)
        if not accept(found):
            continue
        if found.at_head and not conversation.continued:
            return found
        if fallback is None or (found.at_head, ref in recent) >= (fallback.at_head, True):
            fallback = found
    return fallback
