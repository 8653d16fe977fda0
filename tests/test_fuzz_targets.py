"""The fuzzer's targets hold for its own seeds, so that `make fuzz` starts from inputs that work."""

import pytest

from tests.fuzz import targets

SEEDS = list(targets.seeds())


@pytest.mark.parametrize("number", range(len(SEEDS)))
def test_a_seed_passes(number):
    targets.check(SEEDS[number])


def test_every_target_has_a_seed():
    assert {seed[0] for seed in SEEDS} == set(range(len(targets.TARGETS)))
