"""Whether to repair, retry or give up, after every sequence of results."""

from hypothesis import given
from hypothesis import strategies as st

from turnstop.supervisor.attempts import Allowance, Attempt, Invoke, next_step

DEFAULTS = Allowance(agents=1, repairs=2, retries=1, deadline=100)


def play(results, allowance=DEFAULTS):
    """Each result is an ending and a signature. Gives the steps taken, and the outcome."""
    attempts, steps, results = [], [], iter(results)
    while isinstance(step := next_step(attempts, allowance, now=0), Invoke):
        ending, signature = next(results)
        steps.append(step)
        attempts.append(Attempt(step.agent, ending, False, signature))
    return steps, step


@given(
    results=st.lists(
        st.tuples(st.sampled_from(["exited", "stopped", "died", "not_started"]), st.sampled_from("ab")), min_size=21
    ),
    allowance=st.builds(Allowance, st.integers(1, 3), st.integers(0, 3), st.integers(0, 3), st.just(100)),
)
def test_an_agent_is_given_up_only_when_one_of_its_own_counters_is_spent(results, allowance):
    steps, _ = play(results, allowance)
    for agent in range(allowance.agents):
        own = [(step.kind, ending) for step, (ending, _) in zip(steps, results, strict=False) if step.agent == agent]
        kinds, last = [kind for kind, _ in own], own[-1][1]
        assert kinds[0] == "first" and kinds.count("first") == 1
        assert kinds.count("repair") <= allowance.repairs and kinds.count("transient") <= allowance.retries
        if last == "died":
            assert kinds.count("transient") == allowance.retries
        elif last != "not_started":
            assert kinds.count("repair") == allowance.repairs


def test_only_the_last_two_rounds_are_compared():
    steps, _ = play([("exited", signature) for signature in "aabab"], Allowance(1, 4, 0, 100))
    assert [step.same_failure for step in steps] == [False, False, True, False, False]


def test_an_agent_that_dies_uses_no_repair_round():
    steps, outcome = play([("exited", "a"), ("died", "b"), ("exited", "a"), ("exited", "a")])
    assert steps[1:] == [Invoke(0, "repair", 0), Invoke(0, "transient", 0), Invoke(0, "repair", 2, same_failure=True)]
    assert outcome == "failed"


def test_the_deadline_decides_the_outcome_unless_the_checks_pass():
    assert next_step([], DEFAULTS, now=100) == "stopped"
    assert next_step([Attempt(0, "died")], DEFAULTS, now=100) == "stopped"
    assert next_step([Attempt(0, "halted", green=True)], DEFAULTS, now=100) == "passed"
