"""Invoke an agent once behind the private proxy: as one run, or with --interactive as one run for each prompt."""

import itertools
import os
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

from turnstop.errors import StoreError
from turnstop.events import Event, PauseEvent
from turnstop.laptop.takeover import Takeover
from turnstop.limits import watch
from turnstop.limits.budgets.payer import NOBODY
from turnstop.limits.request import ExplicitIds
from turnstop.server.app import App
from turnstop.server.routing.teams import ids_within
from turnstop.settings.schema import Settings
from turnstop.supervisor import grants
from turnstop.supervisor.attempts import Invoke
from turnstop.supervisor.environment import left_alone, pointing_at, private_settings, with_providers, without_secrets
from turnstop.supervisor.invocation import Invocation
from turnstop.supervisor.messages import held_back, say, warn
from turnstop.supervisor.output import to_bytes
from turnstop.supervisor.pipes import Feeder
from turnstop.supervisor.plan import Plan
from turnstop.supervisor.processes import Processes
from turnstop.supervisor.prompts import Words, fill, is_headless, takes_prompt
from turnstop.supervisor.runs import ClosedRun, close_runs, empty_runs
from turnstop.supervisor.shims import with_flags
from turnstop.supervisor.terminal import Terminal
from turnstop.supervisor.traffic import Traffic

_SETTLING_SECONDS = 5


class Invoker:
    def __init__(self, plan: Plan, settings: Settings, processes: Processes) -> None:
        self._plan, self._settings, self._processes = plan, settings, processes
        self._team = settings.team or ""
        self._may_pause = any(each.pause_for for each in (settings, *settings.teams.values()))
        self._traffic = Traffic()
        self._is_full_screen: Callable[[], bool] = lambda: False
        flags = grants.resume_flags(settings, plan.config)
        self._takeover = takeover = Takeover(settings, os.environ)
        private = with_providers(private_settings(settings, takeover.inherited), takeover.providers)
        self.proxy = App(private, sinks=[self._see], admin=False, command_flags=flags)
        self._enforcing = self.proxy.config.must_count(self._team)
        unique = secrets.token_hex(6)
        self._session_name = settings.force_session or f"exec-{unique}"
        self.session = ids_within(self._team, ExplicitIds(self._session_name)).session
        # Run names must be unique, and a session that the user named may already have other invocations' runs.
        stem = [settings.force_run and settings.force_run[:100], settings.force_session and unique]
        self._names = ("-".join(filter(None, [*stem, str(number)])) for number in itertools.count(1))

    @property
    def environment(self) -> dict[str, str]:
        """The environment without secrets. Checks use it unchanged, so their model calls bypass the proxy."""
        kept = without_secrets(os.environ, self._settings, self.proxy.config.credentials)
        if self._plan.interactive:
            return kept | grants.resume_variables(self._settings, self._plan.config, kept)
        return kept | grants.UNATTENDED

    async def prepare(self) -> None:
        """Raise StoreError if the store is unusable, since the proxy would then refuse every turn."""
        if self._enforcing:
            await self.proxy.runtime.transactions.run(watch.version, writes=False)
        if self._plan.payer != NOBODY:
            await self.proxy.charge_to(self._plan.payer)
        self.proxy.runtime.on_final_answer = lambda reply: self._traffic.keep_final_answer(reply)
        for name in left_alone(self._takeover.inherited):
            warn(f"{name} is no base URL that a provider can have, so calls that use it go around the proxy")
        if (self._plan.interactive or self._may_pause) and not grants.nameable_store(self._settings):
            warn("`turnstop resume` cannot reach a store in memory; one with a password needs --direct --store URL")

    def gaps(self, words: Words) -> list[str]:
        """Known ways around the proxy, of the agent programs that these words name."""
        named = set(re.findall(r"\w+", " ".join(words)))
        gaps = self._takeover.gaps
        return [f"{name} can go around the proxy: {gap}" for name in gaps if name in named for gap in gaps[name]]

    async def invoke(self, step: Invoke, words: Words, prompt: str, timeout: float) -> Invocation:
        name, interactive = next(self._names), self._plan.interactive
        self.proxy.force(session=self._session_name, run="" if interactive else name)
        self._traffic, terminal = Traffic(), Terminal(interactive=interactive)
        time_left = self._processes.deadline - time.monotonic()
        feeder = Feeder(to_bytes(prompt)) if prompt and not takes_prompt(words) else None
        url, takeover = self.proxy.url, self._takeover
        variables = pointing_at(url, self._settings, takeover.inherited, self.environment) | takeover.variables(url)
        self._is_full_screen = lambda: terminal.is_drawn_on and not is_headless(words)
        with (
            with_flags(fill(words, prompt, url), variables, takeover.flags(url)) as command,
            held_back(self._is_full_screen),
        ):
            streams, is_paused = {0: feeder.descriptor} if feeder else {}, self._is_paused if self._may_pause else None
            exit = await self._processes.run(*command, streams, timeout, terminal, is_paused)
        if feeder:
            feeder.close()
        runs = await self._closed_runs(ExplicitIds(self.session, name).run_id)
        if exit.cut_by == "deadline" and not runs[-1].view["stop_reason"]:
            # The proxy's own clock began later, at the first turn.
            runs[-1].view.update(state="stopped", stop_reason="session_deadline")
        # A copy, since events go on during the checks. Observe mode serves turns without its store.
        traffic = replace(self._traffic, store_fault=self._traffic.store_fault and self._enforcing)
        attended = interactive or (terminal.was_raw and not is_headless(words))
        unread_input = bool(feeder and feeder.broken)
        return Invocation(step, words[0], min(timeout, time_left), exit, unread_input, traffic, runs, attended)

    def _see(self, event: Event) -> None:
        self._traffic.see(event)
        # The agent shows only a slow reply. Held back until it has ended, the notice would be out of date.
        if isinstance(event, PauseEvent) and not self._is_full_screen():
            say(event.message.removeprefix("turnstop: "))

    def _is_paused(self) -> bool:
        return bool(self.proxy.runtime.paused.runs())

    async def _closed_runs(self, named: str) -> list[ClosedRun]:
        await self.proxy.settled(_SETTLING_SECONDS)
        run_ids = list(self._traffic.runs) or [named]
        try:
            return await self.proxy.runtime.transactions.run(lambda repo: close_runs(repo, self.session, run_ids))
        except StoreError as error:
            warn(f"the counts of run {', '.join(run_ids)} are missing from the report: {error}")
            return empty_runs(self._settings, self.session, run_ids)
