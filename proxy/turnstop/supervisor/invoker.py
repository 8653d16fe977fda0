"""Invoke an agent once, as one run of the private proxy."""

import itertools
import os
import secrets
import time
from dataclasses import replace

from turnstop.errors import StoreError
from turnstop.limits import control
from turnstop.limits.views import View
from turnstop.server.app import App
from turnstop.settings.schema import Settings
from turnstop.supervisor.attempts import Invoke
from turnstop.supervisor.environment import pointing_at, private_settings, without_secrets
from turnstop.supervisor.invocation import Invocation
from turnstop.supervisor.messages import warn
from turnstop.supervisor.output import to_bytes
from turnstop.supervisor.pipes import Feeder
from turnstop.supervisor.processes import Processes
from turnstop.supervisor.prompts import Words, fill, takes_prompt
from turnstop.supervisor.runs import close_run, empty_run
from turnstop.supervisor.terminal import Terminal
from turnstop.supervisor.traffic import Traffic

_SETTLING_SECONDS = 5


class Invoker:
    def __init__(self, settings: Settings, processes: Processes) -> None:
        self._settings, self._processes = settings, processes
        self._traffic = Traffic()
        self.proxy = App(
            private_settings(settings, os.environ), sinks=[lambda event: self._traffic.see(event)], admin=False
        )
        unique = secrets.token_hex(6)
        self.session = settings.force_session or f"exec-{unique}"
        # Run names must be unique, and a session that the user named may already have other invocations' runs.
        stem = [settings.force_run and settings.force_run[:100], settings.force_session and unique]
        self._names = ("-".join(filter(None, [*stem, str(number)])) for number in itertools.count(1))

    @property
    def environment(self) -> dict[str, str]:
        """The environment without secrets. Checks use it unchanged, so their model calls bypass the proxy."""
        return without_secrets(os.environ, self._settings, self.proxy.config.credentials)

    async def require_store(self) -> None:
        """Raise StoreError if the store is unusable, since the proxy would then refuse every turn."""
        if self._settings.enforcing:
            await self.proxy.runtime.transactions.run(control.version, writes=False)

    async def invoke(self, step: Invoke, words: Words, prompt: str, timeout: float) -> Invocation:
        name = next(self._names)
        self.proxy.force(session=self.session, run=name)
        self._traffic = Traffic()
        timeout = min(timeout, self._processes.deadline - time.monotonic())
        feeder = Feeder(to_bytes(prompt)) if prompt and not takes_prompt(words) else None
        exit = await self._processes.run(
            fill(words, prompt, self.proxy.url),
            self.environment | pointing_at(self.proxy.url, self._settings, os.environ),
            {0: feeder.descriptor} if feeder else {},
            timeout,
            Terminal(),
        )
        if feeder:
            feeder.close()
        run = await self._closed_run(f"{self.session}:{name}")
        if exit.cut_by == "deadline" and not run["stop_reason"]:
            # The proxy's own clock began later, at the first turn.
            run |= {"state": "stopped", "stop_reason": "session_deadline"}
        # A copy, since events go on during the checks. Observe mode serves turns without its store.
        traffic = replace(self._traffic, store_fault=self._traffic.store_fault and self._settings.enforcing)
        return Invocation(step, words[0], timeout, exit, bool(feeder and feeder.broken), traffic, run)

    async def _closed_run(self, run_id: str) -> View:
        await self.proxy.settled(_SETTLING_SECONDS)
        try:
            return await self.proxy.runtime.transactions.run(lambda repo: close_run(repo, self.session, run_id))
        except StoreError as error:
            warn(f"the counts of run {run_id} are missing from the report: {error}")
            return empty_run(self._settings, self.session, run_id)
