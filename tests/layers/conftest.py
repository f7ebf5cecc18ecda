import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def compile_quickly():
    """These nets are long and run once, so optimizing them is most of their cost."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
