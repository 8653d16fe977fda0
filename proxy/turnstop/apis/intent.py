"""Reads what a first request is for. The APIs spell it in a few ways that never clash, so one reader serves all."""

from turnstop.apis import lenient_json
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import Object, obj, objects, text
from turnstop.model import Intent

_SAMPLE_FIELDS = ("user", "safety_identifier", "seed", "random_seed", "metadata", "requestMetadata", "labels")
_CONFIGS = ("generationConfig", "generation_config", "options", "additionalModelRequestFields")


def intent_of(document: Document) -> Intent:
    configs = [obj(document.get(key)) for key in _CONFIGS]
    seeds = [lenient_json.dumps(config["seed"]) for config in configs if "seed" in config]
    return Intent(_forces_a_tool(document, configs), b",".join([*map(document.raw, _SAMPLE_FIELDS), *seeds]))


def _forces_a_tool(document: Document, configs: list[Object]) -> bool:
    """By its name, or by requiring a call where one tool is on offer."""
    config = obj(document.get("toolConfig") or document.get("tool_config"))
    choices = [
        *map(document.get, ("tool_choice", "function_call")),
        *map(config.get, ("toolChoice", "functionCallingConfig", "function_calling_config")),
        *(each.get("tool_choice") for each in configs),
    ]
    given = next(filter(None, choices), None)
    choice = obj(obj(given).get("allowed_tools") or given)
    if choice.keys() & {"name", "function", "custom", "tool"}:
        return True
    mode = text(choice.get("mode") or choice.get("type") or given).lower()
    if mode not in ("required", "any") and "any" not in choice:
        return False
    allowed = choice.get("tools") or choice.get("allowedFunctionNames") or choice.get("allowed_function_names")
    return (len(allowed) if isinstance(allowed, list) else _count(config.get("tools") or document.get("tools"))) == 1


def _count(tools: object) -> int:
    """Gemini groups its functions, and Bedrock puts its cache marks among them."""
    groups = (
        objects(tool.get("functionDeclarations") or tool.get("function_declarations")) or [tool]
        for tool in objects(tools)
        if "cachePoint" not in tool
    )
    return sum(map(len, groups))
