"""The setting `models`: which models a request may ask for."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from turnstop.apis.document import Document
from turnstop.apis.lenient_json import obj, text
from turnstop.apis.openai import requested_model
from turnstop.apis.other import Other
from turnstop.digest import printable
from turnstop.events import MODEL
from turnstop.server.http.errors import ProxyError


def fallbacks_in(document: Document) -> list[str]:
    """The models that may answer in place of the first: OpenRouter's `models`, and Anthropic's `fallbacks`."""
    found: list[str] = []
    for key in ("models", "fallbacks"):
        given = document.get(key)
        entries = given if isinstance(given, list) else [given] if given else []
        found += [text(entry) or text(obj(entry).get("model")) for entry in entries]
    return found


def tool_models_in(document: Document) -> list[str]:
    """Those that hosted tools name, as `image_generation` may on Responses."""
    tools = document.get("tools")
    return [model for tool in tools if (model := text(obj(tool).get("model")))] if isinstance(tools, list) else []


def deployment_in(path: str) -> str:
    """Azure serves the deployment in the path, whatever model the body names."""
    return requested_model(Document(b"{}", Other.layout), path)


def refusal(lists: Iterable[Sequence[str]], asked: Sequence[str]) -> ProxyError | None:
    """Each list must allow each model."""
    for globs in lists:
        for model in asked:
            name = model.lower().removeprefix("models/")
            if not any(fnmatchcase(name, glob.lower().removeprefix("models/")) for glob in globs):
                what = f"the model '{printable(model)}' is not allowed" if model else "a request must name its model"
                message = f"{what}. The setting `models` allows: {', '.join(globs)}"
                return ProxyError(403, MODEL, message, {"x-turnstop-reason": MODEL, "retry-after-ms": "0"})
    return None
