"""Hands each event to every sink. A sink must not block: one that does I/O keeps a bounded queue of its own."""

import logging
from collections.abc import Callable, Iterable

from turnstop.events import Event

Sink = Callable[[Event], None]


class Dispatcher:
    def __init__(self, sinks: Iterable[Sink]) -> None:
        self.sinks = list(sinks)
        self._reported = False

    def __call__(self, event: Event) -> None:
        """Never raises, so a sink that fails harms neither a turn nor another sink."""
        for sink in self.sinks:
            try:
                sink(event)
            except Exception as error:
                if not self._reported:
                    self._reported = True
                    logging.getLogger("turnstop").warning("turnstop: an event was lost (%s)", type(error).__name__)
