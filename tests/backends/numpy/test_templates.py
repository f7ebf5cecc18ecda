"""One trace must serve other sizes wherever that gives the same function, and nowhere else."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from c2jax.backends.numpy.sizes import Number, Scope
from c2jax.backends.numpy.templates import Templates, lower_exactly
from tests.nets import normal


class Counted:
    """A function of some arrays, run as an eager run would."""

    def __init__(self, function):
        self.function, self.templates, self.traces, self.earlier = function, Templates(), 0, ()

    def flat(self, *xs):
        self.traces += 1
        return [self.function(*xs)], None

    def __call__(self, *xs):
        types = [(x.shape, x.dtype) for x in xs]
        with jax.enable_x64(True):
            found = self.templates.find(types) or self.templates.add(self.flat, types, self.earlier, ())
            listing, results, _ = found or lower_exactly(self.flat, types)
            expected = np.asarray(self.function(*map(jnp.asarray, xs)))
        (y,), self.earlier = listing(*xs), types
        assert list(results) == [(expected.shape, expected.dtype)] == [(y.shape, y.dtype)]
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean(0) + x.std(),
        lambda x: x * (1 / x.size) + math.ceil(x.shape[0] / 3) - x.shape[1] % 4,
        lambda x: jnp.concatenate([x[1:], x[::-1]]).reshape(-1) * 2,
        lambda x: jnp.pad(x, ((0, x.shape[1]), (1, 0))).T + jnp.arange(x.shape[0] + x.shape[1]),
        lambda x: jax.lax.scan(lambda total, row: (total + row, total), jnp.zeros_like(x[0]), x)[1],
        lambda x: jax.grad(lambda x: jax.nn.logsumexp(x, 1).sum())(x),
    ],
)
def test_one_trace_serves_other_sizes(function):
    counted = Counted(function)
    for shape in (5, 9), (4, 13), (30, 7):
        counted(normal(*shape))
    assert counted.traces == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] == 4 else x - 1,
        lambda x: x.T if x.shape[0] > x.shape[1] else x,
        lambda x: x * 2 if x.shape[0] % 2 else x,
        lambda x: x * (x.shape[0] in (x.shape[1], 9)),
        lambda x: x.squeeze() * (x.shape[0] in {0, 1}),
        lambda x: x[:3] + max(x.shape),
        lambda x: sum(x[i] for i in range(len(x))),
        lambda x: x + np.arange(x.shape[1], dtype=np.float32),
    ],
)
def test_a_choice_by_sizes_is_made_again(function):
    counted = Counted(function)
    for shape in (5, 9), (4, 9), (9, 5), (6, 6), (1, 3), (2, 8), (5, 9):
        counted(normal(*shape))


def test_sizes_that_are_needed_stay_fixed_while_others_vary():
    counted = Counted(lambda x: sum(x[:, i] * i for i in range(x.shape[1])))
    for rows in range(2, 9):
        counted(normal(rows, 3))
    assert counted.traces == 3  # with all sizes open, with none, and with those that varied


def test_a_template_does_not_pass_what_its_function_refuses():
    counted = Counted(jnp.matmul)
    counted(normal(2, 3), normal(3, 4))
    with pytest.raises(TypeError, match="contracting"):
        counted(normal(2, 3), normal(5, 4))


def test_open_sizes_never_come_back_out_of_jax_caches(monkeypatch):
    monkeypatch.setattr(Number, "__hash__", lambda size: hash(size.value))  # as when two hashes share a bucket
    halves = jax.jit(lambda x: x.reshape(2, -1).mean(1))
    Counted(halves)(normal(14, 31))
    np.testing.assert_allclose(halves(x := normal(14, 31)), x.reshape(2, -1).mean(1), atol=1e-6)
    Counted(lambda x: halves(x.T))(normal(31, 14))


def test_looking_a_type_up_adds_no_guard():
    """Among thousands of types, some of JAX's buckets hold an unrelated one beside each open one."""
    plain = [jax.core.ShapedArray((n,), np.float32) for n in range(2, 2000)]
    scope = Scope([each.shape[0] for each in plain])
    with scope.tracing():
        opened = [jax.core.ShapedArray((size,), np.float32) for size in scope.sizes]
        opened += [make(each) for each in opened for make in (type(each).to_tangent_aval, type(each).to_ct_aval)]
    assert all(isinstance(each.shape[0], Number) for each in opened)
    for size in 2, 5, 5000:
        assert scope.evaluate([size] * len(plain)) == [size] * len(plain)
