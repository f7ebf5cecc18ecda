import hypothesis
import jax
import pytest

from c2jax.runtime import xla

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=10, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def probe_compiler():
    """The probe compiles once, which tests that count compilations should not see."""
    xla.has_onednn()


@pytest.fixture(scope="module", autouse=True)
def forget_executables():
    """Thousands of live executables exhaust the process's memory maps."""
    yield
    jax.clear_caches()
