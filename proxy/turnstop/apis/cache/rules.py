"""The rules of the prompt cache that serves a request, from the providers' guides."""

import re
from typing import NamedTuple

from turnstop.apis.base import Api
from turnstop.apis.converse import Converse
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import obj
from turnstop.apis.messages import Messages
from turnstop.apis.openai import OpenAiApi

_MINUTE, _HOUR = 60, 3600
_KEPT_IN_MEMORY = re.compile(r"gpt-4o|(?:^|/)o\d")  # OpenAI's models from before its longer retention


class Rules(NamedTuple):
    lifetime: int  # seconds after its last use, past which an entry may be gone
    settings: tuple[str, ...] = ()  # the fields that an entry depends on, each with at most one dot
    mark: bytes = b""  # the key of a cache mark, in quotes
    needs_mark: bool = False
    promised: bool = True  # an entry can be counted on for its lifetime
    takes_mark: bool = False  # turnstop can add one


_CLAUDE_BY_GATEWAY = Rules(
    5 * _MINUTE, ("tool_choice", "thinking", "reasoning", "reasoning_effort"), b'"cache_control"', needs_mark=True
)
_CLAUDE = _CLAUDE_BY_GATEWAY._replace(
    settings=("tool_choice", "thinking", "output_config.effort", "speed"), takes_mark=True
)
_CONVERSE = Rules(
    5 * _MINUTE,
    tuple(f"additionalModelRequestFields.{key}" for key in ("thinking", "reasoning_config", "output_config")),
    b'"cachePoint"',
    needs_mark=True,
    takes_mark=True,
)
_SHARED = ("parallel_tool_calls", "service_tier", "prompt_cache_key")
_CHAT = Rules(
    30 * _MINUTE, (*_SHARED, "response_format", "verbosity", "reasoning_effort"), b'"prompt_cache_breakpoint"'
)
_RESPONSES = _CHAT._replace(settings=(*_SHARED, "text.format", "text.verbosity", "reasoning.effort"))
_BEST_EFFORT = Rules(24 * _HOUR, promised=False)


def rules_for(api: Api, document: Document, model: str) -> Rules:
    if isinstance(api, Messages):
        return _CLAUDE
    if isinstance(api, Converse):
        return _CONVERSE
    if not isinstance(api, OpenAiApi) or "gemini" in model:
        return _BEST_EFFORT
    if "claude" in model:
        return _CLAUDE_BY_GATEWAY
    rules = _RESPONSES if api.name == "responses" else _CHAT
    if options := obj(document.get("prompt_cache_options")):
        lifetime = 12 * _HOUR if options.get("ttl") == "12h" else rules.lifetime
        return rules._replace(lifetime=lifetime, needs_mark=options.get("mode") == "explicit")
    if _KEPT_IN_MEMORY.search(model) or document.get("prompt_cache_retention") in ("in_memory", "in-memory"):
        return rules._replace(lifetime=5 * _MINUTE)
    return rules if "gpt-5" in model else rules._replace(promised=False)
