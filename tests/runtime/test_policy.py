"""When a signature is compiled."""

import itertools
import pickle

import jax
import numpy as np
import pytest

import c2jax
from c2jax import Model, run
from c2jax.backends.numpy import costs
from c2jax.modes import STEADY
from c2jax.runtime import policy, segment
from tests.nets import compilations, net, normal, op

pytestmark = pytest.mark.cpu

SCALES = itertools.count(1000.5)


@pytest.fixture(autouse=True)
def auto(monkeypatch):
    monkeypatch.delenv("C2JAX_MODE", raising=False)


def fresh(*more):
    """A net that nothing has compiled."""
    return net(*more, op("Scale", "x", "y", scale=next(SCALES)), outputs="y")


def compiling(calls):
    """The numbers of the calls that compile."""
    found = []
    for number, call in enumerate(calls, 1):
        with compilations() as seen:
            call()
        found += [number] * bool(seen)
    return found


def test_a_steady_loop_is_compiled_once():
    model = Model(fresh(), {})
    assert compiling([lambda: model(normal(3))] * (2 * STEADY)) == [STEADY]


def test_shapes_that_take_turns_are_compiled_once_their_losses_would_have_paid(monkeypatch):
    monkeypatch.setattr(costs, "compiling", lambda equations: 1e-3)
    model, small, large = Model(fresh(), {}), normal(3), normal(700_000)
    assert compiling([lambda: model(small), lambda: model(large)] * 10) == [8]


def test_nets_that_are_built_anew_share_their_losses(monkeypatch):
    monkeypatch.setattr(costs, "compiling", lambda equations: 1e-3)
    scale, x = next(SCALES), normal(700_000)
    calls = [lambda i=i: run(net(op("Scale", f"x{i}", "y", scale=scale)), {f"x{i}": x}) for i in range(6)]
    assert compiling(calls) == [4]


def test_lists_of_any_length_earn_one_padded_program():
    model = Model(fresh(op("SparseLengthsSum", "table ids lengths", "x")), {"table": normal(5, 2)})
    calls = [lambda n=n: model(np.zeros(n, np.int32), np.int32([n - 1, 1])) for n in range(2, STEADY + 30)]
    assert compiling(calls) in ([STEADY], [STEADY, STEADY + 1])


def test_a_step_that_updates_a_large_table_does_not_wait(monkeypatch):
    monkeypatch.setattr(segment, "LARGE_TABLES", 40)
    step = fresh(op("Gather", "table ids", "x"), op("ScatterAssign", "table ids x", "table"))
    assert compiling([lambda: run(step, {"table": normal(5, 2), "ids": np.int32([1])}, donate=True)] * 3) == [1]


def test_a_keyword_outranks_the_environment(monkeypatch):
    step, x = fresh(), {"x": normal(3)}
    monkeypatch.setenv("C2JAX_MODE", "compiled")
    assert compiling([lambda: run(step, x, mode="eager")] * (STEADY + 1) + [lambda: run(step, x)]) == [STEADY + 2]
    monkeypatch.setenv("C2JAX_MODE", "eager")
    model = pickle.loads(pickle.dumps(Model(fresh(), {}, mode="compiled"))).with_params({})
    assert compiling([lambda: model(x)]) == [1]


def test_an_unknown_mode_is_refused(monkeypatch):
    with pytest.raises(c2jax.Error, match=r"mode must be one of .*'compiled', not 'jit'"):
        Model(fresh(), {}, mode="jit")
    monkeypatch.setenv("C2JAX_MODE", "Eager")
    with pytest.raises(c2jax.Error, match="C2JAX_MODE must be one of"):
        run(fresh(), {"x": normal(3)})


def test_a_model_that_is_warmed_up_neither_compiles_nor_runs_eagerly(monkeypatch):
    model = Model(fresh(), {})
    warm = [lambda: model.warm_up(normal(2)), lambda: model.warm_up({"x": jax.ShapeDtypeStruct((3,), np.float32)})]
    assert compiling(warm) == [1, 2]
    monkeypatch.setattr(policy.Policy, "charge", None)
    assert compiling([lambda: model(normal(2)), lambda: model(normal(3))] * 2) == []
