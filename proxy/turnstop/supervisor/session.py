"""One `turnstop exec` from start to report: invoke, check, ask what comes next, and say what is going on."""

import math
import os
import stat
import time

from turnstop.settings.schema import Settings
from turnstop.settings.teams import settings_of
from turnstop.supervisor import ci
from turnstop.supervisor.attempts import Allowance, Attempt, Invoke, Outcome, next_step
from turnstop.supervisor.checks import Checker
from turnstop.supervisor.invocation import Invocation
from turnstop.supervisor.invoker import Invoker
from turnstop.supervisor.messages import quote, say, warn
from turnstop.supervisor.output import clip
from turnstop.supervisor.plan import Plan
from turnstop.supervisor.processes import Processes
from turnstop.supervisor.prompts import reads_as_option, repair_prompt, room_for_feedback
from turnstop.supervisor.report import Report, reserve
from turnstop.supervisor.signature import signature

_QUOTED_BYTES = 2000
_BASE_URL_ADVICE = "If it ignores the base URL variables, give it {base_url} in its words"


async def supervise(plan: Plan, settings: Settings) -> int:
    """Run the plan, and return the exit status."""
    began = time.monotonic()
    allowed = settings_of(settings, settings.team or "").session_deadline
    processes = Processes(math.inf if allowed is None else began + allowed)
    invoker = Invoker(plan, settings, processes)
    async with invoker.proxy:
        await invoker.prepare()
        if plan.report:
            reserve(plan.report)
        checker = Checker(plan.checks, processes, invoker.environment)
        await checker.before_any_work()
        session = _Session(plan, processes, invoker, checker)
        outcome = await session.work()
        report = Report(
            outcome=outcome,
            cause=session.cause(outcome),
            advice=session.advice(),
            interruption=processes.interruption if outcome == "stopped" else None,
            session=invoker.session,
            seconds=time.monotonic() - began,
            baselines=checker.baselines,
            invocations=session.invocations,
            payer=plan.payer,
        )
        if report.cache_advice:
            say(report.cache_advice)
        say(report.closing_line())
        ci.publish(report, os.environ)
        if plan.report:
            report.write(plan.report)
    return report.exit_status


class _Session:
    def __init__(self, plan: Plan, processes: Processes, invoker: Invoker, checker: Checker) -> None:
        self.invocations: list[Invocation] = []
        self._attempts: list[Attempt] = []
        self._plan, self._processes, self._invoker, self._checker = plan, processes, invoker, checker

    async def work(self) -> Outcome:
        plan = self._plan
        while True:
            # `next_step` treats an interruption as a deadline that has passed.
            deadline = -math.inf if self._processes.interruption else self._processes.deadline
            allowance = Allowance(len(plan.agents), plan.repairs, plan.retries, deadline)
            step = next_step(self._attempts, allowance, time.monotonic())
            if not isinstance(step, Invoke):
                self._quote_last_failures()
                return step
            self._announce(step)
            await self._attempt(step)

    @property
    def _last_started(self) -> Invocation | None:
        return next((each for each in reversed(self.invocations) if not each.exit.error), None)

    def cause(self, outcome: Outcome) -> str:
        last = self._last_started
        if outcome == "passed":
            return self._doubt()
        if outcome == "stopped" and self._processes.interruption:
            return f"interrupted by {self._processes.interruption.name}"
        if outcome == "stopped" and self._processes.over:
            return "the session deadline came"
        if last is None:
            return "no agent could start"
        return "the checks are still red" if outcome == "failed" and last.checks else str(last)

    def _doubt(self) -> str:
        """Why work that passed may have been under no limit."""
        started = [each for each in self.invocations if not each.exit.error]
        if unseen := [each.program for each in started if not each.traffic.came]:
            return f"but {unseen[0]} sent no turn through the proxy"
        if any(self._invoker.gaps(self._plan.agents[each.step.agent]) for each in started):
            return "but some turns may have gone around the proxy"
        return ""

    def advice(self) -> str:
        raw = [each.program for each in self.invocations if each.attended and not self._plan.interactive]
        if not raw:
            return ""
        return (
            f"{raw[0]} put the terminal in raw mode, so it ran only once: use --interactive, or `</dev/null` for a job"
        )

    async def _attempt(self, step: Invoke) -> None:
        plan = self._plan
        words, prompt = plan.agents[step.agent], plan.task
        for gap in self._invoker.gaps(words) if step.kind == "first" else ():
            warn(gap)
        if step.kind == "first" and reads_as_option(words, prompt):
            warn(f"{words[0]} may take a task that starts with `-` for an option; leave {{prompt}} out to pipe it in")
        if not plan.task and self._last_started and _input_is_redirected():
            warn("standard input is not sent again; if it held the task, use --task-file /dev/stdin")
        if step.repairing is not None:
            earlier, room = self.invocations[step.repairing], room_for_feedback(words, plan.task)
            limit, summary = earlier.runs[-1].cause or earlier.stop_reason or "", earlier.traffic.final_answer
            prompt = repair_prompt(plan.task, earlier.failures, step.same_failure, room, limit, summary)
        invocation = await self._invoker.invoke(step, words, prompt, plan.timeout)
        self.invocations.append(invocation)
        if invocation.exit.error:
            say(str(invocation))
            self._attempts.append(Attempt(step.agent, invocation.ending))
            return
        _warn_about_traffic(invocation)
        invocation.checks = await self._checker.run()
        for failure in invocation.failures:
            say(f"the check `{failure.check.name}` {failure.failure}")
        clean_exit = invocation.ending == "exited" and invocation.exit.status == 0
        green = self._checker.green(invocation.checks) if plan.checks else clean_exit
        failure_signature = signature(invocation.failures, os.environ.get("TMPDIR", ""))
        self._attempts.append(Attempt(step.agent, invocation.ending, green, failure_signature, invocation.attended))

    def _announce(self, step: Invoke) -> None:
        if not self.invocations:
            return
        last = self.invocations[-1]
        count = 1 + sum((each.step.agent, each.step.kind) == (step.agent, step.kind) for each in self.invocations)
        action = {
            "first": f"falling back to {self._plan.agents[step.agent][0]}",
            "repair": f"repair {count} of {self._plan.repairs}" + (", same failure again" if step.same_failure else ""),
            "transient": f"transient retry {count} of {self._plan.retries}",
        }[step.kind]
        say(action if last.exit.error else f"{last}; {action}")

    def _quote_last_failures(self) -> None:
        for failure in self._last_started.failures if self._last_started else ():
            if failure.output.text and not self._processes.interruption:
                say(f"output of `{failure.check.name}`:")
                quote(clip(failure.output.text, _QUOTED_BYTES))


def _input_is_redirected() -> bool:
    """Whether standard input is a file or a pipe, which one invocation can use up. A terminal or /dev/null is not."""
    return not stat.S_ISCHR(os.fstat(0).st_mode)


def _warn_about_traffic(invocation: Invocation) -> None:
    for reason in dict.fromkeys(filter(None, (run.view["would_stop"] for run in invocation.runs))):
        say(f"{invocation.program} would have been stopped by {reason}")
    if invocation.traffic.refusal == "unpriced":
        warn("a turn was refused because its model has no known price; add it to `prices`, or lift the dollar limit")
    elif invocation.traffic.refusal == "unmetered":
        warn("a request was refused because its tokens cannot be counted; `--unmetered pass` lets such requests go")
    elif not (invocation.traffic.came or invocation.traffic.store_fault):
        if invocation.attended:  # a person may leave without typing a prompt
            say(
                f"no turn came. If you gave {invocation.program} a prompt, it went around the proxy. {_BASE_URL_ADVICE}"
            )
        else:
            warn(
                f"{invocation.program} sent no turn through the proxy, so it ran with no limits on turns, tokens or "
                f"cost. {_BASE_URL_ADVICE}"
            )
