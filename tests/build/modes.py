"""Fixtures for the two ways to build a net, whatever other tests have imported."""

import sys
from importlib import import_module

import pytest


@pytest.fixture
def native(monkeypatch):
    monkeypatch.delitem(sys.modules, "c2jax.compat.python", raising=False)


@pytest.fixture
def script():
    import_module("c2jax.compat.python")
