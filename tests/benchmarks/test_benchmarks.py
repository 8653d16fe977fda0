"""The replay keeps its targets, and the cost benchmark still runs. No timing is judged here."""

import subprocess
import sys

import pytest

from tests.benchmarks import replay
from tests.support.needs import ROOT, need


@pytest.fixture(scope="module")
def runs():
    if not all(file.exists() for file in replay.RUNS):
        pytest.skip("the recorded runs are not here")
    return replay.read(replay.RUNS)


def test_the_presets_loop_rules_stop_some_failed_runs_and_next_to_no_successful_one(runs):
    scored = [run for run in runs if replay.source(run) != replay.APART and (run["success"] or "tau" in run["id"])]
    found = replay.score(scored, replay.NO_CAPS | {"preset": "coding"})
    assert found.failed.total() >= 3
    assert found.successful.total() <= 1


def test_an_agent_that_acted_in_text_is_replayed_as_text():
    result = {"digest": "d", "head": "text", "error": False}
    turns = [{"user": False, "calls": [{"name": "sql", "arguments": "x"}], "results": [result], "tokens": 10}] * 12
    run = {"id": "intercode/stuck", "success": False, "turns": turns}
    assert replay.score([run], {"max_stale_turns": 1}) == ({"intercode": 1}, {}, 0, 6 / 12, (1, 0))
    assert not replay.score([run], {}).failed


def test_a_replay_counts_the_turns_before_the_stop():
    def run(name, success, paths):
        result = {"digest": "d", "head": "text", "error": False}
        calls = ([{"name": "read", "arguments": {"path": path}}] for path in paths)
        turns = [{"user": False, "calls": made, "results": [result], "tokens": 10} for made in calls]
        return {"id": name, "success": success, "turns": turns}

    score = replay.score([run("a/stuck", False, "xxxxxxxx"), run("a/healthy", True, "abcdefgh")], {})
    assert score == ({"a": 1}, {}, 0, 2 / 8, (1, 0))


def test_the_cost_benchmark_relays_its_traffic():
    need(subprocess.run(["unshare", "--net", "true"]).returncode == 0, "root, for a network namespace")
    benchmark = [
        sys.executable,
        "-m",
        "tests.benchmarks.cost",
        "--part=soak",
        "--runs=200",
        "--rounds=1",
        "--seconds=0.1",
    ]
    words = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *benchmark]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "200 runs in the store" in done.stdout
