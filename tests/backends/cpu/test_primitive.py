"""The stand-ins for native code are off by a known factor, which shows who computed a result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from c2jax.backends.cpu.primitive import accelerated

X, W = jnp.arange(1.0, 5.0), jnp.full(4, 0.5)
NATIVE, NATIVE_GRADIENT = 10, 100


def plain(x, w):
    return [x**3 * w]


def pull_back(inputs, cotangents):
    return [NATIVE_GRADIENT * dx for dx in jax.vjp(plain, *inputs)[1](list(cotangents))]


def fast(x, w, pull_back=pull_back):
    return accelerated(plain, lambda *args: [NATIVE * plain(*args)[0]], pull_back, x, w)[0]


def slow(x, w):
    return plain(x, w)[0]


def gradient(f):
    return jax.grad(lambda x, w: f(x, w).sum())


def in_scan(f):
    return lambda x, w: jax.lax.scan(lambda _, row: (None, f(row, w)), None, x[None])[1]


def stacked(f):
    return lambda x, w: jax.vmap(f, (1, None))(jnp.stack([x, -x], 1), w)


CASES = {
    "call": (lambda f: f, NATIVE),
    "grad": (gradient, NATIVE_GRADIENT),
    "grad of scan": (lambda f: gradient(in_scan(f)), NATIVE_GRADIENT),
    "grad of remat": (lambda f: gradient(jax.checkpoint(f)), NATIVE_GRADIENT),
    "vmap": (stacked, 1),
    "vmap of grad": (lambda f: stacked(gradient(f)), 1),
    "grad of vmap": (lambda f: gradient(stacked(f)), 1),
    "jvp": (lambda f: lambda x, w: jax.jvp(f, (x, w), (w, x))[1], 1),
    "jacfwd": (lambda f: jax.jacfwd(f, 1), 1),
    "jacrev": (jax.jacrev, 1),
    "hessian": (jax.hessian, 1),
    "grad of grad": (lambda f: gradient(gradient(f)), 1),
    "grad of jacfwd": (lambda f: gradient(jax.jacfwd(f)), 1),
    "jvp of jvp": (lambda f: jax.jacfwd(jax.jacfwd(f), 1), 1),
}


@pytest.mark.parametrize("jit", [jax.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("name", CASES)
def test_native_code_runs_only_where_it_can(name, jit):
    transform, factor = CASES[name]
    np.testing.assert_allclose(jit(transform(fast))(X, W), factor * transform(slow)(X, W), rtol=1e-6)


@pytest.mark.parametrize("pull_back", [None, lambda inputs, cotangents: None], ids=["absent", "declines"])
def test_gradient_without_a_native_one(pull_back):
    np.testing.assert_allclose(jax.jit(gradient(lambda x, w: fast(x, w, pull_back)))(X, W), gradient(slow)(X, W))


def test_sharded_inputs_take_the_plain_function():
    x = jax.device_put(X, NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows")))
    for function in (fast, jax.jit(fast)):
        np.testing.assert_allclose(function(x, W), slow(X, W))


def test_export_takes_the_plain_function():
    for transform in (lambda f: f, gradient):
        exported = jax.export.export(jax.jit(transform(fast)), platforms=["cpu", "cuda"])(X, W)
        np.testing.assert_allclose(exported.call(X, W), transform(slow)(X, W))
