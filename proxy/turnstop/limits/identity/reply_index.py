"""Find the earlier reply that a request continues, by what its history holds of that reply.

A reply has three keys: its last call's id, its content with the first prompt, and its content alone. The first key
survives a trimmed history, the second survives rewritten ids, and the third survives both. A text reply is also indexed
by the request that it answered, since agents that parse their actions from text edit the reply afterwards.

Any number of conversations may share a key. Its newest links are in one record, and the rest in a chain of pages.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from turnstop.digest import digest
from turnstop.limits.identity import opaque_index
from turnstop.limits.identity.found import Found, Sender
from turnstop.limits.request import ReplyFingerprint, RequestSummary, fingerprint_of
from turnstop.limits.state.conversations import Link
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply

_EMPTY = ":empty"
_PAGE_SIZE = 16
_MAX_PAGES = 64  # searched for one request
_EDITS_FOLLOWED_SECONDS = 600  # after this, a match is as likely to be a quoted example as a continuation
_SAME_ORDER_SECONDS = 60  # identical conversations answered within this time are assumed to continue in order


_Accept = Callable[[Found], bool]


def _keys(fingerprint: ReplyFingerprint, first_prompt: str) -> tuple[str, str, str]:
    """A reply's three keys. The last two share a prefix, so that a store keeps them side by side."""
    prompt_key = f"{fingerprint.content}:{first_prompt}"
    # A short or missing id means nothing alone, but tells the reply from a twin's that has another id.
    needs_content = fingerprint.has_call and not fingerprint.unique_id
    id_key = f"{prompt_key}:id:{fingerprint.call_id}" if needs_content else fingerprint.call_id
    return id_key, prompt_key, fingerprint.content


def _request_key(first_prompt: str, context: str, depth: int) -> str:
    return f"{first_prompt}:{context}:{depth}"


def keys_to_look_up(summary: RequestSummary) -> list[str]:
    if summary.prompt.continues:
        return [digest(summary.prompt.continues)]
    keys = list(_keys(summary.newest_reply, summary.first_prompt_hash)) if summary.newest_reply else []
    return keys if summary.results or summary.depth < 2 else [*keys, _request_key(*summary.previous_request()) + _EMPTY]


def keys_to_index(
    turn: AdmittedTurn, reply: Reply, now: float, is_example: Callable[[ReplyFingerprint], bool]
) -> tuple[Link, dict[str, bool]]:
    """A link to the reply, and its keys, each with whether it keeps older links too."""
    link = Link(turn.conversation, turn.id, now, "", turn.first_prompt_hash, turn.context, turn.depth)
    keys = {digest(name): False for name in (reply.id, turn.provider_conversation) if name}
    request_key = _request_key(turn.first_prompt_hash, turn.context, turn.depth)
    if fingerprint := fingerprint_of(reply.text, [call for call in reply.calls if not call.alternative]):
        link.content = fingerprint.content
        id_key, *by_content = _keys(fingerprint, turn.first_prompt_hash)
        if is_example(fingerprint):  # every request with these examples holds it, so its content shows nothing
            keys |= dict.fromkeys([id_key, request_key], True)
        else:
            keys |= dict.fromkeys([id_key, *by_content, "" if reply.calls else request_key], True)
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
    def __init__(self, repo: Repository, summary: RequestSummary, sender: Sender) -> None:
        self._repo, self._summary, self._sender = repo, summary, sender
        self._skips: dict[str, list[Link]] = {}  # by page: a pointer past the pages that have nothing left to continue

    def by_reply(self) -> Found | None:
        """Of the history's last replies, by one whose run is still going, or else by the newest that is known."""
        summary = self._summary
        if summary.prompt.continues:
            return self._best([_Search(digest(summary.prompt.continues), lambda link: True, lambda found: True)])
        if not (newer := summary.newest_reply):
            return None
        best = self._by_fingerprint(newer)
        if (best and self._is_going(best)) or not summary.older_replies():
            return best
        first_prompt = summary.first_prompt_hash
        keys = [key for reply in summary.older_replies() for key in _keys(reply, first_prompt)]
        self._repo.prefetch(replies=[*keys, *map(self._answered, summary.replies())])
        for reply in summary.older_replies():
            if found := self._by_fingerprint(reply):
                if found.at_head and (not best or self._is_going(found)):
                    return Found(found.conversation)
                if not best and found.conversation.context == newer.context:  # the client has rewritten the newer reply
                    return Found(found.conversation)
            newer = reply
        return best

    def _is_going(self, found: Found) -> bool:
        conversation = found.conversation
        if conversation.reply == "calls":
            return found.at_head
        return found.at_head and not ((run := self._repo.run(conversation.run)) and run.closed)

    def _by_fingerprint(self, reply: ReplyFingerprint) -> Found | None:
        indexed = any(self._repo.links("reply", key) for key in _keys(reply, self._summary.first_prompt_hash) if key)
        return self._best(self._searches(reply)) if indexed else None

    def by_request(self) -> Found | None:
        """By an earlier request, if the client has edited its reply, or that reply had no text and no call."""
        summary = self._summary
        if summary.depth < 2:
            return None

        def recent(link: Link) -> bool:
            return self._repo.now - link.at < _EDITS_FOLLOWED_SECONDS

        def idle(found: Found) -> bool:
            conversation = found.conversation
            return found.at_head and not conversation.in_flight and self._sender.has_key_of(conversation)

        keys = [] if summary.results else [_request_key(*summary.previous_request()) + _EMPTY]
        return self._best([_Search(key, recent, idle) for key in (*keys, *map(self._answered, summary.replies()))])

    def _answered(self, reply: ReplyFingerprint) -> str:
        """The key of the request that this reply answered."""
        return _request_key(self._summary.first_prompt_hash, reply.context, reply.depth)

    def shortened_chains(self) -> list[tuple[str, list[Link]]]:
        """The entries that spare later searches the pages which this one found used up."""
        return [(key, [*pointer, *self._repo.links("reply", key)[1:]]) for key, pointer in self._skips.items()]

    def _searches(self, reply: ReplyFingerprint) -> list[_Search]:
        """From the strongest evidence to the weakest."""
        summary, sender, first_prompt = self._summary, self._sender, self._summary.first_prompt_hash
        id_key, prompt_key, content_key = _keys(reply, first_prompt)

        def own(found: Found) -> bool:
            """An application may open each chat with words that a stranger once got as a reply."""
            other = found.conversation
            if not reply.plain or (reply.context and (summary.older_replies() or sender.session)):
                return True
            return sender.has_key_of(other) and other.system in (None, summary.system_checksum())

        def at_head_by_prompt(found: Found) -> bool:
            """A short reply could be a few-shot example, so it matches only a conversation seen from its start."""
            return found.at_head and (reply.distinctive or not found.conversation.joined_midway) and own(found)

        def at_head_with_key(found: Found) -> bool:
            return found.at_head and sender.has_key_of(found.conversation) and own(found)

        # Some hosts give every call the same id. So in another history it counts only if no second reply had it.
        by_id = self._repo.links("reply", id_key) if reply.unique_id else []
        if len(by_id) == 1 and (by_id[0].content == reply.content or by_id[0].context == reply.context):
            if by_id[0].first_prompt_hash == first_prompt or by_id[0].context == reply.context:
                return [_Search(id_key, lambda link: True, own)]
            if not opaque_index.is_shared(self._repo, reply.unique_id):
                return [_Search(id_key, lambda link: True, lambda found: sender.has_key_of(found.conversation))]
        whole = (reply.content, first_prompt, reply.context, reply.depth)

        def identical(link: Link) -> bool:
            return (link.content, link.first_prompt_hash, link.context, link.depth) == whole

        return [
            # The same id comes first, or a twin would take the conversation that another finds by its unique id.
            *([_Search(id_key, identical, own)] if id_key else []),
            _Search(prompt_key, identical, own),
            _Search(prompt_key, lambda link: link.context == reply.context, own),
            # A history that begins with the reply has no first prompt to tell its conversation from a stranger's.
            _Search(prompt_key, lambda link: reply.depth > 0, at_head_by_prompt),
            # Under another first prompt, what came before the reply must be the same, or have been trimmed away.
            _Search(content_key, lambda link: reply.context in ("", link.context), at_head_with_key),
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
                    found = Found(conversation, link.turn)
                    used_up &= not found.at_head
                    if self._sender.may_continue(conversation) and search.accept(found):
                        yield found
            if before and used_up:
                self._skips[before] = pointer
            else:
                before = key
            if not pointer:
                return
            key = pointer[0].turn
