"""A NaN, an infinity or a huge value spoils only the outputs that depend on it, and a tiny one is not lost."""

from functools import partial

import jax
import numpy as np
import pytest

import c2jax
from c2jax import ops
from tests.nets import net, normal, op

f = np.float32
UPRIGHT = f([[0, 0.3, 0.4, 6.2, 6.1], [0, 8.2, 9.1, 14.4, 14.3], [0, 30, 30, 36, 36], [1, 0.3, 0.4, 6.2, 6.1]])
ROTATED = f([[0, 4, 4, 5, 5, 20], [0, 11, 11, 5, 5, -30], [0, 33, 33, 5, 5, 0], [1, 4, 4, 5, 5, 20]])
BINS = {"pooled_h": 2, "pooled_w": 2}
POOLS = {
    "RoIAlign": partial(ops.roi_align, rois=UPRIGHT, **BINS),
    "RoIAlign with a ratio": partial(ops.roi_align, rois=UPRIGHT, sampling_ratio=2, **BINS),
    "RoIAlignRotated": partial(ops.roi_align_rotated, rois=ROTATED, **BINS),
    "PSRoIPool": lambda x: ops.ps_roi_pool(x, UPRIGHT, group_size=2)[0],
}


def assert_contained(linear, x, places):
    """Each odd value reaches exactly the outputs that a unit impulse in its place does."""
    clean = np.asarray(linear(x))
    for place in places:
        impulse = np.zeros_like(x)
        impulse[place] = 1
        reached = np.asarray(linear(impulse)) > 0
        for value in (np.nan, np.inf, -np.inf):
            got = np.asarray(linear(np.where(impulse, f(value), x)))
            np.testing.assert_allclose(got, np.where(reached, value, clean), atol=1e-5)


@pytest.mark.parametrize("name", POOLS)
def test_an_odd_value_stays_in_its_bin_and_so_does_its_gradient(name):
    pool, x = POOLS[name], normal(2, 4, 16, 16)
    assert_contained(jax.jit(pool), x, [(0, 0, 2, 2), (0, 0, 15, 15), (0, 3, 0, 15)])
    pull = jax.jit(lambda dy: jax.vjp(pool, x * np.nan)[1](dy)[0])
    assert_contained(pull, normal(*jax.eval_shape(pool, x).shape), [(0, 0, 0, 0), (2, 0, 1, 1)])


@pytest.mark.parametrize("name", ["RoIAlign", "RoIAlignRotated"])
def test_regions_differentiate_in_both_modes_and_twice(name):
    pool, x, tangents = POOLS[name], normal(2, 1, 8, 8), normal(2, 2, 1, 8, 8)
    slope = jax.grad(lambda x: (pool(x) ** 2).sum() / 2)  # linear, as `pool` is
    both = jax.jit(jax.vmap(lambda t: (jax.jvp(slope, (x,), (t,))[1], slope(t))))(tangents)
    np.testing.assert_allclose(*both, atol=1e-5)


def test_a_bin_without_a_number_has_no_plausible_maximum():
    y, _ = jax.jit(ops.roi_pool)(np.full((1, 1, 4, 4), np.nan, f), f([[0, 0, 0, 2, 2], [0, 9, 9, 12, 12]]))
    assert y.ravel().tolist() == [np.finfo(f).min, 0]


@pytest.mark.parametrize(
    ("resample", "others"),
    [
        (op("UpsampleBilinear", "x", "y", height_scale=1.75, width_scale=1.0), {}),
        (op("ATen", "x", "y", operator="upsample_bilinear2d", output_size=[7, 4], align_corners=1), {}),
        (op("ATen", "x", "y", operator="adaptive_avg_pool2d", output_size=[3, 6]), {}),
        (
            op("ATen", "x grid", "y", operator="grid_sampler", interpolation_mode=0, padding_mode=0),
            {"grid": f([[[[3, 3], [0.9, 0.8], [-0.5, 0]]]])},
        ),
    ],
)
def test_resampling_reads_no_pixel_that_has_no_weight(resample, others):
    linear = lambda x: c2jax.run(net(resample), {"x": x, **others})["y"]  # noqa: E731
    assert_contained(linear, normal(1, 1, 4, 4), [(0, 0, 2, 2), (0, 0, 3, 3)])


@pytest.mark.parametrize("value", [np.nan, np.inf, -3.4e38, 1e9, 1e4])
def test_an_odd_pixel_spoils_only_the_windows_that_hold_it(value):
    model = c2jax.Model(net(op("Conv", "x w", "y")), {"w": normal(16, 16, 3, 3) / 12})
    x, far = normal(1, 16, 18, 18), np.ones((16, 16), bool)
    want = np.asarray(model(x))
    x[0, 0, 8, 8], far[6:9, 6:9] = value, False
    np.testing.assert_allclose(np.asarray(model(x))[..., far], want[..., far], atol=1e-5)


@pytest.mark.parametrize(("dtype", "low"), [(np.float32, -95), (np.float64, -725)])
@pytest.mark.parametrize(
    "first",
    [op(name, "x", "p") for name in ("Softmax", "Sigmoid", "Exp")] + [op("ATen", "x", "p", operator="softmax", dim=1)],
)
def test_the_log_of_a_subnormal_probability(first, dtype, low):
    x, log = np.array([[low, low + 10, -70, 0, 2 * low]], dtype), op("Log", "p", "y")
    want = [low, low + 10, -70, -np.log(2) if first.type == "Sigmoid" else 0, -np.inf]
    together = c2jax.run(net(first, log), {"x": x})
    np.testing.assert_allclose(together.fetch("y")[0], want, atol=1e-3)
    np.testing.assert_allclose(together.fetch("p")[0], np.exp(want), rtol=1e-3)
    np.testing.assert_array_equal(c2jax.run(net(log), {"p": together.fetch("p")}).fetch("y"), together.fetch("y"))


@pytest.mark.parametrize("name", ["log", "log2", "log10"])
def test_logarithms_of_subnormal_numbers(name):
    x = f([1e-45, 1e-40, 1.2e-38, 0, -0.0, -1e-40, 3, np.inf, np.nan])
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x)
    np.testing.assert_allclose(c2jax.run(net(op("ATen", "x", "y", operator=name)), {"x": x})["y"], want, rtol=1e-6)


def test_the_gradient_through_a_subnormal_probability():
    x, weights = f([[0, 90, 95]]), f([[[0, 1, 0]], [[1e-5, 0, 0]]])
    for each in weights:
        got = jax.jit(jax.grad(lambda x, w: (w * ops.log(ops.softmax(x))).sum()))(x, each)
        np.testing.assert_allclose(got, each - each.sum() * jax.nn.softmax(x), rtol=1e-3)


@pytest.mark.parametrize(("unit", "states", "width"), [(ops.lstm_unit, 2, 4), (ops.gru_unit, 1, 3)])
def test_padding_after_a_sequence_does_not_reach_the_gradient(unit, states, width):
    def total(state, gates):
        return sum(y.sum() for y in jax.tree.leaves(unit(*[state] * states, gates, np.int32([0]), np.int32([0]))))

    state, gates = jax.jit(jax.grad(total, (0, 1)))(normal(1, 1, 1), np.full((1, 1, width), np.nan, f))
    assert (state.item(), gates.any()) == (states, False)


def test_the_weight_of_a_pruned_id_does_not_count():
    table = np.uint8([[0, 255, *f([1, 0]).view(np.uint8)]])  # two levels, then a scale and a bias
    ids, mapping = np.int32([0, 1]), np.int32([-1, 0])
    got = jax.jit(ops.sparse_lengths_weighted_sum_8bit_rowwise_sparse)(
        table, f([np.nan, 2]), ids, np.int32([2]), mapping
    )
    assert got.tolist() == [[0, 510]]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_lone_value_has_no_variance(value):
    x = f([[value], [1]])
    np.testing.assert_equal(jax.device_get(ops.moments(x, axes=[1], keepdims=False)), ([value, 1], [0, 0]))
    assert np.isnan(ops.moments(x, axes=[0])[1])
