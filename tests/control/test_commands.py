"""`turnstop runs`, `stop`, `resume` and `suggest`, against a running proxy."""

import json
import re

import pytest

from tests.support.commands import turnstop
from tests.support.provider import Say
from tests.support.rig import busy, in_order, in_process


@pytest.fixture
async def rig(provider):
    provider.script = busy(prompt=60_000)
    async with in_process(provider.url, max_turns=3, max_cost_usd=5) as rig:
        await rig.agent(at="/s/night/r/job").until_stopped()
        yield rig


async def test_runs_shows_used_against_allowed(rig):
    await rig.agent(at="/r/1e3").turns(1)
    _, newest, oldest = (line.split() for line in (await turnstop(rig, "runs")).stdout.splitlines())
    assert newest[:5] == ["1e3", "open", "1/3", "60k/1M", "$0.15/$5.00"]
    assert [*oldest[:5], oldest[-1]] == ["night:job", "stopped", "3/3", "180k/1M", "$0.45/$5.00", "max_turns"]
    assert "turnstop resume night:job" in (await turnstop(rig, "runs", "night:job")).stdout


async def test_a_filter_beside_an_id_is_said_to_have_no_effect(rig):
    shown = await turnstop(rig, "runs", "night:job", "--json", "--state", "open")
    assert (shown.exit_code, json.loads(shown.stdout)["state"]) == (0, "stopped")
    assert shown.stderr == "turnstop: --state has no effect beside an ID\n"


async def test_runs_can_be_printed_as_json(rig):
    run = await rig.run("night:job")
    assert json.loads((await turnstop(rig, "runs", "night:job", "--json")).stdout) == run
    assert json.loads((await turnstop(rig, "runs", "--json")).stdout) == {"runs": [run], "next": None}
    assert json.loads((await turnstop(rig, "runs", "--json", "--state", "open")).stdout)["runs"] == []


@pytest.mark.parametrize("scope", [["night:job"], ["--session", "night"], ["--all"]])
async def test_resume_and_stop_reach_a_run_a_session_or_everything(rig, scope):
    await turnstop(rig, "resume", "night:job")
    for verb, reason in (("resume", None), ("stop", "operator"), ("resume", None)):
        assert (await turnstop(rig, verb, *scope)).exit_code == 0
        assert (await rig.agent(at="/s/night/r/job").turn()).reason == reason


async def test_resume_tells_of_a_wider_stop(rig):
    await turnstop(rig, "stop", "--all")
    assert "turnstop resume --all" in (await turnstop(rig, "resume", "night:job")).stderr


async def test_a_command_that_fails_names_the_cause(rig):
    results = {
        (1, "no run nothing"): await turnstop(rig, "stop", "nothing"),
        (1, "malformed"): await turnstop(rig, "stop", "a/../b"),
        (1, "another admin_token"): await turnstop(rig, "runs", TURNSTOP_ADMIN_TOKEN="wrong"),
        (1, "no proxy answers"): await turnstop(None, "runs"),
        (2, "give one of"): await turnstop(rig, "stop"),
        (2, "one of a run's ID"): await turnstop(rig, "stop", "a", "--all"),
    }
    assert [(result.exit_code, said) for (_, said), result in results.items() if said in result.stderr] == list(results)
    assert (await rig.agent().turn()).ok


async def finish(rig, provider, turns, **options):
    provider.script = in_order(
        *(Say(calls=[("ls", {"page": n})], prompt=9990) for n in range(turns - 1)), Say("Done.", prompt=9990)
    )
    await rig.agent(**options).turns(turns)


async def test_suggest_needs_enough_runs_and_leaves_out_one_shot_calls(provider):
    async with in_process(provider.url) as rig:
        for _ in range(9):
            await finish(rig, provider, 2)
            await finish(rig, provider, 1, tools=False)
        said = (await turnstop(rig, "suggest")).stdout
    assert ("finished: 9" in said, "too few" in said, "max_turns" in said) == (True, True, False)


async def test_suggest_from_observed_runs_with_or_without_the_proxy(provider, shared_store, tmp_path):
    async with in_process(provider.url, store=shared_store, mode="observe", max_turns=2) as rig:
        for number, turns in enumerate([1] * 60 + [2] * 36 + [8] * 3 + [30]):
            await finish(rig, provider, turns, at=f"/r/job-{number}" if number % 2 else "")
        said = (await turnstop(rig, "suggest")).stdout
    assert (await turnstop(None, "suggest", "--store", shared_store)).stdout == said
    assert re.search(r"turns +1 +2 +8 +30\n", said)
    assert "would have cut 1 of the 100 runs" in said
    settings = re.findall(r"^max_\w+: .*", said, re.MULTILINE)
    assert settings == ["max_turns: 12", "max_total_tokens: 120k", "max_cost_usd: 0.40", "max_duration: 1m"]
    (tmp_path / "pasted.yaml").write_text("\n".join(settings))
    assert (await turnstop(None, "config", "--config", str(tmp_path / "pasted.yaml"))).exit_code == 0


async def test_a_store_in_an_unknown_home_folder_is_a_clear_error():
    said = await turnstop(None, "runs", "--store", "~no-such-user/store.db")
    assert (said.exit_code, "store: the home folder" in said.stderr) == (2, True)
