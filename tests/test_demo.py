"""`turnstop demo`, as a user runs it, where there is no network."""

import re
import subprocess
import sys

import pytest

from tests.support.agents import loopback_only
from turnstop.demo import once
from turnstop.demo.report import report

STOPPED_BY = {
    "fixer": ("4", "-", "finished untouched"),
    "wanderer": ("12", "max_turns", "used 12 of 12 turns"),
    "hoarder": ("6", "max_total_tokens", "used 402,000 of 300,000 tokens"),
    "spender": ("4", "max_cost_usd", "spent $0.99 of $1.00"),
    "repeater": ("6", "max_consecutive_identical_tool_calls", "3 in a row again, after a steer"),
    "ditherer": ("8", "max_stale_turns", "6 turns with nothing new"),
    "stamper": ("11", "-", "finished untouched"),
}
# None of these may reach the demo's proxy.
USERS_OWN = {
    "TURNSTOP_MAX_TURNS": "1",
    "TURNSTOP_MODE": "observe",
    "TURNSTOP_CONFIG": "missing.yaml",
    "http_proxy": "http://127.0.0.1:1",
}


def rows(text):
    lines = (re.split(r" {2,}", line) for line in text.splitlines())
    return {cells[0]: tuple(cells[2:]) for cells in lines if len(cells) == 5 and cells[0].islower()}


@pytest.mark.parametrize("environment", [{}, USERS_OWN], ids=["bare", "with the user's own settings"])
def test_one_agent_finishes_and_each_limit_stops_another(environment, tmp_path):
    command, environment = [sys.executable, "-m", "turnstop", "demo"], environment | {"HOME": str(tmp_path)}
    with loopback_only():
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    table = rows(done.stdout)
    _, setting, why = table.pop("sleeper")  # on a busy machine its time may run out a turn early
    assert setting == "max_duration" and re.fullmatch(r"cut after [\d.]+s of 1s", why)
    assert table == STOPPED_BY
    assert "turnstop: run wanderer is stopped" in done.stdout
    assert re.findall(r"Cache misses cost \S+ because the \w+", done.stdout) == [
        "Cache misses cost $0.20 because the system"
    ]
    assert not list(tmp_path.iterdir())


async def test_the_table_follows_the_proxy_and_not_the_scripts(monkeypatch, tmp_path):
    (tmp_path / "settings.yaml").write_text("{store: memory, max_turns: 7}")
    monkeypatch.setattr(once, "SETTINGS", tmp_path / "settings.yaml")
    monkeypatch.setattr(once, "SCRIPTS", [script for script in once.SCRIPTS if not script.stalls])
    monkeypatch.setenv("no_proxy", "*")
    table = rows(report(await once.run_once()))
    assert table["wanderer"] == table["ditherer"] == ("7", "max_turns", "used 7 of 7 turns")
    assert table["hoarder"] == table["spender"] == ("7", "-", "finished untouched")
