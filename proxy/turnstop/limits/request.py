"""Summarize a request for identification. Only the start and the end of its history are read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from zlib import crc32

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from turnstop import clients
from turnstop.digest import digest
from turnstop.limits.authorship import holds_action
from turnstop.limits.signatures import is_error, signature
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult

_REPLIES_TRIED = 3  # the newest may be a prefill, a filler, or a reply that was cut short
_SAMPLE = 512
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_DISTINCTIVE_TEXT = 32
_LONGEST_GREETING = 200
# A part of a call's id that no host would give twice: not a word, a counter or a row of zeros.
_RANDOM = re.compile(r"\b(?![a-z]{1,12}+\b|[A-Z]{1,12}+\b|[A-Z][a-z]{1,12}+\b|0000)[A-Za-z0-9]{6,}+")


class ExplicitIds(Struct, frozen=True):
    """The session and run ids given by the URL prefix, the headers or the settings."""

    session: str = ""
    run: str = ""

    @property
    def run_id(self) -> str:
        return f"{self.session}:{self.run}" if self.session and self.run else self.run


class ClientHints(Struct, frozen=True):
    """What a client's own headers say, as digests."""

    session: str = ""
    parent: str = ""  # the parent agent, which may itself be a sub-agent of the real session
    sub_agent: str = ""
    thread: str = ""  # empty for a session's first
    prompt: str = ""
    compaction: bool = False
    automatic: bool = False  # the client wrote this prompt by itself
    helper: bool = False
    key: str = ""  # too short a digest to stand for the key; it only tells two apart
    caller: str = ""  # its address, key and user agent
    client: str = ""  # the program's name, if it is a known one


def read_hints(headers: Mapping[str, str], address: str = "", query: str = "") -> ClientHints:
    user_agent = headers.get("user-agent", "")
    # A signature (AWS) differs with each request, and follows the key's id after a slash.
    keys = [*(headers.get(name, "").partition("/")[0] for name in _KEY_HEADERS), query.partition("key=")[2]]
    key, caller = digest(*keys)[:6], digest(address, user_agent, *keys)
    name = next(
        (each.name for each in clients.CLIENTS if each.user_agent and user_agent.startswith(each.user_agent)), ""
    )
    for client in clients.CLIENTS:
        if client.session_header and (session := headers.get(client.session_header)):
            break
    else:
        return ClientHints(key=key, caller=caller, client=name)
    parent = headers.get(client.parent_header or "", "")
    agent, thread = "", headers.get(client.thread_header or "", session)
    if headers.get(client.sub_agent_header or ""):
        agent = headers.get(client.agent_header or "", "")
        agent = digest(client.name, agent if parent else f"{session} {agent}")
    try:
        metadata = msgspec.json.decode(headers[client.metadata_header or ""], type=dict)
    except (KeyError, ValueError, RecursionError):
        metadata = {}
    prompt, marks = metadata.get(client.prompt_field), list(metadata.items())
    return ClientHints(
        session=f"{client.name}-{digest(parent or session)}",
        parent=digest(client.name, parent) if parent else "",
        sub_agent=agent,
        thread="" if agent or thread == session else digest(thread),
        prompt=digest(prompt) if prompt and isinstance(prompt, str) else "",
        compaction=client.compaction_field in marks,
        helper=client.helper_field in marks,
        automatic=client.automatic_field in marks,
        key=key,
        caller=caller,
        client=name or (client.name if metadata else ""),  # other programs use the same session headers
    )


class ReplyFingerprint(Struct, frozen=True):
    """The parts of a reply that clients keep unchanged in their history."""

    content: str
    call_id: str
    distinctive: bool  # unlikely to occur in another conversation
    context: str = ""  # a digest of the message or result that the reply answered
    depth: int = 0
    has_call: bool = False
    unique_id: str = ""  # the call's id, if it looks like one that no other call has
    plain: bool = False  # a short text with no action in it

    @property
    def greets(self) -> bool:
        """Whether it may be a greeting that an application opens each of its chats with."""
        return self.plain and not self.context


def looks_unique(call_id: str) -> bool:
    return len(call_id) >= 12 and _RANDOM.search(call_id[:128].replace("_", " ")) is not None


def fingerprint_of(text: str, calls: Sequence[ToolCall]) -> ReplyFingerprint | None:
    if calls:
        last = calls[-1]
        return ReplyFingerprint(
            signature(last),
            digest(last.id, last.name) if last.id else "",
            True,
            has_call=True,
            unique_id=last.id if looks_unique(last.id) else "",
        )
    compact = "".join(text[: 8 * _SAMPLE].split())[:_SAMPLE]
    plain = len(compact) <= _LONGEST_GREETING and not holds_action(text[: 8 * _SAMPLE])
    return ReplyFingerprint(digest(compact), "", len(compact) >= _DISTINCTIVE_TEXT, plain=plain) if compact else None


def typed_text(entry: HistoryItem) -> list[str]:
    """User text that a person may have typed."""
    if entry.role != "user":
        return []
    return [
        text for text in entry.texts if (head := text[:_SAMPLE].lstrip()) and not head.startswith(clients.BOILERPLATE)
    ]


class RequestSummary:
    def __init__(self, prompt: ModelRequest, raw_items: Sequence[Raw] = (), raw_fields: bytes = b"") -> None:
        """`raw_items` is the history as it was sent, and `raw_fields` the request's other short fields."""
        self.prompt, self.raw_items, self.raw_fields = prompt, raw_items, raw_fields
        entries = prompt.entries
        self.depth = len(entries)
        self.tail_start = _start_of(entries, self.depth, model=False)
        self.reply_start = _start_of(entries, self.tail_start, model=True)
        tail = entries[self.tail_start :]
        self.results: list[ToolResult] = [result for entry in tail for result in entry.results]
        self.has_history = bool(self.tail_start or self.results or prompt.continues)
        self.context = _context(entries, self.depth)
        self._replies = _fingerprints(entries, self.tail_start)
        self.newest_reply = next(self._replies, None)
        self._older: list[ReplyFingerprint] = []

        head = entries[: next((at for at in range(self.depth) if entries[at].role == "model"), self.depth)]
        self.first_prompt_hash = digest(*(text for entry in head for text in typed_text(entry)))
        instructions = (text for entry in head if entry.role == "system" for text in entry.texts)
        self._instructions = (prompt.system, tuple(instructions))
        system = (
            self._instructions[1][0][:_SAMPLE] if self._instructions[1] else prompt.system[:_SAMPLE].decode("latin-1")
        )
        self.client = next((each.name for each in clients.BY_SYSTEM_PROMPT if str(each.system_prompt) in system), "")

        last_results = max((at for at, entry in enumerate(tail) if entry.results), default=0)
        typed = [text for entry in tail[last_results:] for text in typed_text(entry)]
        newest = typed[-1][: 4 * _SAMPLE] if typed else ""
        self.compaction = prompt.compaction or (bool(typed) and any(mark in newest for mark in clients.COMPACTIONS))
        self.has_new_text = bool(typed) and not self.compaction and not any(mark in newest for mark in clients.NOTICES)
        if not typed and not self.results and not self.compaction:  # an image or a file may be all of a prompt
            self.has_new_text = any(entry.role == "user" and not any(entry.texts) for entry in tail)
        self.typed = typed
        self.helper = any(mark in system for mark in clients.HELPER_INSTRUCTIONS) or any(
            text.startswith(clients.HELPER_PROMPTS) for entry in tail[last_results:] for text in entry.texts
        )
        reply = (self.newest_reply.content, self.newest_reply.call_id) if self.newest_reply else ()
        # A retry has the same digest, even if the client has removed its system messages.
        self.last_request_hash = digest(*reply, prompt.continues, str(len(self.results)), *typed)

    def older_replies(self) -> list[ReplyFingerprint]:
        """Newest first. Few turns need them, since most are found by their newest reply."""
        self._older += self._replies
        return self._older

    def replies(self) -> list[ReplyFingerprint]:
        return [self.newest_reply, *self.older_replies()] if self.newest_reply else []

    def context_at(self, depth: int) -> str:
        """The context that a request had which ended at this depth."""
        return _context(self.prompt.entries, depth)

    def words(self) -> str:
        """A digest of the newest thing that was typed."""
        return digest(self.typed[-1].strip())[:12] if self.typed else ""

    def follows_an_ended_prompt(self) -> bool:
        """Whether the client says that a person ended the prompt before, and has gone on."""
        if not (self.has_new_text or self.compaction):
            return False
        # A gateway may have joined the blocks, and the mark of a tool that was cut short may be its result.
        *before, newest = [*(result.text for result in self.results[-1:]), *self.typed] or [""]
        rest = _after_mark(newest)
        return any(_after_mark(text) is not None for text in before) if rest is None else bool(rest)

    def system_checksum(self) -> int:
        system_field, among_entries = self._instructions
        return crc32("".join(among_entries).encode(errors="ignore"), crc32(system_field))

    def previous_request(self) -> tuple[str, str, int]:
        """The first prompt, context and depth that the request before this one had, if its reply left no trace."""
        entries = self.prompt.entries
        end = self.depth - 1 if self.depth - self.tail_start > 1 and self.typed else self.reply_start
        head = () if self.tail_start else (text for entry in entries[:end] for text in typed_text(entry))
        return self.first_prompt_hash if self.tail_start else digest(*head), _context(entries, end), end

    def reports_error(self) -> bool:
        """Whether the newest results, or user text sent in place of a result, report an error."""
        tail = self.prompt.entries[self.tail_start :]
        return any(
            map(is_error, [*self.results, *(ToolResult("", text) for entry in tail for text in typed_text(entry))])
        )

    def setup(self) -> str:
        """A digest of the first prompt and the system prompt."""
        system_field, among_entries = self._instructions
        return digest(self.first_prompt_hash, system_field.decode("latin-1"), *among_entries)


def _after_mark(text: str) -> str | None:
    """The start of what follows the line with which a client ends a prompt; None if the text starts otherwise."""
    first, _, rest = text[:_SAMPLE].lstrip().partition("\n")
    return rest.strip() if first.startswith(clients.PROMPT_ENDS) else None


def _start_of(entries: Sequence[HistoryItem], end: int, *, model: bool) -> int:
    """The start of the consecutive items before `end` that are the model's, or with `model=False` are not."""
    while end and (entries[end - 1].role == "model") == model:
        end -= 1
    return end


def _context(entries: Sequence[HistoryItem], end: int) -> str:
    for at in range(end - 1, -1, -1):
        entry = entries[at]
        if entry.role == "model":
            break
        if texts := [result.text for result in entry.results] or typed_text(entry):
            return digest(texts[-1][:_SAMPLE], texts[-1][-_SAMPLE:])
    return ""


def _fingerprints(entries: Sequence[HistoryItem], end: int) -> Iterator[ReplyFingerprint]:
    """Fingerprints of the last replies in the history, newest first."""
    for _ in range(_REPLIES_TRIED):
        start = _start_of(entries, end, model=True)
        reply = entries[start:end]
        text = "".join(text for entry in reply for text in entry.texts)
        if fingerprint := fingerprint_of(text, [call for entry in reply for call in entry.calls]):
            yield replace(fingerprint, context=_context(entries, start), depth=start)
        end = _start_of(entries, start, model=False)
        if not end:
            break
