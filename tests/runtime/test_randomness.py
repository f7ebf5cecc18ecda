import jax
import numpy as np
import pytest

from c2jax import BlobError, Model, Workspace, as_function, ops, run
from tests.nets import net, op


def noise(*names, seed=None):
    return net(*(op("UniformFill", "", name, shape=[8], seed=seed) for name in names))


def same(a, b):
    return np.array_equal(a, b)


def test_the_same_workspace_gives_the_same_draw_and_each_step_a_new_one():
    ws = Workspace(seed=3)
    first = run(noise("a", "b"), ws)
    assert same(first["a"], run(noise("a", "b"), ws)["a"])
    assert not same(first["a"], first["b"])
    assert not same(first["a"], run(noise("a", "b"), first | {"fed": 1.0})["a"])
    assert not same(first["a"], run(noise("a", "b"), Workspace(seed=4))["a"])


def test_an_operators_seed_decides_its_draws_whatever_else_ran():
    first = run(noise("a", seed=7), Workspace(seed=1))
    assert same(first["a"], run(noise("other", "a", seed=7), run(noise("c"), Workspace(seed=2)))["a"])
    assert not same(first["a"], run(noise("a", seed=8), Workspace(seed=1))["a"])
    assert not same(first["a"], run(noise("a", seed=7), first)["a"])


def test_the_random_state_passes_through_a_callers_jit():
    step = jax.jit(lambda ws: run(noise("a"), ws))
    assert same(step(step(Workspace(seed=5)))["a"], run(noise("a"), run(noise("a"), Workspace(seed=5)))["a"])


def test_as_function_takes_a_key():
    f = as_function(noise("a"), ["a"])
    draws = jax.vmap(lambda key: f({}, key=key)["a"])(jax.random.split(jax.random.key(0), 2))
    assert not same(*draws)


@pytest.mark.parametrize("blobs", [{}, Workspace(seed=1)])
def test_as_function_does_not_repeat_one_draw_for_want_of_a_key(blobs):
    with pytest.raises(BlobError, match=r"UniformFill.*`key`"):
        as_function(noise("a"), ["a"])(blobs)


def test_a_model_draws_afresh_in_each_call():
    model, x = Model(net(op("Dropout", "x", "y mask", is_test=0), outputs="y"), {}), np.ones(64, np.float32)
    assert not same(model(x), model(x))
    assert not same(*(jax.grad(lambda x: model(x).sum())(x) for _ in range(2)))
    with pytest.raises(BlobError, match="PRNG key"):
        jax.jit(model)(x)


def test_the_key_of_seed_0_is_as_good_as_any():
    assert abs(ops.gaussian_fill(shape=[1], key=jax.random.key(0))[0]) > 1e-4
