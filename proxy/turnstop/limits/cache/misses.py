"""Whether a turn missed the prompt cache, and why."""

from turnstop.limits.cache.outlook import COMPACTED
from turnstop.limits.state.cache import Cause, Outlook
from turnstop.model import Reply, Usage

_TOLERATED = 0.1  # of the previous prompt
_COMPACTION = "context_compacted"
# What Anthropic and OpenAI say, if the client has asked them.
_DIAGNOSES: dict[str, Cause] = {
    "model_changed": ("model", ""),
    "tools_changed": ("tools", ""),
    "system_changed": ("system", ""),
    "messages_changed": ("history", ""),
    "input_changed": ("history", ""),
    "prompt_cache_key_changed": ("settings", "prompt_cache_key"),
    "text_format_changed": ("settings", "text.format"),
    "reasoning_effort_changed": ("settings", "reasoning.effort"),
    "verbosity_changed": ("settings", "text.verbosity"),
    "service_tier_changed": ("settings", "service_tier"),
}


def unread(expected: Outlook, reply: Reply) -> int:
    """The tokens of the previous prompt that were paid for again, if they are more than a tenth of it."""
    usage = reply.usage[0]
    tokens = min(expected.due, usage.prompt) - usage.cache_read
    return tokens if tokens > _TOLERATED * expected.due and not reply.estimated else 0


def asked_for_a_summary(expected: Outlook, reply: Reply) -> bool:
    """Of a turn that may be a compaction: the client took the tools away, so that the model could only write."""
    cause, detail = expected.cause
    no_tools = cause == "tools" and expected.prefix.tools == (0, 0)
    return not reply.calls and (no_tools or detail in ("tool_choice", "toolChoice"))


def diagnose(expected: Outlook, reply: Reply, *, host_caches: bool) -> Cause | None:
    """None for a compaction, and where nothing shows that a cache could have served the turn."""
    usage, own = reply.usage[0], expected.cause
    if reply.cache_diagnosis == _COMPACTION:
        return None
    if own[0] == "unknown" and usage.cache_read and expected.changes:
        own = expected.changes[0]  # it had seemed harmless, but the cache served only what stands before it
    if told := _DIAGNOSES.get(reply.cache_diagnosis):
        # To OpenAI the instructions are input too.
        finer = told[0] == own[0] != "settings" or (reply.cache_diagnosis, own[0]) == ("input_changed", "system")
        return own if finer else told
    if own[0] in ("history", "expired", "unknown", "not_requested") and usage.prompt <= COMPACTED * expected.due:
        return None
    if own[0] != "not_requested" and expected.served != reply.model:
        own = "model", ""
    if expected.seen_at_work or usage.cache_read or usage.cache_write:
        return own
    # A cache that was asked for, or that had no reason to miss, would have shown itself.
    would_show = own[0] in ("expired", "unknown") or expected.prefix.marks in ("setup", "history")
    return own if (host_caches or reply.reports_cache) and not would_show else None


def as_a_hit(usage: Usage, tokens: int) -> Usage:
    """The same turn, had it read those tokens."""
    return usage._replace(cache_read=usage.cache_read + tokens, cache_write=max(0, usage.cache_write - tokens))
