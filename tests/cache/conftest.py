import functools

import pytest

from tests.support.caching import PRICES, CachingProvider


@pytest.fixture
async def provider(clock):
    async with CachingProvider(clock) as provider:
        yield provider


@pytest.fixture
def start(start):
    return functools.partial(start, prices=PRICES, max_duration="off", max_total_tokens="off")
