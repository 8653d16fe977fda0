"""However turns overlap, a budget ends where it would with one turn at a time."""

from hypothesis import given
from hypothesis import strategies as st

from turnstop.limits import views
from turnstop.limits.admit import admit
from turnstop.limits.decisions import AdmissionRequest, Admitted, Refused
from turnstop.limits.request import ClientHints, ExplicitIds, RequestSummary
from turnstop.limits.settle import TurnRecord, settle
from turnstop.limits.state.records import Charge, Tokens
from turnstop.limits.state.repository import Repository
from turnstop.model import HistoryItem, ModelRequest, Reply, Usage
from turnstop.settings.schema import Settings
from turnstop.stores.memory import MemoryStore

PROMPT, CAP = 10, 40
# None asks for a turn. A pair ends one that is in flight, with this output or, for None, a provider's error.
steps = st.lists(st.none() | st.tuples(st.integers(0, 9), st.none() | st.integers(0, CAP)), max_size=60)


@given(steps, st.integers(0, 12), st.integers(0, 400))
def test_parallel_turns_overshoot_no_further_than_serial_ones(steps, max_turns, max_tokens):
    settings, store = Settings(max_turns=max_turns, max_total_tokens=max_tokens), MemoryStore()
    prompt = ModelRequest(
        model="m", entries=[HistoryItem("user", ["Hi"])], system=b"", size=PROMPT, has_tools=True, output_cap=CAP
    )
    in_flight, spent = [], []

    def apply(rule, *arguments):
        return store.atomically(
            lambda transaction: rule(Repository(transaction, settings, 0), *arguments), 0, writes=True
        )

    for number, step in enumerate([None, *steps]):
        if step is None:
            answer = apply(
                admit,
                AdmissionRequest(
                    f"t{number}", "p", ExplicitIds(run="job"), ClientHints(), RequestSummary(prompt), "m", lambda _: 0
                ),
            )
            assert isinstance(answer, Refused) == (len(spent) >= max_turns or sum(spent) >= max_tokens)
            assert in_flight or isinstance(answer, Admitted | Refused)
            in_flight += [answer.turn] if isinstance(answer, Admitted) else []
        elif in_flight:
            ticket, output = in_flight.pop(step[0] % len(in_flight)), step[1]
            charge = None if output is None else Charge(Tokens.of([Usage(PROMPT, output)]), 0, False)
            for _ in range(2):  # as when a store's answer is lost
                apply(settle, ticket, TurnRecord(Reply(), charge))
            spent += [] if output is None else [PROMPT + output]
        run = apply(views.show_run, "job")
        assert (run["turns"], run["tokens"]["total"]) == (len(spent), sum(spent))
        assert len(spent) + len(in_flight) <= max_turns
        assert sum(spent) < max_tokens + PROMPT + CAP
