"""A fixture for tests of the shell."""

import pytest

from c2jax.compat import current
from c2jax.compat.store import Store


@pytest.fixture(autouse=True)
def fresh_workspaces(monkeypatch):
    monkeypatch.setattr(current, "stores", {"default": Store()})
    monkeypatch.setattr(current, "name", "default")
