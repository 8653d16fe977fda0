"""Recorded traffic, which lies beside the project and is no part of it."""

import json

import pytest

from tests.support.needs import SHARED


def recorded(name):
    file = SHARED / name
    if not file.exists():
        pytest.skip(f"the recordings are not here: {name}")
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
