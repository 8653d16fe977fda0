"""Run the baselines once, and the checks as often as asked."""

import math
import os
from collections.abc import Mapping, Sequence

from turnstop.supervisor.contract import Bounds, Check
from turnstop.supervisor.messages import warn
from turnstop.supervisor.output import Stream, to_bytes
from turnstop.supervisor.pipes import collecting
from turnstop.supervisor.processes import SHELL, Processes
from turnstop.supervisor.verdicts import CheckResult, Output, judge

_COMMAND_NOT_FOUND = 127


class Checker:
    def __init__(self, entries: Sequence[Check], processes: Processes, environment: Mapping[str, str]) -> None:
        self.checks = [entry for entry in entries if not entry.baseline]
        self.baselines: list[CheckResult] = []
        self._entries, self._processes, self._environment = entries, processes, environment

    async def before_any_work(self) -> None:
        for entry in self._entries:
            if entry.baseline and not self._processes.over:
                self.baselines.append(await self._run(entry))
                self._warn_if_unusable(self.baselines[-1])
        results = await self.run(until_red=True)
        if self.green(results):
            warn("every check is already green before any work, so they cannot show that the task was done")
        elif results and results[-1].exit.status == _COMMAND_NOT_FOUND:
            warn(f"the check `{results[-1].check.name}` names a command that is not found (status 127)")

    async def run(self, *, until_red: bool = False) -> list[CheckResult]:
        results: list[CheckResult] = []
        for check in self.checks:
            if self._processes.over or (until_red and results and not results[-1].passed):
                break
            results.append(await self._run(check))
        return results

    def green(self, results: Sequence[CheckResult]) -> bool:
        """Whether every check ran and passed."""
        return 0 < len(self.checks) == sum(result.passed for result in results)

    async def _run(self, check: Check) -> CheckResult:
        out, err = Stream(check.output_contains), Stream(check.output_contains)
        with open(os.devnull, "rb") as devnull, collecting(out.feed) as to_out, collecting(err.feed) as to_err:
            exit = await self._processes.run(
                [*SHELL, to_bytes(check.command)],
                self._environment,
                {0: devnull.fileno(), 1: to_out, 2: to_err},
                check.timeout_secs or math.inf,
            )
        captures = {baseline.check.name: baseline.output for baseline in self.baselines if baseline.passed}
        return judge(check, exit, Output.of(out, err), captures)

    def _warn_if_unusable(self, baseline: CheckResult) -> None:
        name = baseline.check.name
        uses = [check.differential for check in self.checks if check.differential]
        if not baseline.passed:
            warn(f"the baseline `{name}` {baseline.failure}; it leaves no capture, and checks that need it will fail")
        elif any(use.baseline == name and isinstance(use.expect, Bounds) for use in uses):
            numbers = baseline.output.numbers()
            if not numbers:
                warn(f"the baseline `{name}` printed no number, so checks of its delta will fail")
            elif len(numbers) > 1:
                warn(f"the baseline `{name}` printed several numbers; the first one counts, which is {numbers[0]}")
