"""Find the earlier reply that a request continues, in a fixed number of look-ups.

A reply is filed under its last call's id, under its content with the conversation's opening, and under its content
alone. The first survives a trimmed history, the second survives rewritten ids, and the third survives both. A reply in
text is also filed under what it answered, since agents that take their actions from text edit it afterwards.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from turnstop.digest import digest
from turnstop.limits.identity.request import ReplyFingerprint, RequestSummary, fingerprint_of
from turnstop.limits.state.records import AdmittedTurn, Conversation, ReplyRef
from turnstop.limits.state.repository import Repository
from turnstop.model import Reply

TWINS_KEPT = 128  # conversations with one opening that got the very same reply
STRANGERS_KEPT = 8
ASKERS_KEPT = 32  # conversations that asked the very same thing
_EDITS_FOLLOWED_SECONDS = 600  # later, a request is as likely to quote the question as an example
_TOGETHER = 60  # twins that were answered this close together are taken to come back in the same order


class Found(NamedTuple):
    conversation: Conversation
    at_head: bool  # it continues the conversation's newest reply


def _keys(echo: ReplyFingerprint, opening: str) -> tuple[str, str, str]:
    """They share a prefix, so that a store keeps them side by side."""
    return echo.call_id, f"{echo.content}:{opening}", echo.content


def _question_key(opening: str, context: str, depth: int) -> str:
    return f"{opening}:{context}:{depth}"


def keys_sought(summary: RequestSummary) -> list[str]:
    if summary.prompt.continues:
        return [digest(summary.prompt.continues)]
    return [key for echo in summary.fingerprints for key in _keys(echo, summary.opening) if key]


def keys_filed(ticket: AdmittedTurn, reply: Reply) -> tuple[ReplyRef, dict[str, int]]:
    """The link to a reply, and the keys that it goes under, each with how many links it keeps."""
    link = ReplyRef(ticket.conversation, ticket.turn, 0, "", ticket.opening, ticket.context, ticket.depth)
    keys = {digest(name): 1 for name in (reply.id, ticket.provider_conversation) if name}
    if echo := fingerprint_of(reply.text, [call for call in reply.calls if not call.alternative]):
        link.content = echo.content
        keys |= zip(_keys(echo, ticket.opening), (STRANGERS_KEPT, TWINS_KEPT, STRANGERS_KEPT), strict=True)
        if not reply.calls:
            keys[_question_key(ticket.opening, ticket.context, ticket.depth)] = ASKERS_KEPT
    keys.pop("", None)
    return link, keys


def file(repo: Repository, link: ReplyRef, keys: dict[str, int]) -> None:
    link.at = repo.now
    for key, most in keys.items():
        others = [other for other in repo.links(key) if other.conversation != link.conversation]
        repo.save_links(key, [*others, link][-most:])


def find(repo: Repository, summary: RequestSummary, fits: Callable[[Conversation], bool]) -> Found | None:
    if summary.prompt.continues:
        return _best(repo, repo.links(digest(summary.prompt.continues)), lambda found: fits(found.conversation))
    for echo in summary.fingerprints:
        if found := _find_echo(repo, echo, summary.opening, fits):
            # Behind a newer reply that cannot be recognised, the conversation has still moved on.
            return found if echo is summary.fingerprints[0] else found._replace(at_head=True)
    return _find_edited(repo, summary, fits) if summary.fingerprints and not summary.results else None


def _find_edited(repo: Repository, summary: RequestSummary, fits: Callable[[Conversation], bool]) -> Found | None:
    echo = summary.fingerprints[0]
    askers = repo.links(_question_key(summary.opening, echo.context, echo.depth))
    recent = [link for link in askers if repo.now - link.at < _EDITS_FOLLOWED_SECONDS]
    return _best(
        repo, recent, lambda found: found.at_head and not found.conversation.in_flight and fits(found.conversation)
    )


def _find_echo(
    repo: Repository, echo: ReplyFingerprint, opening: str, fits: Callable[[Conversation], bool]
) -> Found | None:
    id_key, opening_key, content_key = _keys(echo, opening)

    def sure(found: Found) -> bool:
        return fits(found.conversation)

    def likely(found: Found) -> bool:
        return found.at_head and sure(found)

    def likely_by_opening(found: Found) -> bool:
        """A short reply may as well be a few-shot example, unless the conversation was seen from its start."""
        return likely(found) and (echo.distinctive or not found.conversation.adopted)

    def searches() -> Iterator[tuple[list[ReplyRef], Callable[[Found], bool]]]:
        by_id = repo.links(id_key) if id_key else []
        yield [link for link in by_id if (link.content, link.opening) == (echo.content, opening)], sure
        twins = repo.links(opening_key)
        same_context = [link for link in twins if link.context == echo.context]
        yield [link for link in same_context if link.depth == echo.depth], sure
        yield same_context, sure
        # Some servers give every call the same id, so an id alone is not enough.
        yield [link for link in by_id if echo.content == link.content or echo.context == link.context], sure
        yield twins, likely_by_opening
        strangers = repo.links(content_key)
        yield [link for link in strangers if echo.context and link.context == echo.context], likely
        if echo.distinctive or not echo.context:
            yield strangers, likely

    return next((found for links, accept in searches() if links and (found := _best(repo, links, accept))), None)


def _best(repo: Repository, links: Sequence[ReplyRef], accept: Callable[[Found], bool]) -> Found | None:
    """Twins cannot be told apart, so each request takes one that no other has taken, and the counts come out right."""
    newest = links[-1].at if links else 0
    recent = [link for link in links if newest - link.at <= _TOGETHER]
    fallback = None
    for link in [*recent, *reversed(links[: len(links) - len(recent)])]:
        if not (conversation := repo.conversation(link.conversation)):
            continue
        found = Found(conversation, conversation.head == link.turn)
        if not accept(found):
            continue
        if found.at_head and not conversation.claimed:
            return found
        if fallback is None or (found.at_head, link in recent) >= (fallback.at_head, True):
            fallback = found
    return fallback
