"""The base URL variable of each cloud and login, and where its traffic goes while that variable is not set."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from turnstop.server.routing.logins import CODE_ASSIST, COPILOT, VERTEX

Variables = Mapping[str, str]
NO_REGION = "AWS_REGION"  # in a provider's URL, it makes the proxy ask for that variable
_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"


class Cloud(NamedTuple):
    variable: str
    provider: str  # the name that it gets
    # None where there is no usual host, or where setting the variable would itself choose this login.
    usual: Callable[[Variables], str | None] = lambda variables: None
    switch: str = ""  # the variable that turns Claude Code to it
    replaces: str = ""  # a variable that clients refuse beside the base URL

    def url(self, variables: Variables) -> str | None:
        return variables.get(self.variable, "").strip() or self.usual(variables)


def _region(variables: Variables) -> str:
    return (variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "").strip() or NO_REGION


def _foundry(variables: Variables) -> str | None:
    resource = variables.get(_RESOURCE, "").strip()
    return f"https://{resource}.services.ai.azure.com/anthropic" if resource else None


def _copilot(variables: Variables) -> str:
    host = re.search(r"[\w-]+\.ghe\.com", variables.get("COPILOT_GH_HOST") or variables.get("GH_HOST") or "")
    return f"https://copilot-api.{host[0]}" if host else COPILOT.url


BEDROCK = Cloud(
    "ANTHROPIC_BEDROCK_BASE_URL",
    "bedrock",
    lambda variables: f"https://bedrock-runtime.{_region(variables)}.amazonaws.com",
    "CLAUDE_CODE_USE_BEDROCK",
)
MANTLE = Cloud(
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "mantle",
    lambda variables: f"https://bedrock-mantle.{_region(variables)}.api.aws/anthropic",
    "CLAUDE_CODE_USE_MANTLE",
)
GOOGLE_LOGIN = Cloud("CODE_ASSIST_ENDPOINT", CODE_ASSIST.provider, lambda _: CODE_ASSIST.url)
# google-genai for Python leaves out its project and its login unless the base URL ends as this name does.
GEMINI_ON_VERTEX = Cloud("GOOGLE_VERTEX_BASE_URL", "aiplatform.googleapis.com", lambda _: VERTEX.url)
CLOUDS = (
    BEDROCK,
    MANTLE,
    Cloud("ANTHROPIC_VERTEX_BASE_URL", "claude-vertex", lambda _: f"{VERTEX.url}/v1", "CLAUDE_CODE_USE_VERTEX"),
    Cloud("ANTHROPIC_FOUNDRY_BASE_URL", "foundry", _foundry, "CLAUDE_CODE_USE_FOUNDRY", _RESOURCE),
    Cloud("ANTHROPIC_AWS_BASE_URL", "claude-aws", switch="CLAUDE_CODE_USE_ANTHROPIC_AWS"),
    Cloud("ANTHROPIC_GOOGLE_CLOUD_BASE_URL", "claude-google-cloud", switch="CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"),
    GOOGLE_LOGIN,
    GEMINI_ON_VERTEX,
    Cloud("AZURE_OPENAI_ENDPOINT", "azure"),
    Cloud("COPILOT_API_URL", COPILOT.provider, _copilot),
    Cloud("COPILOT_PROVIDER_BASE_URL", "copilot-key"),
)
CLAUDE_CLOUDS = tuple(cloud for cloud in CLOUDS if cloud.switch)


def is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")
