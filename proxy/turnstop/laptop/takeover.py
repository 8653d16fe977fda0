"""Under `exec`, an agent must use the private proxy, though its own files name a gateway or another proxy.

Only the user's own files are followed. A project's may come from a stranger, and an agent may be told to ignore them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from turnstop.errors import SetupError
from turnstop.laptop import agents
from turnstop.laptop.addresses import Addresses
from turnstop.laptop.agents import peek
from turnstop.laptop.clouds import CLAUDE_CLOUDS, GEMINI_ON_VERTEX, GOOGLE_LOGIN, Variables, is_on
from turnstop.laptop.formats import UnreadableError, value_at
from turnstop.laptop.journal import Journal
from turnstop.settings import places
from turnstop.settings.schema import Settings

_ORIGIN = re.compile(r"^http://[^/]+")
_GEMINI_VARIABLES = ("GOOGLE_GEMINI_BASE_URL", GOOGLE_LOGIN.variable, GEMINI_ON_VERTEX.variable)


class Takeover:
    """Each program has one thing that beats its file: Claude Code and Codex a flag, and the other two a variable."""

    def __init__(self, settings: Settings, variables: Variables) -> None:
        self.gaps: dict[str, list[str]] = defaultdict(list)  # why a program's calls may go around the proxy
        self._written = list(_written_by_setup())
        self._addresses = Addresses(settings, (url for url, _ in self._written))
        self._paths: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)  # by program, and its file's keys
        self._blanked: list[str] = []
        self.inherited = self._as_before_setup(variables, settings)
        self._read_claude(variables)
        self._read_codex(variables)
        self._read_gemini(variables)
        self._read_opencode(variables)
        self.providers = self._addresses.new_providers

    def flags(self, proxy: str) -> dict[str, list[str]]:
        """By program. They go first, so that the user's own win."""
        codex = [f"{'.'.join(keys)}={json.dumps(proxy + path)}" for keys, path in self._paths["codex"].items()]
        claude = self._nested("claude", proxy) | dict.fromkeys(self._blanked, "")
        flags = {
            "claude": ["--settings", json.dumps({"env": claude})] if claude else [],
            "codex": [word for each in codex for word in ("-c", each)],
        }
        return {program: words for program, words in flags.items() if words}

    def variables(self, proxy: str) -> dict[str, str]:
        variables = self._nested("gemini", proxy)
        if (opencode := self._nested("opencode", proxy)) and "OPENCODE_CONFIG_CONTENT" not in self.inherited:
            variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(opencode)
        return variables

    def _as_before_setup(self, variables: Variables, settings: Settings) -> dict[str, str]:
        """An agent hands its base URL on to its tools. Behind both proxies, a turn would be charged twice."""
        earlier = dict(variables)
        for url, name in self._written:
            if earlier.get(name) == url:
                del earlier[name]
                if provider := settings.providers.get(url.partition("/p/")[2]):
                    earlier[name] = provider.url
        return earlier

    def _follow(
        self, program: str, keys: tuple[str, ...], url: object, path: str = "", usual: str | None = None
    ) -> None:
        try:
            new = self._addresses.instead_of(url, path, usual)
            self._paths[program][keys] = new.removeprefix(self._addresses.proxy)
        except UnreadableError as error:
            self.gaps[program].append(str(error))

    def _read_claude(self, variables: Variables) -> None:
        file = agents.CLAUDE.folder(variables) / "settings.json"
        own = {name: str(value) for name, value in _table(peek(file, "JSON", "env")).items()}
        if url := own.get("ANTHROPIC_BASE_URL"):
            self._follow("claude", ("ANTHROPIC_BASE_URL",), url, usual="anthropic")
        for cloud in CLAUDE_CLOUDS:
            if own.get(cloud.variable) or own.get(cloud.replaces):
                self._follow("claude", (cloud.variable,), cloud.url(own))
                self._blanked += filter(own.get, [cloud.replaces])
            elif is_on({**variables, **own}.get(cloud.switch)) and not cloud.url(variables):
                self.gaps["claude"].append(f"{cloud.switch} sends it to a cloud, and {cloud.variable} is not set")
        for project in agents.claude_projects(file):
            for name in ("ANTHROPIC_BASE_URL", *(cloud.variable for cloud in CLAUDE_CLOUDS)):
                if peek(project, "JSON", "env", name) and (name,) not in self._paths["claude"]:
                    self.gaps["claude"].append(f"{project} sets {name}; set it in the shell instead")

    def _read_codex(self, variables: Variables) -> None:
        """It reads no variable, so it always gets the flag."""
        content = peek(agents.CODEX.folder(variables) / "config.toml", "TOML")
        self._follow("codex", ("openai_base_url",), value_at(content, "openai_base_url"), "/v1", "openai")
        for name in _table(value_at(content, "model_providers")):
            if url := value_at(content, *(keys := ("model_providers", name, "base_url"))):
                self._follow("codex", keys, url)

    def _read_gemini(self, variables: Variables) -> None:
        own = peek(agents.gemini_variables_file(agents.GEMINI.folder(variables)), "dotenv")
        for name in _GEMINI_VARIABLES:
            if (url := value_at(own, name)) and name not in self.inherited:
                self._follow("gemini", (name,), url, usual="gemini")

    def _read_opencode(self, variables: Variables) -> None:
        for file in agents.opencode_files(agents.OPENCODE.folder(variables)):
            providers = _table(peek(file, "JSON", "provider"))
            for name in providers:
                if (url := value_at(providers, name, "options", "baseURL")) and "{" not in str(url):
                    self._follow("opencode", ("provider", name, "options", "baseURL"), url)

    def _nested(self, program: str, proxy: str) -> dict[str, Any]:
        whole: dict[str, Any] = {}
        for keys, path in self._paths[program].items():
            content = whole
            for key in keys[:-1]:
                content = content.setdefault(key, {})
            content[keys[-1]] = proxy + path
        return whole


def _table(value: object) -> Mapping[str, object]:
    return value if isinstance(value, dict) else {}


def _written_by_setup() -> Iterator[tuple[str, str]]:
    """Each base URL, and the name of its key."""
    with suppress(SetupError):
        for entry in Journal(places.journal_file()).entries:
            if entry.format and entry.format != "YAML" and _ORIGIN.match(str(entry.new)):
                yield entry.new, entry.keys[-1]
