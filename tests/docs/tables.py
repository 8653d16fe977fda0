"""The reference's tables. Each walks the source's own declarations, so that a new entry is listed by itself."""

import inspect
import re
from pathlib import Path
from unittest import mock

import click
import msgspec
from ruamel.yaml import YAML

import turnstop
from tests.docs.markdown import code, table
from tests.support.needs import ROOT
from turnstop import page
from turnstop.cli.main import main
from turnstop.events import Event
from turnstop.limits import lifecycle
from turnstop.limits.identity.rules import RULES
from turnstop.server.admin import Admin
from turnstop.server.control import roles
from turnstop.settings import schema
from turnstop.telemetry import metrics as exporter

_YAML = YAML(typ="safe")
MEANINGS = _YAML.load(Path(__file__).with_name("meanings.yaml"))


def explained(part, described):
    """The source's description of each name, and then what meanings.yaml adds."""
    _refuse_leftovers(part, described)
    return {name: f"{text or ''} {MEANINGS[part].get(name, '')}".strip() for name, text in described.items()}


def _refuse_leftovers(part, names):
    if gone := MEANINGS[part].keys() - set(names):
        raise ValueError(f"tests/docs/meanings.yaml explains {part} that the source lacks: {', '.join(sorted(gone))}")


def _one_line(text):
    return " ".join((text or "").replace("\b", "").split())


def _built_on_mocks(kind):
    return kind(**{name: mock.MagicMock() for name in inspect.signature(kind).parameters})


def _value(value):
    if value in (None, (), {}):
        return "none"
    if isinstance(value, bool):
        return code(str(value).lower())
    return code(*value) if isinstance(value, tuple | list) else code(value)


def settings():
    fields = schema.Settings.model_fields | schema.Team.model_fields
    meanings = explained("settings", {key: field.description for key, field in fields.items()})
    flags = {option.name: option.opts[0] for option in _commands()["serve"].params}
    groups = [
        ("a run", schema.RunLimits, "These can be set at the top level, for a team, or for one run by `PUT`."),
        ("a team", schema.Team, "These can be set for a team, and all but its token also at the top level."),
        ("the proxy", schema.Settings, "These can be set only at the top level."),
    ]
    parts = []
    for owner, model, where in groups:
        rows = [
            [code(key), code(flags[key]) if key in flags else "File only", _value(field.default), meanings.pop(key)]
            for key, field in model.model_fields.items()
            if key in meanings
        ]
        parts += [f"### Settings of {owner}", where, table(["Key", "Flag", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


def presets():
    rows = [
        [code(name), code(key), _value(value)] for name, own in schema.PRESETS.items() for key, value in own.items()
    ]
    return table(["Preset", "Key", "Value"], rows)


def providers():
    return table(["Name", "URL"], [[code(name), code(url)] for name, url in schema.PUBLIC_URLS.items()])


def _commands(group=main, prefix=""):
    found = {}
    context = click.Context(group)
    for name in group.list_commands(context):
        command = found[prefix + name] = group.get_command(context, name)
        if isinstance(command, click.Group):
            found |= _commands(command, f"{prefix}{name} ")
    return found


def _own_flags(command):
    """Leaves out the settings, unless the command gives one another default or meaning than `serve` does."""
    usual = {option.name: option.help for option in _commands()["serve"].params}
    options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
    return [option for option in options if usual.get(option.name) != option.help]


def _flag_row(command, option, meaning):
    typed, _ = option.get_help_record(click.Context(command))
    text, default = re.fullmatch(r"(.*?)(?:  \[(?:default: )?(.+)])?", option.help).groups()  # as `--help` words it
    if not default and isinstance(option.default, str):
        default = option.default
    return [code(typed), code(default) if default else "", f"{text} {meaning}".strip()]


def commands():
    found = _commands()
    flags = {name: {f"{name} {option.opts[0]}": option for option in _own_flags(found[name])} for name in found}
    abouts = explained("commands", {name: _one_line(command.help) for name, command in found.items()})
    meanings = explained("flags", dict.fromkeys(key for own in flags.values() for key in own))
    parts = []
    for name, command in found.items():
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        parts += [f"### turnstop {name}", code(f"turnstop {name} {usage}"), abouts[name]]
        if rows := [_flag_row(command, option, meanings[key]) for key, option in flags[name].items()]:
            parts.append(table(["Flag", "Default", "Meaning"], rows))
    return "\n\n".join(parts)


def routes():
    served = _built_on_mocks(Admin).application().router.routes()
    own = [route for route in served if route.method != "HEAD" and route.resource.canonical not in page.PATHS]
    meanings = explained("routes", dict.fromkeys(f"{route.method} {route.resource.canonical}" for route in own))
    return table(["Route", "Needs", "Does"], [[code(route), _needs(route), text] for route, text in meanings.items()])


def _needs(route):
    role, reach = roles.permission(*route.split())
    if role in (roles.Role.ANYONE, roles.Role.ADMIN):
        return "Nothing" if role is roles.Role.ANYONE else code("admin_token")
    return code(role.name.lower()) + " with no team" * (reach is roles.Reach.EVERYTHING)


def headers():
    source = "".join(file.read_text() for file in Path(turnstop.__file__).parent.rglob("*.py"))
    meanings = explained("headers", dict.fromkeys(sorted(set(re.findall(r'"(x-turnstop-[a-z-]+)"', source)))))
    return table(["Header", "Meaning"], [[code(name), text] for name, text in meanings.items()])


def rules():
    rows = [[code(rule.name), rule.description, "Yes" if rule.remedy else ""] for rule in RULES]
    return table(["Rule", "Answers for a request when", "A guess"], rows)


def transitions():
    rows = [
        [code(event), lifecycle.MEANINGS[event], *(getattr(cell, "__name__", cell).lower() for cell in transition)]
        for event, transition in lifecycle.TRANSITIONS.items()
    ]
    return table(["Event", "When", *map(str.capitalize, lifecycle.Transition._fields)], rows)


def metrics():
    declared = {}

    def recorder(kind):
        def declare(name, documentation, labelnames=(), buckets=(), **_):
            span = f" Its buckets go from {buckets[0]:,.10g} to {buckets[-1]:,.10g}." if buckets else ""
            declared[name + "_total" * (kind == "counter")] = (kind, labelnames, documentation + span)
            return mock.MagicMock()

        return declare

    with mock.patch.multiple(exporter, **{name: recorder(name.lower()) for name in ("Counter", "Gauge", "Histogram")}):
        _built_on_mocks(exporter.Metrics)
    meanings = explained("metrics", {name: text for name, (_, _, text) in declared.items()})
    rows = [[code(name), kind, code(*labels) or "none", meanings[name]] for name, (kind, labels, _) in declared.items()]
    return table(["Metric", "Type", "Labels", "Meaning"], rows)


def alerts():
    groups = _YAML.load(ROOT / "config/prometheus/alerts.yaml")["groups"]
    advice = {rule["alert"]: rule["annotations"]["description"] for group in groups for rule in group["rules"]}
    causes = explained("alerts", dict.fromkeys(advice))
    return table(["Alert", "Fires when", "What to do"], [[code(name), causes[name], advice[name]] for name in advice])


def event_types(base=Event):
    """By tag. A class that only lends fields to others has none of its own."""
    found = {}
    for kind in base.__subclasses__():
        found |= event_types(kind) or {kind.__struct_config__.tag: kind}
    return found


def _type(annotation):
    def words(shape):
        if "anyOf" in shape:
            return " or ".join(sorted(map(words, shape["anyOf"]), key="null".__eq__))
        return code(*shape["enum"]) if "enum" in shape else shape.get("type", "object")

    return words(msgspec.json.schema(annotation))


def _field_rows(tag, kind):
    source = "".join(inspect.getsource(base) for base in reversed(kind.__mro__) if issubclass(base, Event))
    comments = dict(re.findall(r"^    (\w+): .*?  # (.*)", source, re.MULTILINE))
    for field in msgspec.structs.fields(kind):
        if field.name not in Event.__struct_fields__:
            name, given = field.encode_name, MEANINGS["fields"]
            yield name, _type(field.type), given.get(f"{tag}.{name}") or given.get(name) or comments.get(field.name, "")


def events():
    kinds = event_types()
    fields = {tag: list(_field_rows(tag, kind)) for tag, kind in kinds.items()}
    _refuse_leftovers("fields", [key for tag in fields for name, *_ in fields[tag] for key in (name, f"{tag}.{name}")])
    parts = []
    for tag, about in explained("events", {tag: _one_line(kind.__doc__) for tag, kind in kinds.items()}).items():
        rows = [[code(name), *rest] for name, *rest in fields[tag]]
        parts += [f"### `{tag}`", about, table(["Field", "Type", "Meaning"], rows)]
    return "\n\n".join(parts)


TABLES = {
    write.__name__: write
    for write in (settings, presets, providers, commands, routes, headers, rules, transitions, metrics, alerts, events)
}
