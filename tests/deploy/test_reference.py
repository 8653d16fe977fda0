"""docs/reference.md against what a real proxy exports and logs."""

import json
import re

import msgspec
import pytest
from aiohttp import ClientSession
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.parts import TURNSTOP, serving
from tests.docs.tables import event_types
from tests.support.needs import ROOT
from tests.support.provider import Provider
from turnstop.events import Event

PAGE = (ROOT / "docs/reference.md").read_text()
OPEN_ENDED = {"le", "model", "run", "team", "budget", "version"}
EVENTS = event_types()


def section(heading):
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL)[1]


def names(text):
    return set(re.findall(r"`(\w+)`", text))


def rows(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


async def exported(folder):
    """After one turn under a window's budget and beside a team's, which gives every metric a series."""
    async with Provider() as provider:
        flags = ["--upstream", provider.url, "--listen", "0", "--admin-listen", "0", "--window-max-tokens", "1M"]
        (folder / "teams.yaml").write_text("teams: {search: {window_max_tokens: 1M}}\nbudgets: {all: {turns: 9}}")
        flags += ["--config", folder / "teams.yaml"]
        async with serving([*TURNSTOP, "serve", *flags], folder / "log", env={"HOME": str(folder)}) as proxy:
            assert await proxy.turn("a") == (200, None)
            async with ClientSession() as http, http.get(f"{proxy.admin_url}/metrics") as reply:
                families = text_string_to_metric_families(await reply.text())
    return {family.name + "_total" * (family.type == "counter"): family for family in families}


async def test_the_page_has_every_metric_with_its_type_labels_and_their_values(tmp_path):
    families = await exported(tmp_path)
    real = {
        name: (family.type, {label for sample in family.samples for label in sample.labels} - {"le"})
        for name, family in families.items()
        if name.startswith("turnstop_")
    }
    listed = {name.strip("`"): (kind, names(labels)) for name, kind, labels, _ in rows(section("Metrics"))}
    assert listed == real
    assert families.keys() - real.keys() == names(section("The process"))

    samples = [sample for family in families.values() for sample in family.samples]
    values = {value for sample in samples for label, value in sample.labels.items() if label not in OPEN_ENDED}
    assert values <= names(section("Labels") + section("Outcomes") + section("Provider errors"))


@pytest.mark.parametrize("tag", sorted(EVENTS))
def test_the_page_has_every_event_with_its_fields(tag):
    own = {field.encode_name for field in msgspec.structs.fields(EVENTS[tag])} - set(Event.__struct_fields__)
    assert {name for fields, *_ in rows(section(f"`{tag}`")) for name in names(fields)} == own


def test_the_example_line_is_a_whole_event():
    example = re.search(r"```json\n(.*?)```", section("Events"), re.DOTALL)[1]
    event = msgspec.json.decode(example, type=EVENTS["run_end"])
    assert json.loads(example).keys() == {"time", "event", *event.__struct_fields__}
