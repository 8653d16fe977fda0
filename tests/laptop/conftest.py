import os

import pytest

from tests.laptop.support import Laptop


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """This process lives on it too."""
    laptop = Laptop(tmp_path)
    for name in [name for name in os.environ if not name.startswith("PYTEST")]:
        monkeypatch.delenv(name)
    for name, value in laptop.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(laptop.work)
    return laptop
