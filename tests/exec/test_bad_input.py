"""Wrong usage ends with status 2 and the cause, before anything has started."""

import pytest
from click.testing import CliRunner

from turnstop.cli.main import main

CHECK = "{name: a, command: touch ran}"
BASELINE = "{name: b, command: touch ran, baseline: true}"
AGENT = "--", "touch", "ran"


def differential(text):
    return f"checks: [{BASELINE}, {CHECK}, {{name: d, command: x, differential: {text}}}]"


CONTRACTS = [
    (f"cheks: [{CHECK}]", "unknown key 'cheks'; the nearest valid key is 'checks'"),
    ("checks: [{name: a, command: x, timeout: 3}]", "the nearest valid key is 'timeout_secs'"),
    (f"checks: [{CHECK}, {CHECK}]", "the name 'a' is repeated"),
    ("checks: [{name: a, command: x, command: y}]", "duplicate key"),
    ("", "no checks"),
    ("checks:", "no checks"),
    ("checks: []", "no checks"),
    (f"checks: [{BASELINE}]", "no checks, only baselines"),
    ("checks: pytest", "checks: expected a list"),
    ("checks: [pytest]", "each entry with a `name` and a `command`"),
    ("checks:\n- name: a\n  command: ! grep -q TODO a.py", "line 3: put text that starts with `!` in quotes"),
    ("checks:\n- name: a\n  output_contains: # fail 0\n  command: x", "line 3: output_contains has no value"),
    ("checks: [{name: a}]", "command: field required"),
    ("checks: [{name: a, command: null}]", "checks.0.command"),
    ("checks: [{name: a, command: ''}]", "not empty"),
    ('checks: [{name: a, command: "a\\0"}]', "NUL"),
    ('checks: [{name: a, command: "\\ud83d"}]', "checks.0.command"),
    ("checks: [{name: a, command: x, timeout_secs: -1}]", "timeout_secs"),
    ("checks: [{name: a, command: x, output_contains: []}]", "checks.0.output_contains"),
    ("checks: [", "line 1"),
    (differential("{baseline: c, expect: changed}"), "'d' names the baseline 'c'"),
    (differential("{baseline: a, expect: changed}"), "'d' names the baseline 'a'"),
    (differential("{expect: changed}"), "baseline: field required"),
    (differential(""), "the differential of 'd' names no baseline"),
    (differential("{baseline: b, expect: bigger}"), "expected changed, unchanged or"),
    (differential("{baseline: b, expect: {delta_within: {}}}"), "expected min, max or both"),
    (differential("{baseline: b, expect: {delta_within: {min: 2, max: 1}}}"), "min is above max"),
    (differential("{baseline: b, expect: {delta_within: {min: nan}}}"), "finite"),
    (differential("{baseline: b, expect: {delta_within: {mim: 1}}}"), "the nearest valid key is 'min'"),
    (differential("{baseline: b, expect: changed}, baseline: true"), "both a baseline and a differential"),
]
USAGES = [
    ((), "Missing argument"),
    (("--contract", "absent", *AGENT), "cannot read absent"),
    (("--task-file", "absent", *AGENT), "cannot read absent"),
    (("--task-file", "latin", *AGENT), "not UTF-8"),
    (("--task-file", "blank", *AGENT), "is empty"),
    (("--task", "", *AGENT), "is empty"),
    (("--task", "a", "--task-file", "long", *AGENT), "not both"),
    ((*AGENT, "{prompt}"), "no --task"),
    (("--task-file", "long", *AGENT, "{prompt}{prompt}"), "too long for one argument"),
    (("--task-file", "nul", "--fallback", "echo {prompt}", *AGENT), "NUL"),
    (("--check", "make", "test", *AGENT), "'test' stands before `--`"),
    (("--check", " ", *AGENT), "--check needs a command"),
    (("--fallback", "a 'b", *AGENT), "no closing quotation"),
    (("--fallback", "", *AGENT), "--fallback needs a command"),
    (("--repair-invokes", "-1", *AGENT), "--repair-invokes"),
    (("--transient-retries", "off", *AGENT), "--transient-retries"),
    (("--timeout", "0", *AGENT), "above 0"),
    (("--max-turns", "many", *AGENT), "max_turns"),
]


@pytest.fixture
def refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("turnstop.cli.exec.supervise", lambda *_: pytest.fail("the input was accepted"))

    def run(*words):
        result = CliRunner().invoke(main, ["exec", *words])
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr

    return run


@pytest.mark.parametrize(("text", "cause"), CONTRACTS)
def test_a_bad_contract_is_refused_with_its_cause_and_its_file(refused, tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    message = refused("--contract", "c.yaml", *AGENT)
    assert cause in message and "c.yaml" in message


@pytest.mark.parametrize(("words", "cause"), USAGES)
def test_wrong_usage_is_refused_with_its_cause(refused, tmp_path, words, cause):
    for name, content in {"latin": b"caf\xe9", "blank": b"\r\n", "long": b"x" * 70_000, "nul": b"a\0b"}.items():
        (tmp_path / name).write_bytes(content)
    assert cause in refused(*words)


@pytest.mark.parametrize("path", ["absent/report.json", "bin"])
async def test_a_report_that_cannot_be_written_is_refused_before_any_check(bench, path):
    done = await bench.exec("--report", path, "--check", "touch ran", *AGENT)
    assert done.status == 2 and "cannot write the report" in done.stderr
    assert not (bench.folder / "ran").exists()


async def test_an_unreachable_store_is_named_and_the_earlier_report_is_kept(bench, closed_port):
    bench.write("report.json", '{"earlier": 1}')
    done = await bench.exec("--store", f"redis://127.0.0.1:{closed_port}", "--check", "touch ran", *AGENT)
    assert done.status == 2 and f"127.0.0.1:{closed_port}" in done.stderr
    assert done.report == {"earlier": 1}
    assert not (bench.folder / "ran").exists()


async def test_a_script_saved_with_crlf_is_named_as_the_cause(bench):
    bench.write("bin/agent", "#!/bin/sh\r\ntrue\r\n")
    done = await bench.exec("--", "agent")
    assert done.status == 4 and "CRLF" in done.stderr


async def test_a_base_url_with_no_scheme_is_refused(bench):
    bench.env["ANTHROPIC_BASE_URL"] = "localhost:4000"
    done = await bench.exec(*AGENT)
    assert done.status == 2 and "ANTHROPIC_BASE_URL: expected an http" in done.stderr
    assert not (bench.folder / "ran").exists()
