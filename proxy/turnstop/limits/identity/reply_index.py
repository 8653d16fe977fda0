"""Find the earlier reply that a request continues, by what its history holds of that reply.

A reply has three keys: its last call's id, its content with the first prompt, and its content alone. The first key
survives a trimmed history, the second survives rewritten ids, and the third survives both. A text reply is also indexed
by the request that it answered, since agents that parse their actions from text edit the reply afterwards.

Any number of conversations may share a key. Its newest links are in one record, and the rest in a chain of pages.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from turnstop.digest import digest
from turnstop.limits.request import ReplyFingerprint, RequestSummary, fingerprint_of
from turnstop.limits.state.conversations import Conversation, Link
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply

_EMPTY = ":empty"
_PAGE_SIZE = 16
_MAX_PAGES = 64  # searched for one request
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
    keys = list(_keys(summary.newest_reply, summary.first_prompt_hash)) if summary.newest_reply else []
    return keys if summary.results or summary.depth < 2 else [*keys, _request_key(*summary.previous_request()) + _EMPTY]


def keys_to_index(turn: AdmittedTurn, reply: Reply, now: float) -> tuple[Link, dict[str, bool]]:
    """A link to the reply, and its keys, each with whether it keeps older links too."""
    link = Link(turn.conversation, turn.id, now, "", turn.first_prompt_hash, turn.context, turn.depth)
    keys = {digest(name): False for name in (reply.id, turn.provider_conversation) if name}
    request_key = _request_key(turn.first_prompt_hash, turn.context, turn.depth)
    if fingerprint := fingerprint_of(reply.text, [call for call in reply.calls if not call.alternative]):
        link.content = fingerprint.content
        keys |= dict.fromkeys([*_keys(fingerprint, turn.first_prompt_hash), "" if reply.calls else request_key], True)
    else:
        keys[request_key + _EMPTY] = True
    keys.pop("", None)
    return link, keys


def changes(repo: Repository, link: Link, keys: dict[str, bool]) -> Iterator[tuple[str, list[Link]]]:
    """The entries that add this link under each of its keys."""
    for key, keeps_older in keys.items():
        links = [other for other in repo.links("reply", key) if other.target != link.target] if keeps_older else []
        if len(links) >= _PAGE_SIZE:
            yield (page := f"{key}~{link.turn}"), links
            links = [Link("", page)]  # a link with no target points to the next page
        yield key, [*links, link]


class _Search(NamedTuple):
    key: str
    matches: Callable[[Link], bool]
    accept: _Accept


class ReplySearch:
    def __init__(self, repo: Repository, summary: RequestSummary, fits: _Accept) -> None:
        self._repo, self._summary, self._fits = repo, summary, fits
        self._skips: dict[str, list[Link]] = {}  # by page: a pointer past the pages that have nothing left to continue

    def by_reply(self) -> Found | None:
        """By the newest reply that is known."""
        repo, summary = self._repo, self._summary
        if summary.prompt.continues:
            return self._best([_Search(digest(summary.prompt.continues), lambda link: True, self._fits)])
        if not summary.newest_reply:
            return None
        if found := self._by_fingerprint(summary.newest_reply):
            return found
        if older := summary.older_replies():
            repo.prefetch(replies=[key for reply in older for key in _keys(reply, summary.first_prompt_hash)])
        # If only an older reply matches, the newer one was unrecognisable, and the conversation still moved on.
        found = next(filter(None, map(self._by_fingerprint, older)), None)
        return found and found._replace(at_head=True)

    def _by_fingerprint(self, reply: ReplyFingerprint) -> Found | None:
        indexed = any(self._repo.links("reply", key) for key in _keys(reply, self._summary.first_prompt_hash) if key)
        return self._best(self._searches(reply)) if indexed else None

    def by_request(self) -> Found | None:
        """By the request before this one, if the client has edited its reply, or that reply had no text and no call."""
        summary = self._summary
        if summary.results or summary.depth < 2:
            return None

        def recent(link: Link) -> bool:
            return self._repo.now - link.at < _EDITS_FOLLOWED_SECONDS

        def idle(found: Found) -> bool:
            return found.at_head and not found.conversation.in_flight and self._fits(found)

        keys = [_request_key(*summary.previous_request()) + _EMPTY]
        if reply := summary.newest_reply:
            keys.append(_request_key(summary.first_prompt_hash, reply.context, reply.depth))
        return self._best([_Search(key, recent, idle) for key in keys])

    def shortened_chains(self) -> list[tuple[str, list[Link]]]:
        """The entries that spare later searches the pages which this one found used up."""
        return [(key, [*pointer, *self._repo.links("reply", key)[1:]]) for key, pointer in self._skips.items()]

    def _searches(self, reply: ReplyFingerprint) -> list[_Search]:
        """From the strongest evidence to the weakest."""
        first_prompt, fits = self._summary.first_prompt_hash, self._fits
        id_key, prompt_key, content_key = _keys(reply, first_prompt)

        def at_head(found: Found) -> bool:
            return found.at_head and fits(found)

        def at_head_by_prompt(found: Found) -> bool:
            """A short reply could be a few-shot example, so it matches only a conversation seen from its start."""
            return at_head(found) and (reply.distinctive or not found.conversation.joined_midway)

        # Some servers give every call the same id, so an id counts only if it is long and one conversation has it.
        by_id = self._repo.links("reply", id_key) if reply.long_id else []
        if len(by_id) == 1 and (by_id[0].content == reply.content or by_id[0].context == reply.context):
            return [_Search(id_key, lambda link: True, fits)]
        whole = (reply.content, first_prompt, reply.context, reply.depth)

        def identical(link: Link) -> bool:
            return (link.content, link.first_prompt_hash, link.context, link.depth) == whole

        return [
            # The same id comes first, or a twin would take the conversation that another finds by its unique id.
            *([_Search(id_key, identical, fits)] if id_key else []),
            _Search(prompt_key, identical, fits),
            _Search(prompt_key, lambda link: link.context == reply.context, fits),
            # A history that begins with the reply has no first prompt to tell its conversation from a stranger's.
            _Search(prompt_key, lambda link: reply.depth > 0, at_head_by_prompt),
            # Under another first prompt, what came before the reply must be the same, or have been trimmed away.
            _Search(content_key, lambda link: reply.context in ("", link.context), at_head),
        ]

    def _best(self, searches: Sequence[_Search]) -> Found | None:
        """Of conversations with identical histories, pick one that is not yet continued, so that each counts once."""
        for search in searches:
            continued = []
            for found in self._matches(search):
                if found.at_head and not found.conversation.continued:
                    return found
                continued.append(found)
            if continued:  # a retry or a branch
                return max(reversed(continued), key=lambda found: (found.at_head, not found.conversation.in_flight))
        return None

    def _matches(self, search: _Search) -> Iterator[Found]:
        """Page by page."""
        repo, key, before = self._repo, search.key, ""
        for _ in range(_MAX_PAGES):
            page = repo.links("reply", key)
            pointer = [link for link in page[:1] if not link.target]
            links = [link for link in page[len(pointer) :] if search.matches(link)]
            recent = [link for link in links if links[-1].at - link.at <= _SAME_ORDER_SECONDS]
            if len(links) > 1:
                repo.prefetch(conversations=[link.target for link in links])
            used_up = len(links) + len(pointer) == len(page)
            for link in [*recent, *reversed(links[: len(links) - len(recent)])]:
                if conversation := repo.conversation(link.target):
                    found = Found(conversation, conversation.head == link.turn)
                    used_up &= not found.at_head
                    if search.accept(found):
                        yield found
            if before and used_up:
                self._skips[before] = pointer
            else:
                before = key
            if not pointer:
                return
            key = pointer[0].turn
