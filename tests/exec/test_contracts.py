"""Contract files: each kind of check, baselines and differentials."""

import pytest

from tests.exec.harness import FIX, FIXED, IDLE

ONCE = "--repair-invokes", "0"
GREEN_BEFORE = "already green before any work"


def within(**bounds):
    return {"delta_within": bounds}


# Output before the work, output after it, the expectation, and the failure or None.
DIFFERENTIALS = {
    "changed": ("a", "b", "changed", None),
    "not changed": ("a", "a", "changed", "must change"),
    "unchanged": ("a\n", "a", "unchanged", None),
    "not unchanged": ("1s", "2s", "unchanged", "must not"),
    "changed deep inside": ("x" * 10**6 + "a" + "x" * 10**6, "x" * 10**6 + "b" + "x" * 10**6, "changed", None),
    "on both bounds": ("10", "12", within(min=2, max=2), None),
    "below min": ("10", "11", within(min=2), "at least 2"),
    "above max": ("10", "11", within(max=0), "at most 0"),
    "falling": ("5", "-3", within(min=-8, max=-8), None),
    "exact decimals": ("0.1", "0.4", within(min=None, max=0.3), None),
    "among words": ("file2.txt: 1,200 lines", "file2.txt: 1,190 lines", within(min=-10, max=-10), None),
    "with a unit": ("cover 80.5%", "cover 81%", within(min=0.5, max=0.5), None),
    "no number now": ("3", "NaN in v1.2.3", within(min=-99), "printed no number"),
    "no number then": ("none", "3", within(min=-99), "printed no number"),
}


async def test_each_kind_of_differential_is_judged_against_its_baseline(bench):
    entries = []
    for index, (name, (before, after, expect, _)) in enumerate(DIFFERENTIALS.items()):
        command = f"cat {bench.write(f'now/{index}', before)}"
        bench.write(f"after/{index}", after)
        entries.append({"name": name, "command": command, "differential": {"baseline": str(index), "expect": expect}})
        entries.append({"name": str(index), "command": command, "baseline": True})
    checks = (await bench.task(["cp after/* now"], *bench.contract(*entries), *ONCE)).checks()
    for name, (*_, failure) in DIFFERENTIALS.items():
        assert checks[name]["passed"] == (failure is None), name
        assert failure is None or failure in checks[name]["failure"], name


async def test_a_baseline_is_taken_once_before_any_work(bench):
    contract = bench.contract(
        {"name": "then", "command": "echo baseline >> log; grep -c work log; true", "baseline": True},
        {"name": "now", "command": "grep -c work log", "differential": {"baseline": "then", "expect": within(min=3)}},
    )
    done = await bench.task(["echo work >> log"], *contract)
    assert done.status == 0
    assert bench.read("log").split() == ["baseline", "work", "work", "work"]


async def test_with_no_capture_every_differential_fails(bench):
    differentials = [
        {"name": str(expect), "command": "echo 1", "differential": {"baseline": "then", "expect": expect}}
        for expect in ("changed", "unchanged", within(min=-5))
    ]
    contract = bench.contract({"name": "then", "command": "echo 1; exit 1", "baseline": True}, *differentials)
    done = await bench.task([IDLE], *contract, *ONCE)
    assert ["no capture" in check["failure"] for check in done.checks().values()] == [True] * 3
    assert "the baseline `then` exited with status 1" in done.stderr


async def test_a_check_is_judged_by_its_status_output_and_time(bench):
    red = [
        {"name": "lacks", "command": "echo no", "output_contains": "yes"},
        {"name": "the word null", "command": "echo no", "output_contains": "null"},
        {"name": "status", "command": "echo yes; exit 1", "output_contains": "yes"},
        {"name": "slow", "command": "sleep 300", "expect_exit_zero": False, "timeout_secs": 0.2},
        {"name": "killed", "command": "sh -c 'kill -KILL $$'; exit", "expect_exit_zero": False},
    ]
    green = [
        {"name": "any status", "command": "echo yes >&2; exit 1", "expect_exit_zero": False, "output_contains": "yes"},
        {"name": "in the middle", "command": "seq 1000000", "output_contains": "\n500000\n"},
        {"name": "in colour", "command": r"printf '\033[32m5 passed\033[0m, 0 failed'", "output_contains": "passed, 0"},
        {"name": "no input", "command": "cat", "output_contains": None},
        {"name": "escaped \U0001f600", "command": "echo \U0001f600", "output_contains": "\U0001f600"},
    ]
    done = await bench.task([IDLE], *bench.contract(*red, *green), "--check", "true", *ONCE)
    passed = {name: check["passed"] for name, check in done.checks().items()}
    assert passed == {check["name"]: check in green for check in red + green} | {"true": True}
    assert done.checks()["slow"]["failure"] == "timed out after 0.2s (timeout_secs)"


async def test_checks_that_pass_before_any_work_give_a_warning_and_the_agent_still_runs(bench):
    assert GREEN_BEFORE not in (await bench.task([FIX], "--check", "true", *FIXED)).stderr
    assert GREEN_BEFORE in (await bench.task([FIX], "--check", "true", *FIXED)).stderr
    assert len(bench.prompts()) == 2


async def test_a_misspelt_check_is_pointed_out_before_the_agent_starts(bench):
    done = await bench.task(["echo working >&2"], "--check", "pytets", *ONCE)
    assert "`pytets` names a command that is not found" in done.stderr.partition("working")[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_contract_saved_on_windows_is_read(bench, encoding):
    text = """# Done means this
checks:
  - name: fixé  # a comment
    command: |
      test -e fixed &&
        echo ok
    output_contains: ok


"""
    file = bench.write("contract.yaml", text.replace("\n", "\r\n").encode(encoding))
    done = await bench.task([IDLE, FIX], "--contract", file)
    assert [done.checks(index)["fixé"]["passed"] for index in (0, 1)] == [False, True]
