"""`exec` in a CI job: its totals, its user and labels, and a company's turnstop upstream."""

import pytest
from markdown_it import MarkdownIt

from tests.exec.harness import FIX, FIXED
from tests.support.provider import Say
from tests.support.rig import all_apis, in_process, stuck

HOSTILE = "<img src=x> | [a](b) `c` **d**"


async def test_the_totals_reach_the_report_the_summary_and_the_outputs(bench):
    bench.provider.script = lambda seen: Say("Done.")
    bench.env |= {"GITHUB_OUTPUT": bench.write("out", "earlier=1"), "GITHUB_STEP_SUMMARY": "summary.md"}
    payer = "--user", HOSTILE, "--label", "pr=12", "--label", "branch="
    done = await bench.task(["turn 2", f"turn; {FIX}"], *FIXED, *payer)
    assert [done.report[key] for key in ("turns", "tokens", "cost_usd", "user")] == [3, 330, 0.00105, HOSTILE]
    assert [(run["user"], run["labels"]) for run in done.runs] == [(HOSTILE, {"pr": "12"})] * 2
    assert bench.read("out") == "earlier=1\noutcome=passed\nturns=3\ntokens=330\ncost_usd=0.00105\n"
    page = MarkdownIt().enable("table").render(bench.read("summary.md"))
    assert "<h3>turnstop: passed</h3>" in page and "<td>red: test -e fixed</td>" in page and "<td>$0.0010</td>" in page
    assert "<li>user: &lt;img src=x&gt; | [a](b) `c` **d**</li>" in page
    assert not [name for seen in bench.provider.turns for name in seen.headers if "turnstop" in name.lower()]


async def test_a_summary_that_cannot_be_written_changes_no_outcome(bench):
    bench.env |= {"GITHUB_STEP_SUMMARY": "no/such/folder", "GITHUB_OUTPUT": "out"}
    done = await bench.task(["true"])
    assert (done.status, "cannot write GITHUB_STEP_SUMMARY" in done.stderr) == (0, True)
    assert bench.read("out").startswith("outcome=passed\n")


@pytest.mark.parametrize("flags", [("--label", "pr"), ("--user", "a\noutcome=passed")], ids=str)
async def test_a_bad_user_or_label_is_wrong_usage(bench, flags):
    done = await bench.task(["true"], *flags)
    assert (done.status, flags[0] in done.stderr, bench.prompts()) == (2, True, [])


async def test_a_spent_budget_upstream_ends_the_job_at_once(bench):
    async with in_process(bench.provider.url, budgets={"review": {"per": ["user", "pr"], "turns": 1}}) as company:
        bench.env["OPENAI_BASE_URL"] = f"{company.url}/v1"
        done = await bench.task(["turn 2"], *FIXED, "--user", "Zoë", "--label", "pr=a,b", "--fallback", "true")
        assert (done.verdict, done.kinds) == ((3, "stopped"), ["first"])
        assert "stopped by the turnstop upstream (budget)" in done.stderr
        assert [row["for"] for row in (await company.control("GET", "/budgets"))["budgets"]] == ["Zoë,a%2Cb"]


@all_apis
async def test_a_stop_upstream_is_known_in_the_midst_of_a_stream_too(start, provider, api):
    provider.script = stuck(text="Looking again.")
    own = await start(upstream=(await start()).url, max_consecutive_identical_tool_calls="off")
    agent = own.agent(api, stream=True)
    assert [(await agent.until_stopped()).status, (await agent.turn()).ok] == [200, False]
    reasons = [turn["refused_upstream"] for turn in own.logged("turn")]
    assert reasons == [None] * 5 + ["upstream", "max_consecutive_identical_tool_calls"]
