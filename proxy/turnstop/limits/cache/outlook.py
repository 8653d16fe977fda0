"""What a turn can expect of the prompt cache as it is admitted, and what it leaves there."""

from msgspec.structs import replace

from turnstop.limits.cache import prefixes
from turnstop.limits.cache.waste import FINAL_ANSWER
from turnstop.limits.state.cache import Cached, Cause, Outlook, Prefix
from turnstop.limits.state.conversations import Conversation
from turnstop.model import ModelRequest, PromptParts, Reply

COMPACTED = 0.75  # of the last request's items or tokens; a window that slides loses less
LEAST_CACHED = 512  # tokens, by any provider
_MOSTLY, _WHOLLY = 0.9, 0.98
_SAFE_SECONDS = 300  # where no lifetime is promised
_LOOKED_BACK = 10  # items, within which a cache that works by marks finds an older entry


def outlook(
    conversation: Conversation, prompt: ModelRequest, parts: PromptParts, now: float, *, continues: bool
) -> Outlook:
    """`continues` is false for a compaction, and for a branch that has only just left this conversation."""
    cached = conversation.cached
    prefix = prefixes.prefix_of(prompt, parts, cached.prefix if cached else None)
    if not cached:
        return Outlook(prefix)
    before, age = cached.prefix, now - cached.sent_at
    changes = list(prefixes.changes(before, prefix, parts))
    change = next((each for each in changes if each != cached.harmless), None)
    lives = age < (before.lifetime if before.promised else _SAFE_SECONDS)
    dropped_marks = prefix.marks == "none" and before.marks != "none" and not prompt.inherits_setup
    held = cached.held if lives and not dropped_marks else 0
    if change:
        held = int(held * _share_kept(change, before))
    shortened = 0 < prefix.depth <= COMPACTED * before.depth
    summarized = conversation.reply == "summary" and any(cause == "history" for cause, _ in changes)
    first_to_ask = before.marks == "none" and prefix.marks != "none"
    due = cached.prompt if continues and not (shortened or summarized or first_to_ask) else 0
    return Outlook(prefix, held, due, _cause(cached, prefix, change, age), cached.served, cached.seen_at_work, changes)


def _share_kept(change: Cause, before: Prefix) -> float:
    """Items differ in size, so only a change among the newest is taken to leave much."""
    cause, place = change
    lost = before.depth - int(place.partition("-")[0]) + 1 if cause == "history" else before.depth
    return 1 - lost / before.depth if cause == "history" and lost <= _LOOKED_BACK else 0


def _cause(cached: Cached, prefix: Prefix, change: Cause | None, age: float) -> Cause:
    caches_unasked = cached.prefix.marks == "none" and cached.held
    if prefix.marks == "none" and not caches_unasked:
        return "not_requested", ""
    if change:
        return change
    if age > cached.prefix.lifetime:
        return "expired", "pause" if cached.paused else ""
    return ("not_requested", "history") if prefix.marks == "setup" else ("unknown", "")


def forbid_tools(expected: Outlook) -> None:
    """For the turn of a final answer, where the cache depends on the choice of tools."""
    expected.prefix.settings = expected.prefix.settings | {FINAL_ANSWER: 1}
    if expected.cause[0] == "unknown":
        expected.cause = "settings", FINAL_ANSWER


def begin_pause(conversation: Conversation, now: float) -> bool:
    """Returns whether the conversation has changed."""
    cached = conversation.cached
    if not cached or cached.paused or now - cached.sent_at > cached.prefix.lifetime:
        return False
    conversation.cached = replace(cached, paused=True)
    return True


def left_in_cache(before: Cached | None, expected: Outlook, reply: Reply, sent_at: float) -> Cached | None:
    """A provider that reports no writes has cached all of this prompt if it read most of the last one."""
    usage, prefix = reply.usage[-1], expected.prefix
    if usage.prompt < LEAST_CACHED:
        return None
    read, held = usage.cache_read, usage.cache_read + usage.cache_write
    if not usage.cache_write and before and read >= _MOSTLY * before.prompt > 0:
        held = usage.prompt
    if usage.cache_write_1h or usage.cache_write_12h:
        prefix = replace(prefix, lifetime=3600 * (12 if usage.cache_write_12h else 1))
    lost_nothing = before and read >= _WHOLLY * before.prompt > 0
    # A change near the prompt's end loses next to nothing too, until the history has grown behind it.
    lost_its_end = before and 0 < read < _MOSTLY * before.prompt
    harmless = before.harmless if before and before.harmless in expected.changes and not lost_its_end else None
    harmless = expected.changes[0] if lost_nothing and expected.changes else harmless
    prompt = 0 if usage.searches else usage.prompt  # which is then a sum over several passes
    return Cached(prefix, sent_at, reply.model, prompt, held, expected.seen_at_work or held > 0, harmless)
