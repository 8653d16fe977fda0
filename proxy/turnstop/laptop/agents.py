"""Where each agent program keeps its settings, and what must stand there for it to use the proxy."""

import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from turnstop.laptop import files, formats, jsonc
from turnstop.laptop.addresses import Addresses
from turnstop.laptop.formats import Format, UnreadableError, value_at
from turnstop.laptop.journal import Change
from turnstop.settings.values import without_secrets

_STATUS_LINE = ("-m", "turnstop", "status", "--line")
_CODE_ASSIST = "https://cloudcode-pa.googleapis.com"


@dataclass
class Survey:
    """What one agent needs, and why some of its calls would go around the proxy even then."""

    name: str
    variables: Mapping[str, str]
    addresses: Addresses
    changes: list[Change] = field(default_factory=list)  # without these it does not use the proxy
    comforts: list[Change] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    fault: str | None = None  # why its files must be left alone


class _File:
    def __init__(self, path: Path, kind: Format) -> None:
        self.path, self._kind = path, kind
        try:
            self.text = files.read_text(path) or ""
            self._content = formats.read(kind, self.text)
        except UnreadableError as error:
            raise UnreadableError(f"{path}: {error}") from None

    def get(self, *keys: str) -> Any:
        return value_at(self._content, *keys)

    def table(self, *keys: str) -> dict[str, Any]:
        return found if isinstance(found := self.get(*keys), dict) else {}

    def needs(self, keys: tuple[str, ...], value: object) -> list[Change]:
        """The change is tried out here, so that a plan holds none that must fail."""
        if value == self.get(*keys):
            return []
        try:
            (change := Change(self.path, self._kind, keys, value)).made_in(self.text)
            files.check_writable(self.path)
        except UnreadableError as error:
            raise UnreadableError(f"{self.path}: {error}") from None
        return [change]


def _peek(path: Path, kind: Format, *keys: str) -> Any:
    """A value of a file that is not ours to edit. One that cannot be read has none."""
    with suppress(UnreadableError):
        return _File(path, kind).get(*keys)
    return None


def _beaten(survey: Survey, by: str, url: object) -> None:
    if url and survey.addresses.own_path(url) is None:
        survey.gaps.append(f"{by} overrides its settings with {without_secrets(str(url))}")


def _is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


# Claude Code's switch for each cloud, and the variable of that cloud's base URL.
_CLAUDE_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "ANTHROPIC_BEDROCK_BASE_URL",
    "CLAUDE_CODE_USE_MANTLE": "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "CLAUDE_CODE_USE_VERTEX": "ANTHROPIC_VERTEX_BASE_URL",
    "CLAUDE_CODE_USE_FOUNDRY": "ANTHROPIC_FOUNDRY_BASE_URL",
}


def _claude(survey: Survey, folder: Path) -> None:
    """Its file's `env` beats the shell's variables, and a project's file beats both."""
    file, addresses, name = _File(folder / "settings.json", "JSON"), survey.addresses, "ANTHROPIC_BASE_URL"
    variables = {**survey.variables, **file.table("env")}
    url = addresses.instead_of(variables.get(name), usual="anthropic")
    survey.changes += file.needs(("env", name), url)
    if not jsonc.is_strict(file.text):
        survey.gaps.append(f"it ignores all of {file.path} until you take out its comments and trailing commas")
    for switch, cloud in _CLAUDE_CLOUDS.items():
        if _is_on(variables.get(switch)):
            if variables.get(cloud) and not _signs_for_aws(switch, variables):
                survey.changes += file.needs(("env", cloud), addresses.instead_of(variables[cloud]))
            else:
                survey.gaps.append(f"{switch} sends it to a cloud; see the manual's page on clients for {cloud}")
    command = shlex.join([sys.executable, "-P", *_STATUS_LINE])
    if file.get("statusLine") is None:  # it is drawn again on a timer, since a paused turn brings no reply
        survey.comforts += file.needs(("statusLine",), {"type": "command", "command": command, "refreshInterval": 2})
    elif str(file.get("statusLine", "command")).endswith(shlex.join(["-P", *_STATUS_LINE])):
        survey.comforts += file.needs(("statusLine", "command"), command)
    for project in (Path.cwd() / ".claude/settings.json", Path.cwd() / ".claude/settings.local.json"):
        if project != file.path:
            _beaten(survey, f"in this folder, {project}", _peek(project, "JSON", "env", name))
    if (in_shell := survey.variables.get(name)) and addresses.own_path(in_shell) is None:
        survey.remarks.append(f"its file beats the variable {name}, which takes other programs around the proxy")


def _signs_for_aws(switch: str, variables: Mapping[str, object]) -> bool:
    """An AWS signature does not hold once a request has passed a proxy."""
    cloud = switch.removeprefix("CLAUDE_CODE_USE_")
    unsigned = variables.get("AWS_BEARER_TOKEN_BEDROCK") or _is_on(variables.get(f"CLAUDE_CODE_SKIP_{cloud}_AUTH"))
    return cloud in ("BEDROCK", "MANTLE") and not unsigned


def _codex(survey: Survey, folder: Path) -> None:
    file, addresses = _File(folder / "config.toml", "TOML"), survey.addresses
    survey.changes += file.needs(
        ("openai_base_url",), addresses.instead_of(file.get("openai_base_url"), "/v1", "openai")
    )
    own = [name for name in file.table("model_providers") if file.get("model_providers", name, "base_url")]
    for name in own:
        keys = ("model_providers", name, "base_url")
        survey.changes += file.needs(keys, addresses.instead_of(file.get(*keys)))
    if (chosen := file.get("model_provider")) not in (None, "openai", *own):
        survey.gaps.append(f"its provider {chosen} has no base_url in {file.path}")


def _gemini(survey: Survey, folder: Path) -> None:
    """It takes a base URL only from a variable, and reads only the nearest .env file. A new one must hide no other."""
    candidates = folder / ".env", folder.parent / ".env"
    file = _File(next((each for each in candidates if each.exists()), candidates[0]), "dotenv")
    settings, login_key = _File(folder / "settings.json", "JSON"), ("security", "auth", "selectedType")
    variables, login, addresses = {**file.table(), **survey.variables}, settings.get(*login_key), survey.addresses
    if login == "oauth-personal" or (not login and _is_on(variables.get("GOOGLE_GENAI_USE_GCA"))):
        name, usual = "CODE_ASSIST_ENDPOINT", _CODE_ASSIST
    elif login == "vertex-ai" or (not login and _is_on(variables.get("GOOGLE_GENAI_USE_VERTEXAI"))):
        location = variables.get("GOOGLE_CLOUD_LOCATION") or "global"
        name, usual = "GOOGLE_VERTEX_BASE_URL", _vertex(location)
    else:
        name, usual = "GOOGLE_GEMINI_BASE_URL", None
        if not login and variables.get("GEMINI_API_KEY") and not variables.get(name):
            # With a base URL and no chosen login, it would no longer take its key for one.
            survey.changes += settings.needs(login_key, "gemini-api-key")
    url = file.get(name) if addresses.own_path(file.get(name)) is not None else variables.get(name) or usual
    survey.changes += file.needs((name,), addresses.instead_of(url, usual="gemini"))
    _beaten(survey, f"the variable {name}", survey.variables.get(name))
    nearest = (each for above in (Path.cwd(), *Path.cwd().parents) for each in (above / ".gemini/.env", above / ".env"))
    hiding = next((each for each in nearest if each.exists()), file.path)
    if (
        hiding != file.path
        and name not in survey.variables
        and addresses.own_path(_peek(hiding, "dotenv", name)) is None
    ):
        survey.gaps.append(f"in this folder it reads {hiding} in place of {file.path}; copy {name} there")


def _vertex(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


class _Built(NamedTuple):
    """A provider that is built into opencode."""

    ours: str
    path: str
    keys: tuple[str, ...]
    url_variable: str = ""


_OPENCODE_PROVIDERS = {
    "anthropic": _Built("anthropic", "/v1", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"),
    "openai": _Built("openai", "/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "google": _Built("gemini", "/v1beta", ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY")),
}


def _opencode(survey: Survey, folder: Path) -> None:
    """It merges its files, and takes its default model from a provider that they name, those with keys first.

    So the three built-in ones are named together, for keys that come later, unless only other providers are in use.
    """
    paths = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    found = [_File(path, "JSON") for path in [path for path in paths if path.exists()] or [paths[1]]]
    data = Path(survey.variables.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    logins = _peek(data / "opencode/auth.json", "JSON") or {}
    in_use = [
        *(name for file in found for name in file.table("provider")),
        *(str(model).partition("/")[0] for file in found if (model := file.get("model"))),
        *logins,
        *(name for name, built in _OPENCODE_PROVIDERS.items() if any(map(survey.variables.get, built.keys))),
    ]
    if not in_use or _OPENCODE_PROVIDERS.keys() & in_use:
        in_use += _OPENCODE_PROVIDERS
    for name in dict.fromkeys(in_use):
        keys, built = ("provider", name, "options", "baseURL"), _OPENCODE_PROVIDERS.get(name)
        file = next((each for each in reversed(found) if each.get(*keys)), found[-1])
        url = file.get(*keys) or (built and survey.variables.get(built.url_variable))
        if name == "openai" and value_at(logins, name, "type") == "oauth":
            survey.gaps.append("its ChatGPT login takes no base URL")
        elif "{" in str(url):
            survey.gaps.append(f"the baseURL of its provider {name} is filled in from elsewhere")
        elif built or url:
            new = survey.addresses.instead_of(url, *((built.path, built.ours) if built else ()))
            survey.changes += file.needs(keys, new)
        else:
            survey.gaps.append(f"its provider {name} has no options.baseURL in {file.path}; add it, and run setup")
        for project in (Path.cwd() / "opencode.json", Path.cwd() / "opencode.jsonc"):
            _beaten(survey, f"in this folder, {project}", _peek(project, "JSON", *keys))


class _Agent(NamedTuple):
    name: str
    program: str
    folder: Callable[[Mapping[str, str]], Path]
    survey: Callable[[Survey, Path], None]


def _folder(variable: str, usual: str, inner: str = "") -> Callable[[Mapping[str, str]], Path]:
    return lambda variables: Path(variables.get(variable) or Path.home() / usual, inner).absolute()


CLAUDE = _Agent("Claude Code", "claude", _folder("CLAUDE_CONFIG_DIR", ".claude"), _claude)
OPENCODE = _Agent("opencode", "opencode", _folder("XDG_CONFIG_HOME", ".config", "opencode"), _opencode)
AGENTS = (
    CLAUDE,
    _Agent("Codex", "codex", _folder("CODEX_HOME", ".codex"), _codex),
    _Agent("Gemini CLI", "gemini", _folder("GEMINI_CLI_HOME", "", ".gemini"), _gemini),
    OPENCODE,
)


def surveys(variables: Mapping[str, str], addresses: Addresses) -> Iterator[Survey]:
    """Of each agent that is on the PATH, or has a folder of settings. An editor's own copy may be on no PATH."""
    for agent in AGENTS:
        if shutil.which(agent.program, path=variables.get("PATH", "")) or agent.folder(variables).is_dir():
            survey, providers = Survey(agent.name, variables, addresses), dict(addresses.new_providers)
            try:
                agent.survey(survey, agent.folder(variables))
            except UnreadableError as error:
                survey, addresses.new_providers = Survey(agent.name, variables, addresses, fault=str(error)), providers
            yield survey
