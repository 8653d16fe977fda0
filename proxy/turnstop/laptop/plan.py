"""What `turnstop setup` would change. Making a plan changes nothing."""

import math
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tzlocal

from turnstop.errors import SetupError
from turnstop.laptop import agents, files, formats
from turnstop.laptop.addresses import Addresses
from turnstop.laptop.agents import Survey
from turnstop.laptop.formats import UnreadableError, value_at
from turnstop.laptop.journal import Change, Journal
from turnstop.laptop.service import Service
from turnstop.settings import values
from turnstop.settings.load import load_settings, parse_yaml
from turnstop.settings.schema import Settings
from turnstop.stores.opening import IN_MEMORY

_HEADING = """\
# turnstop's settings. Every command reads this file, unless it is given another.
# After a change, run `turnstop reload`. `turnstop config` lists every key, such as these two:
#   max_cost_usd: 5   # for one prompt
#   pause_for: 20m    # at a limit, wait for `turnstop resume` before stopping
"""


@dataclass
class Plan:
    settings: Settings  # as they will be
    proxy: str
    first_time: bool
    own: list[Change]
    service: str
    running: bool
    unit: list[Change]
    agents: list[Survey]

    @property
    def changes(self) -> list[Change]:
        return self.own + self.unit + [change for each in self.agents for change in each.changes + each.comforts]


def make(file: Path, given: Mapping[str, object], daily_usd: float | None, service: Service, journal: Journal) -> Plan:
    try:
        text = files.read_text(file)
        wanted: dict[tuple[str, ...], Any] = {}
        if text is None:
            wanted = {("preset",): "interactive", ("timezone",): _local_zone()}
        wanted |= {(key,): value for key, value in given.items()}
        if (store := str(given.get("store", ""))) and "://" not in store and store not in IN_MEMORY:
            wanted["store",] = os.path.abspath(os.path.expanduser(store))  # the service runs in another folder
        if daily_usd == math.inf:
            wanted["budgets", "daily"] = None
        elif daily_usd is not None:
            wanted |= {("budgets", "daily", "period"): "day", ("budgets", "daily", "cost_usd"): _plain(daily_usd)}
        own, settings = _edited(file, text, wanted)
        addresses = Addresses(settings, (entry.new for entry in journal.entries if entry.file != str(file)))
        surveys = list(agents.surveys(os.environ, addresses))
        wanted |= {("providers", name, "url"): url for name, url in addresses.new_providers.items()}
        own, settings = _edited(file, text, wanted)
        if own:
            files.check_writable(file)
    except UnreadableError as error:
        raise SetupError(f"{file}: {error}") from None
    if not (settings.listen.port and settings.admin_listen.port):
        raise SetupError("listen and admin_listen each need a port of their own, and 0 is none")
    service.check_network()
    unit = [change for change in service.changes() if _differs(change, journal)]
    return Plan(settings, addresses.proxy, text is None, own, service.description, service.running, unit, surveys)


def _edited(file: Path, text: str | None, wanted: Mapping[tuple[str, ...], Any]) -> tuple[list[Change], Settings]:
    """The changes that the file still needs, and the settings that it then holds."""
    changes = [Change(file, None, (), _HEADING)] if text is None else []
    text = _HEADING if text is None else text
    parse_yaml(text.encode(), file)  # its errors name the line
    for keys, value in wanted.items():
        if str(value_at(formats.read("YAML", text), *keys)) != str(value):
            changes.append(change := Change(file, "YAML", keys, value))
            text = change.made_in(text)
    return changes, load_settings(parse_yaml(text.encode(), file))


def _local_zone() -> str:
    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (LookupError, ValueError, OSError):  # TZ is a rule and not a name, or the system's files disagree
        return "UTC"


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number


def _differs(unit: Change, journal: Journal) -> bool:
    try:
        text = files.read_text(unit.file)
    except UnreadableError as error:
        raise SetupError(f"{unit.file}: {error}") from None
    if text not in (None, unit.value) and unit.file not in journal.files:
        raise SetupError(f"{unit.file} is a service that setup did not write; remove it first")
    return text != str(unit.value)


def shown(change: Change) -> str:
    if change.value is None:
        return "off"
    if change.keys[-1].endswith(("_token", "_secret", "webhook_url")):
        return values.MASK
    return values.without_secrets(str(change.value["command"] if isinstance(change.value, dict) else change.value))


def check_free(settings: Settings) -> None:
    """Or another program's answer could pass for the proxy's, and it would get the agents' keys."""
    for key in ("listen", "admin_listen"):
        address = getattr(settings, key)
        try:
            socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET).close()
        except OSError as error:
            flag = f"--{key.replace('_', '-')}"
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise SetupError(f"cannot listen on {address} ({cause}); end what runs there, or give {flag}") from None
