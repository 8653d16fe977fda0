"""What the two OpenAI formats share."""

import re
from urllib.parse import quote, unquote

from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import Object, obj, text
from turnstop.apis.usage import UNKNOWN, count, reported_cost, searches, share
from turnstop.model import Usage

_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/]+", re.IGNORECASE)


class OpenAiApi(Api):
    provider = "openai"

    def error(self, status: int, code: str, message: str) -> Object:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def pin_model(self, document: Document, path: str, model: str) -> str:
        """Set the deployment in the path too, since Azure ignores the model in the body."""
        return _DEPLOYMENT.sub(quote(model, safe=""), super().pin_model(document, path, model))


def requested_model(document: Document, path: str) -> str:
    """The model in the body, or else the Azure deployment in the path."""
    return text(document.get("model")) or (unquote(found[0]) if (found := _DEPLOYMENT.search(path)) else "")


def read_usage(usage: Object, tier: str, searched: int = 0) -> Usage:
    """Read either format's usage, under any of the names that compatible hosts use."""
    given = obj(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    made = obj(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    read = share(given, "cached_tokens") or share(
        usage, "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens"
    )
    write = share(given, "cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens") or share(
        usage, "cache_creation_input_tokens"
    )
    prompt, output = _totals(usage, read + write)
    lifetimes = obj(
        given.get("cache_write_tokens_details")
        or given.get("cache_creation_token_details")
        or usage.get("cache_creation")
    )
    hosted = usage.get("server_tool_use_details") or usage.get("server_tool_use")
    return Usage(
        prompt,
        output,
        read,
        write,
        cache_write_1h=share(lifetimes, "ephemeral_1h_input_tokens"),
        cache_write_12h=share(lifetimes, "ttl_12h_tokens"),
        input_audio=share(given, "audio_tokens"),
        cache_read_audio=share(obj(given.get("cached_tokens_details")), "audio_tokens"),
        input_image=share(given, "image_tokens"),
        output_audio=share(made, "audio_tokens"),
        output_image=share(made, "image_tokens"),
        searches=searches(hosted, "web_search_requests") or searched,
        tier=tier,
        reported_cost=reported_cost(usage),
    )


def _totals(usage: Object, cached: int) -> tuple[int, int]:
    prompt, output = count(usage, "prompt_tokens", "input_tokens"), count(usage, "completion_tokens", "output_tokens")
    total = count(usage, "total_tokens")
    if prompt == UNKNOWN or (total > 0 and prompt == output == 0):
        return (total - output, output) if 0 < output <= total else (UNKNOWN, output or UNKNOWN)
    # Gateways that use Anthropic's names for the cache may also, like Anthropic, leave it out of the prompt.
    as_anthropic = cached and share(usage, "cache_read_input_tokens", "cache_creation_input_tokens")
    if as_anthropic and (cached > prompt or total == prompt + cached + output):
        total += cached if total < prompt + cached else 0
        prompt += cached
    # Some hosts leave reasoning tokens out of the output, but the total always includes them.
    return prompt, max(output, total - prompt) if total > prompt else output
