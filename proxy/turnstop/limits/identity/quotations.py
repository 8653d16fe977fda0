"""A request that quotes a fresh reply joins its run, so that calls which feed each other share one budget.

A quotation is weak evidence and lasts only for `prompt_gap`. So its digests are kept in one proxy's memory, which the
rules are given, and not in the store. Each change to that memory can be made twice, as when a transaction is retried.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count, islice
from typing import NamedTuple

from msgspec import Struct, field

from turnstop.limits.identity.sample import Held, words
from turnstop.model import Reply

MAX_QUOTERS = 4  # after these a reply is a template, such as a rubric for a batch
_MIN_CHARACTERS, _END_CHARACTERS = 40, 200
_MAX_ARGUMENTS = 6
_MAX_REPLIES = 4000  # in each of two generations
_MAX_SAME_TEXT = 64
_MAX_PROBES = 2000
_LONGEST_SECONDS = 3600  # with no `prompt_gap`
_STRING_LITERAL = re.compile(
    r"""(?:[(\[=]|["'][:,])\s*+  # where a value stands in JSON, or an argument in code
    f?(\"{3}|'{3}|["'])
    ((?:(?!\1)[^\\]|\\.){40,}+)  # up to its closing quote, or to the end of the text that is kept""",
    re.VERBOSE | re.DOTALL,
)

Words = Sequence[bytes]


def lifetime(prompt_gap: float | None) -> float:
    return _LONGEST_SECONDS if prompt_gap is None else prompt_gap


class Source(Struct, eq=False, gc=False):
    """A reply that may be quoted."""

    run: str
    conversation: str
    turn: str
    at: float
    one_shot: bool
    linked_run: str = ""  # the run that a one-shot call quoted without joining it
    quoted_runs: Sequence[str] = ()  # as its conversation's
    hands_off: bool = False  # its arguments reach another agent only after its calls have been answered
    quoters: list[tuple[str, str]] = field(default_factory=list)  # a request's digest, and its turn unless that failed

    def was_quoted_by(self, request: str, turn: str) -> bool:
        return (request, turn) in self.quoters or (request, "") in self.quoters

    def claim(self, request: str, turn: str) -> None:
        """Take one of the places for conversations that quote this reply. A retry takes its first attempt's."""
        if (request, "") in self.quoters:
            self.quoters[self.quoters.index((request, ""))] = request, turn
        elif (request, turn) not in self.quoters:
            self.quoters.append((request, turn))

    def expect_retry(self, turn: str) -> None:
        self.quoters = [(request, "" if own == turn else own) for request, own in self.quoters]


class Quotable(NamedTuple):
    """What of a reply may be quoted."""

    new: Sequence[Words]
    repeated: Sequence[Words] = ()  # its request held these, so they count only if its conversation said them first
    arguments: Sequence[str] = ()  # each counts as the whole of a first message


class _Generation(Struct):
    started: float
    replies: int = 0
    last_at: dict[str, float] = field(default_factory=dict)  # by caller: when its last reply came
    longest: set[int] = field(default_factory=set)  # each quotation's longest word, which few texts have by chance
    # By that word and its neighbour: where the word stands, and the quotation's length.
    places: dict[int, tuple[tuple[int, int], ...]] = field(default_factory=dict)
    sources: dict[int, tuple[Source, ...]] = field(default_factory=dict)  # by a whole quotation and its caller


class RecentReplies:
    def __init__(self) -> None:
        self._generations = [_Generation(0)]

    def add(self, caller: str, source: Source, quotable: Quotable, lifetime: float) -> None:
        own = [each for each in quotable.repeated if self._has_said(source, hash((caller, *each)))]
        newest = self._generations[0]
        if source.at - newest.started > lifetime or newest.replies >= _MAX_REPLIES:
            self._generations = [_Generation(source.at), newest]
            newest = self._generations[0]
        newest.replies += 1
        if quotable.new or own or quotable.arguments:
            newest.last_at[caller] = source.at
        keys = [hash((caller, argument.strip())) for argument in quotable.arguments]
        for quotation in (*quotable.new, *own):
            at = quotation.index(max(quotation, key=len))
            newest.longest.add(hash(quotation[at]))
            pair = hash(tuple(quotation[at : at + 2]))
            if (at, len(quotation)) not in (places := newest.places.get(pair, ())):
                newest.places[pair] = (*places, (at, len(quotation)))
            keys.append(hash((caller, *quotation)))
        for key in keys:
            others = [each for each in newest.sources.get(key, ()) if each.conversation != source.conversation]
            newest.sources[key] = (*others[1 - _MAX_SAME_TEXT :], source)

    def _sources(self, key: int, since: float) -> list[Source]:
        return [each for kept in self._generations[::-1] for each in kept.sources.get(key, ()) if each.at >= since]

    def _has_said(self, source: Source, key: int) -> bool:
        return any(other.conversation == source.conversation for other in self._sources(key, 0))

    def briefs(self, caller: str, message: str, since: float) -> list[Source]:
        """The replies that had this whole message as an argument, oldest first."""
        return self._sources(hash((caller, message.strip())), since)

    def has_any(self, caller: str, since: float) -> bool:
        return any(generation.last_at.get(caller, -1) >= since for generation in self._generations)

    def quoted(self, caller: str, text: bytes, since: float) -> list[list[Source]]:
        """For each quotation in the text, the replies that it may be from, oldest first."""
        keys = set(islice(self._candidates(caller, words(text), since), _MAX_PROBES))
        return [sources for key in keys if (sources := self._sources(key, since))]

    def _candidates(self, caller: str, text: Words, since: float) -> Iterator[int]:
        for generation in self._generations:
            if generation.last_at.get(caller, -1) < since or generation.longest.isdisjoint(map(hash, text)):
                continue
            for at in reversed(list(compress(count(), map(generation.longest.__contains__, map(hash, text))))):
                for pair in (tuple(text[at : at + 2]), (text[at],)):
                    for before, length in generation.places.get(hash(pair), ()):
                        yield hash((caller, *text[at - before : at - before + length]))


def choose(
    quoted: Sequence[Sequence[Source]], request: str, turn: str, is_pending: Callable[[Source], bool]
) -> Source | None:
    """The newest quoted reply that is pending and no template. Of equal replies in several runs, one not yet quoted."""
    chosen: list[tuple[bool, Source]] = []
    for sources in quoted:
        if common := len({source.run for source in sources}) > 1:
            own = [each for each in sources if each.was_quoted_by(request, turn)]
            candidates = own or [source for source in sources if not source.quoters]
        else:
            candidates = list(sources[-1:])
        chosen += [(common, source) for source in candidates]
    # A reply that only one run was given comes first. Equal ones are taken in the order of their coming.
    chosen.sort(key=lambda each: (each[0], each[1].at if each[0] else -each[1].at))
    has_room = (each for _, each in chosen if len(each.quoters) < MAX_QUOTERS or each.was_quoted_by(request, turn))
    return next(filter(is_pending, islice(has_room, _MAX_SAME_TEXT)), None)


def quotations_of(reply: Reply, tokens: Sequence[str], held: Held) -> Quotable:
    """What counts as a quotation of this reply. `tokens` stand for its opaque values."""
    # A model that calls no tool writes its arguments as text: the fields of a structured answer, or strings in code.
    strings = _strings([call.arguments for call in reply.calls]) if reply.calls else _string_literals(reply.text)
    arguments = list(islice(strings, _MAX_ARGUMENTS))
    texts = [(reply.text, reply.text_end or reply.text), *zip(arguments, arguments, strict=True)]
    found: list[Words] = []
    for start, end in texts:
        start, end = start.strip(), end.strip()
        if len(start) > _END_CHARACTERS:  # without the words that the cuts went through
            found += [_words(start[:_END_CHARACTERS])[:-1], _words(end[-_END_CHARACTERS:])[1:]]
        elif len(start) >= _MIN_CHARACTERS:
            found.append(_words(start))
    found = [each for each in found if sum(map(len, each)) >= _MIN_CHARACTERS // 2]
    repeated = [each for each in found if each in held]
    new = [*(each for each in found if each not in repeated), *filter(None, map(_words, tokens))]
    return Quotable(new, repeated, arguments if reply.calls else ())


def _words(text: str) -> Words:
    return words(text.encode(errors="ignore"))


def _strings(values: list[object]) -> Iterator[str]:
    """The long strings at any depth, outermost first."""
    for value in islice(values, 256):
        if isinstance(value, dict | list):
            values += islice(value.values() if isinstance(value, dict) else value, 256)
        elif isinstance(value, str) and len(value) >= _MIN_CHARACTERS:
            yield value


def _string_literals(text: str) -> Iterator[str]:
    has_quotes = '"' in text or "'" in text
    return (match[2] for match in _STRING_LITERAL.finditer(text if has_quotes else ""))
