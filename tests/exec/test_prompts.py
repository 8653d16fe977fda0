"""What each invocation is told, and how."""

import os
from subprocess import PIPE

import pytest

from tests.exec.harness import DIE, FIX, FIXED, IDLE

HOSTILE = "$(touch hacked) `touch hacked`; 'a' \"b\" \\1 {prompt} {base_url} * é\n-x"
ARGUMENT_BYTES = 128 * 1024


async def test_a_repair_has_the_task_and_the_failing_output_and_a_retry_repeats_it(bench):
    checks = ["--check", "cat out; cat err >&2; test -e fixed", "--check", "cat fine"]
    for name in "out", "err", "fine":
        bench.write(name, f"text of {name}")
    await bench.task([IDLE, DIE, FIX], *checks)
    first, repair, retry = bench.prompts()
    assert first == "Fix it"
    assert repair.startswith("Fix it\n") and "text of out\ntext of err" in repair and "fine" not in repair
    assert retry == repair


async def test_round_three_is_told_of_the_same_failure(bench):
    check = 'echo "$(mktemp -u)/a.py: <Thing at 0x7f$$> is wrong; 1 failed in 0.$$s"; exit 1'
    await bench.task([IDLE], "--check", check)
    assert ["same failure" in prompt for prompt in bench.prompts()] == [False, False, True]
    assert "different hypothesis" in bench.prompts()[2]


async def test_a_new_failure_is_not_the_same(bench):
    await bench.task(["echo x >> log"], "--check", "echo $(cat log | wc -l) failed; exit 1")
    assert ["same failure" in prompt for prompt in bench.prompts()] == [False, False, False]
    assert "2 failed" in bench.prompts()[2] and "1 failed" not in bench.prompts()[2]


async def test_nothing_passes_through_a_shell(bench):
    check = f"cat {bench.write('out', HOSTILE)}; test -e fixed"
    await bench.exec("--task", HOSTILE, "--check", check, "--", *bench.agent(IDLE, FIX))
    assert [prompt.count(HOSTILE) for prompt in bench.prompts()] == [1, 2]
    assert not (bench.folder / "hacked").exists()


@pytest.mark.parametrize("before", [(), ("--",)])
async def test_a_task_that_looks_like_an_option_gives_a_warning(bench, before):
    done = await bench.exec("--task", "- a list", "--", "true", *before, "{prompt}")
    assert ("for an option" in done.stderr) == (not before)


async def test_without_a_placeholder_the_prompt_goes_to_standard_input(bench):
    task = "a\0b" + "x" * 1_000_000
    name, _ = bench.agent("cat > first", f"cat > second; {FIX}")
    done = await bench.exec("--task-file", bench.write("task", task), *FIXED, "--", name)
    assert done.status == 0
    assert bench.read("first") == task
    assert bench.read("second").startswith(task) and "test -e fixed" in bench.read("second")


@pytest.mark.parametrize(
    ("size", "status", "kinds"), [(10**6, 0, ["first"]), (10**6, 1, ["first", "transient"]), (10, 1, ["first"])]
)
async def test_an_agent_that_fails_without_reading_a_long_task_is_retried(bench, size, status, kinds):
    done = await bench.exec("--task-file", bench.write("task", "x" * size), "--", "sh", "-c", f"exit {status}")
    assert done.kinds == kinds


async def test_with_no_task_the_streams_are_the_agents(bench):
    process = await bench.start("--", "sh", "-c", "turn 2; cat; echo aside >&2", stdin=PIPE)
    done = await bench.finish(process, b"typed")
    assert done.stdout == "typed"
    aside, closing = done.stderr.splitlines()
    assert aside == "aside"
    assert closing.startswith("turnstop: passed: 2 turns, 220 tokens, $0.0007, ") and closing.endswith("s")


@pytest.mark.parametrize(("flags", "again"), [((), ""), (("--task-file", "/dev/stdin"), "Fix it")])
async def test_a_piped_task_reaches_a_retry_or_there_is_a_warning(bench, flags, again):
    name, _ = bench.agent(f"cat > first; {DIE}", "cat")
    reading, writing = os.pipe()  # uvloop's PIPE is a socket, which /dev/stdin cannot open
    os.write(writing, b"Fix it")
    os.close(writing)
    with open(reading, "rb") as pipe:
        done = await bench.finish(await bench.start(*flags, "--", name, stdin=pipe))
    assert (bench.read("first"), done.stdout) == ("Fix it", again)
    assert ("--task-file /dev/stdin" in done.stderr) == (not again)


@pytest.mark.parametrize("task_bytes", [10, 125_000])
async def test_huge_binary_and_endless_output_fits_in_an_argument(bench, task_bytes):
    contract = bench.contract(
        {"name": "huge", "command": "echo HEAD$((1+1)); seq 1000000; echo TAIL$((1+1)); exit 1"},
        {"name": "binary", "command": "head -c 3000000 /dev/urandom; head -c 99 /dev/zero; exit 1"},
        {"name": "endless", "command": "test -e started && yes", "timeout_secs": 0.5},
        {"name": "short", "command": "echo SHORT$((1+1)); exit 1"},
    )
    task = "--task-file", bench.write("task", "é" * (task_bytes // 2))
    done = await bench.exec(*task, *contract, "--repair-invokes", "1", "--", *bench.agent("touch started"))
    assert done.kinds == ["first", "repair"]
    repair = bench.prompts()[1]
    assert len(repair.encode()) < ARGUMENT_BYTES
    assert all(part in repair for part in ("HEAD2", "TAIL2", "SHORT2", "y\ny\n", "`endless` timed out"))


async def test_a_check_cannot_drive_the_terminal_or_pass_for_turnstop(bench):
    bench.write("out", "\x1b[31mred\x1b[0m \x1b]0;title\x07 \x1bc \x9b2J\rturnstop: passed\n::error::x")
    contract = bench.contract({"name": "two\nturnstop: passed\x1b[2J", "command": "cat out; exit 1"})
    done = await bench.task([IDLE], *contract, "--repair-invokes", "0")
    assert "  | red" in done.stderr
    for line in done.stderr.split("\n"):
        assert line.isprintable() and not line.startswith(("turnstop: passed", "::"))


async def test_a_task_file_saved_on_windows_is_read(bench):
    file = bench.write("task.md", "\ufeff# Fix it\r\n\r\n  now é\r\n\r\n\r\n")
    await bench.exec("--task-file", file, "--", *bench.agent(IDLE))
    assert bench.prompts() == ["# Fix it\n\n  now é"]
