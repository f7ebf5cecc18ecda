import itertools
import os
import random

import hypothesis
import jax
import pytest

from c2jax.backends import xla
from c2jax.backends.cpu import library
from c2jax.compat import store
from c2jax.runtime import cache
from c2jax.runtime.segment import _executables

os.environ["C2JAX_NO_CACHE"] = "1"
# The tests compile thousands of tiny programs and run each a few times.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_num_cpu_devices", 4)
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=10, database=None)
hypothesis.settings.load_profile("quick")


def pytest_runtest_setup(item):
    is_cpu_back_end = item.nodeid.startswith(("tests/backends/cpu", "tests/backends/numpy"))
    if (is_cpu_back_end or item.get_closest_marker("cpu")) and jax.default_backend() != "cpu":
        pytest.skip("is about nets on the CPU; set JAX_PLATFORMS=cpu")


@pytest.fixture(scope="session", autouse=True)
def probe_compiler():
    """The probe compiles once, which tests that count compilations should not see."""
    xla.has_onednn()


@pytest.fixture(scope="module", autouse=True)
def forget_executables():
    """Thousands of live executables exhaust the process's memory maps."""
    yield
    jax.clear_caches()


@pytest.fixture
def plain_functions(monkeypatch):
    """As if the native kernels were not installed."""

    def forget():
        library.active.cache_clear()
        cache.clear()
        _executables.clear()

    monkeypatch.setenv("C2JAX_KERNELS", "none")
    forget()
    yield
    forget()


@pytest.fixture
def compiled(monkeypatch):
    """For a test of what XLA makes of a net, or of how often."""
    monkeypatch.setenv("C2JAX_MODE", "compiled")


@pytest.fixture(params=["eager", "compiled"])
def each_mode(request, monkeypatch):
    monkeypatch.setenv("C2JAX_MODE", request.param)
    return request.param


@pytest.fixture(autouse=True)
def repeatable_workspaces(monkeypatch):
    """A script's workspace takes its seed from Python's generator and from how many came before it."""
    random.seed(0)
    monkeypatch.setattr(store, "_serial", itertools.count())
