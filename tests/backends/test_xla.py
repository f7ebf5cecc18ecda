import jax
import numpy as np
import pytest

from c2jax.backends import xla

pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("compiled")]


@pytest.mark.parametrize("size", [100, 3000])
def test_a_function_is_traced_once_and_compiles_in_silence(size, capfd):
    traces = []

    def function(x):
        traces.append(x)
        return jax.lax.optimization_barrier(x[:, None] + x)[0, 0]

    jitted = xla.Jit(function, "cpu", [])
    assert [jitted(np.full(size, value, np.float32)) for value in (1, 2)] == [2, 4]
    assert len(traces) == 1
    assert capfd.readouterr().err == ""
