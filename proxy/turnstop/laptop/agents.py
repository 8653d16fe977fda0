"""Where each agent program keeps its settings, and what must stand there for it to use the proxy."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from turnstop.laptop import detours, files, formats, jsonc
from turnstop.laptop.addresses import Addresses
from turnstop.laptop.clouds import (
    BEDROCK,
    CLAUDE_CLOUDS,
    GEMINI_ON_VERTEX,
    GOOGLE_LOGIN,
    MANTLE,
    NO_REGION,
    Cloud,
    Variables,
    is_on,
)
from turnstop.laptop.formats import Format, UnreadableError, value_at
from turnstop.laptop.journal import Change
from turnstop.network import CERTIFICATE_VARIABLES
from turnstop.settings.values import without_secrets

_STATUS_LINE = ("-m", "turnstop", "status", "--line")
_PLAIN_HTTP = ("http", "all")  # Codex and opencode take no HTTPS_PROXY for an http URL, though the others do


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

    def variables(self, *keys: str) -> dict[str, str]:
        return {name: str(value or "") for name, value in self.table(*keys).items()}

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


def peek(path: Path, kind: Format, *keys: str) -> Any:
    """A value of a file that is not ours to edit. One that cannot be read has none."""
    with suppress(UnreadableError):
        return _File(path, kind).get(*keys)
    return None


def _beaten(survey: Survey, by: str, url: object) -> None:
    if url and survey.addresses.own_path(url) is None:
        survey.gaps.append(f"{by} overrides its settings with {without_secrets(str(url))}")


def _exempt(survey: Survey, needed: Variables, file: _File | None, *keys: str) -> None:
    """Or it would send a forward proxy the calls meant for this machine. With no file for that, it is left alone."""
    for name, hosts in needed.items():
        if not file:
            cure = f"export {name}={shlex.quote(hosts)}"
            raise UnreadableError(
                f"a forward proxy would get its calls to turnstop; put `{cure}` in your shell's profile"
            )
        survey.comforts += file.needs((*keys, name), hosts)
    if needed:
        survey.remarks.append("a forward proxy would get its calls to turnstop; run `turnstop setup` to set NO_PROXY")


def _claude(survey: Survey, folder: Path) -> None:
    """Its file's `env` beats the shell's variables, and a project's file beats both."""
    file, addresses, name = _File(folder / "settings.json", "JSON"), survey.addresses, "ANTHROPIC_BASE_URL"
    variables = {**survey.variables, **file.variables("env")}
    url = addresses.instead_of(variables.get(name), usual="anthropic")
    survey.changes += file.needs(("env", name), url)
    _exempt(survey, detours.exemption(variables, addresses.host), file, "env")
    if not jsonc.is_strict(file.text):
        survey.gaps.append(f"it ignores all of {file.path} until you take out its comments and trailing commas")
    for cloud in CLAUDE_CLOUDS:
        if is_on(variables.get(cloud.switch)):
            _claude_on(cloud, survey, file, variables)
    command = shlex.join([sys.executable, "-P", *_STATUS_LINE])
    if file.get("statusLine") is None:  # it is drawn again on a timer, since a paused turn brings no reply
        survey.comforts += file.needs(("statusLine",), {"type": "command", "command": command, "refreshInterval": 2})
    elif str(file.get("statusLine", "command")).endswith(shlex.join(["-P", *_STATUS_LINE])):
        survey.comforts += file.needs(("statusLine", "command"), command)
    for project in claude_projects(file.path):
        for each in (name, *(cloud.variable for cloud in CLAUDE_CLOUDS)):
            _beaten(survey, f"in this folder, {project}", peek(project, "JSON", "env", each))
    if (in_shell := survey.variables.get(name)) and addresses.own_path(in_shell) is None:
        survey.remarks.append(f"its file beats the variable {name}, which takes other programs around the proxy")


def claude_projects(own: Path) -> list[Path]:
    return [file for name in ("settings.json", "settings.local.json") if (file := Path.cwd() / ".claude" / name) != own]


def _claude_on(cloud: Cloud, survey: Survey, file: _File, variables: Variables) -> None:
    addresses, url = survey.addresses, cloud.url(variables)
    if cloud.provider in addresses.paying:
        url = f"{addresses.proxy}/p/{cloud.provider}"
    elif _signs_for_aws(cloud, variables) and addresses.own_path(url) is None:
        survey.gaps.append(
            f"{cloud.switch} makes it sign for AWS, and no signature passes a proxy; "
            f"give turnstop's provider {cloud.provider} `sign: aws`, and run setup"
        )
        return
    if not url or NO_REGION in url:
        missing = NO_REGION if url else cloud.variable
        survey.gaps.append(f"{cloud.switch} sends it to a cloud; set {missing}, and run setup")
        return
    name = "" if variables.get(cloud.variable) else cloud.provider
    survey.changes += file.needs(("env", cloud.variable), addresses.instead_of(url, name=name))
    if variables.get(cloud.replaces):
        survey.changes += file.needs(("env", cloud.replaces), "")


def _signs_for_aws(cloud: Cloud, variables: Variables) -> bool:
    skips = cloud.switch.replace("_USE_", "_SKIP_") + "_AUTH"
    return cloud in (BEDROCK, MANTLE) and not (variables.get("AWS_BEARER_TOKEN_BEDROCK") or is_on(variables.get(skips)))


def _codex(survey: Survey, folder: Path) -> None:
    file, addresses = _File(folder / "config.toml", "TOML"), survey.addresses
    survey.changes += file.needs(
        ("openai_base_url",), addresses.instead_of(file.get("openai_base_url"), "/v1", "openai")
    )
    own = [name for name in file.table("model_providers") if file.get("model_providers", name, "base_url")]
    for name in own:
        keys = ("model_providers", name, "base_url")
        survey.changes += file.needs(keys, addresses.instead_of(file.get(*keys)))
    variables = {**survey.variables, **(peek(folder / ".env", "dotenv") or {})}  # that file beats the shell
    if needed := detours.exemption(variables, addresses.host, _PLAIN_HTTP):
        _exempt(survey, needed, _File(folder / ".env", "dotenv"))
    if (chosen := file.get("model_provider")) not in (None, "openai", *own):
        survey.gaps.append(f"its provider {chosen} has no base_url in {file.path}")


def gemini_variables_file(folder: Path) -> Path:
    """It reads only the nearest .env file, so a new one must hide no other. ~/.env may be a virtual environment."""
    candidates = folder / ".env", folder.parent / ".env"
    return next((each for each in candidates if os.path.isfile(each)), candidates[0])


def _gemini(survey: Survey, folder: Path) -> None:
    """It takes a base URL only from a variable."""
    file = _File(gemini_variables_file(folder), "dotenv")
    settings, login_key = _File(folder / "settings.json", "JSON"), ("security", "auth", "selectedType")
    variables, login, addresses = {**file.table(), **survey.variables}, settings.get(*login_key), survey.addresses
    if login == "oauth-personal" or (not login and is_on(variables.get("GOOGLE_GENAI_USE_GCA"))):
        cloud = GOOGLE_LOGIN
    elif login == "vertex-ai" or (not login and is_on(variables.get("GOOGLE_GENAI_USE_VERTEXAI"))):
        cloud = GEMINI_ON_VERTEX
    else:
        cloud = Cloud("GOOGLE_GEMINI_BASE_URL", "gemini")
        if not login and variables.get("GEMINI_API_KEY") and not variables.get(cloud.variable):
            # With a base URL and no chosen login, it would no longer take its key for one.
            survey.changes += settings.needs(login_key, "gemini-api-key")
    name = cloud.variable
    url = file.get(name) if addresses.own_path(file.get(name)) is not None else variables.get(name)
    new = addresses.instead_of(url or cloud.usual(variables), usual="gemini", name="" if url else cloud.provider)
    survey.changes += file.needs((name,), new)
    needed = detours.exemption(variables, addresses.host)
    _exempt(survey, needed, None if needed.keys() & survey.variables.keys() else file)  # the shell beats its file
    _beaten(survey, f"the variable {name}", survey.variables.get(name))
    if name in survey.variables:
        return
    nearest = (each for above in (Path.cwd(), *Path.cwd().parents) for each in (above / ".gemini/.env", above / ".env"))
    hiding = next((each for each in nearest if each == file.path or os.path.exists(each)), file.path)
    ignored = settings.get("advanced", "ignoreLocalEnv") and hiding.parent.name != ".gemini"
    cure = f"put `export {name}={new}` in your shell's profile"
    if not _gemini_trusts(folder, settings, survey.variables):
        survey.gaps.append(f"it does not trust this folder, and so reads no base URL from a file; {cure}")
    elif hiding != file.path and not ignored and addresses.own_path(peek(hiding, "dotenv", name)) is None:
        survey.gaps.append(f"in this folder it reads {hiding} in place of {file.path}; copy {name} there, or {cure}")


def _gemini_trusts(folder: Path, settings: _File, variables: Variables) -> bool:
    """A folder that it was never asked about counts as trusted, since it asks before it works there."""
    forced = variables.get("GEMINI_CLI_TRUST_WORKSPACE")
    if forced == "false" or variables.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    if forced == "true" or settings.get("security", "folderTrust", "enabled") is False:
        return True
    rules = peek(Path(variables.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or folder / "trustedFolders.json"), "JSON") or {}
    covered = {path: Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path) for path in rules}
    covering = [path for path in rules if Path.cwd().is_relative_to(os.path.realpath(covered[path]))]
    return not covering or rules[max(covering, key=len)] != "DO_NOT_TRUST"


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


def opencode_files(folder: Path) -> list[Path]:
    return [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]


def _opencode(survey: Survey, folder: Path) -> None:
    """It merges its files, and takes its default model from a provider that they name, those with keys first.

    So the three built-in ones are named together, for keys that come later, unless only other providers are in use.
    """
    _exempt(survey, detours.exemption(survey.variables, survey.addresses.host, _PLAIN_HTTP), None)
    paths = opencode_files(folder)
    found = [_File(path, "JSON") for path in list(filter(os.path.lexists, paths)) or [paths[1]]]
    data = Path(survey.variables.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    logins = peek(data / "opencode/auth.json", "JSON") or {}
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
            _beaten(survey, f"in this folder, {project}", peek(project, "JSON", *keys))


class _Agent(NamedTuple):
    name: str
    program: str
    folder: Callable[[Mapping[str, str]], Path]
    survey: Callable[[Survey, Path], None]


def _folder(variable: str, usual: str, inner: str = "") -> Callable[[Mapping[str, str]], Path]:
    return lambda variables: Path(variables.get(variable) or Path.home() / usual, inner).absolute()


CLAUDE = _Agent("Claude Code", "claude", _folder("CLAUDE_CONFIG_DIR", ".claude"), _claude)
OPENCODE = _Agent("opencode", "opencode", _folder("XDG_CONFIG_HOME", ".config", "opencode"), _opencode)
CODEX = _Agent("Codex", "codex", _folder("CODEX_HOME", ".codex"), _codex)
GEMINI = _Agent("Gemini CLI", "gemini", _folder("GEMINI_CLI_HOME", "", ".gemini"), _gemini)
AGENTS = (CLAUDE, CODEX, GEMINI, OPENCODE)


def network_variables(variables: Variables) -> dict[str, str]:
    """How agents reach providers. Claude Code's manual has people keep that in its file, and not in the shell."""
    own = peek(CLAUDE.folder(variables) / "settings.json", "JSON", "env")
    found = {**(own if isinstance(own, dict) else {}), **variables}
    found = {name: str(found[name]) for name in (*detours.VARIABLES, *CERTIFICATE_VARIABLES) if found.get(name)}
    return found | detours.exemption(found)  # as setup leaves it in that file, so that a second run finds the same


def surveys(variables: Mapping[str, str], addresses: Addresses) -> Iterator[Survey]:
    """Of each agent that is on the PATH, or has a folder of settings. An editor's own copy may be on no PATH."""
    for agent in AGENTS:
        if shutil.which(agent.program, path=variables.get("PATH", "")) or os.path.isdir(agent.folder(variables)):
            survey, providers = Survey(agent.name, variables, addresses), dict(addresses.new_providers)
            try:
                agent.survey(survey, agent.folder(variables))
            except UnreadableError as error:
                survey, addresses.new_providers = Survey(agent.name, variables, addresses, fault=str(error)), providers
            yield survey
