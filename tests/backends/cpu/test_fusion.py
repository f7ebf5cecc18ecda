import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import c2jax
from c2jax.backends.cpu import library
from c2jax.backends.cpu.choose import choose_kernels
from c2jax.backends.cpu.kernels import bands
from c2jax.backends.cpu.packed import Packed
from c2jax.backends.cpu.packing import pack_weights
from c2jax.ir.interpret import interpret
from c2jax.kernels.target import Target, targeting
from c2jax.passes.pipeline import optimize
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, needs_kernels, noise, spoiled
from tests.nets import net, op
from tests.passes.graphs import graph_of, kinds, values, variables

pytestmark = needs_kernels


def optimized(ops, blobs, outputs="y", constant=False):
    """The graph after the passes. With `constant`, all but x are weights."""
    graph = graph_of(ops, outputs, {name: x for name, x in blobs.items() if name != "x"} if constant else {})
    ranks = {var: x.ndim for var, x in variables(blobs).items()}
    return optimize(graph, None, ranks, Target(platform="cpu"), None)


def launches(graph, blobs):
    fused = choose_kernels(graph, library.active())
    return jax.jit(lambda given: values_in_trace(fused, given)).lower(variables(blobs)).as_text().count('"layers"')


def values_in_trace(graph, given):
    env = interpret(graph.nodes, {**graph.constants, **given})
    return [env[var] for var in graph.outputs]


@st.composite
def chains(draw):
    """Layers of every kind, each with any epilogue."""
    channels = draw(st.integers(1, 20))
    ops, blobs = [], {"x": noise(0, draw(st.integers(1, 3)), channels, *draw(st.tuples(*[st.integers(9, 40)] * 2)))}
    blobs["x"] = spoiled(blobs["x"], 1) if draw(st.booleans()) else blobs["x"]

    def weights(*shapes, least=-np.inf):
        new = {f"w{len(blobs) + i}": np.maximum(noise(len(blobs) + i, *s), least) for i, s in enumerate(shapes)}
        blobs.update(new)
        return " ".join(new)

    def add(op_type, others="", **arguments):
        ops.append(op(op_type, f"{'y' if ops else 'x'} {others}", "y", **arguments))

    for kind in draw(
        st.lists(st.sampled_from(["dense", "depthwise", "MaxPool", "AveragePool"]), min_size=1, max_size=3)
    ):
        kind, kernel = kind if ops else "dense", draw(st.integers(1, 3))
        window = {
            "kernel": kernel,
            "stride": draw(st.integers(1, 2)),
            "pad": draw(st.integers(kernel // 2, kernel - 1)),
        }
        if kind == "dense":
            inputs, channels = channels, draw(st.integers(1, 40))
            add("Conv", weights((channels, inputs, kernel, kernel), (channels,)), **window)
        elif kind == "depthwise":
            add("Conv", weights((channels, 1, kernel, kernel)), group=channels, **window)
        else:
            add(kind, **window)
        epilogues = [
            lambda: add("Relu"),
            lambda: add("LeakyRelu", alpha=0.1),
            lambda: add("ReluN"),
            lambda: add("Clip", min=-1.0, max=50.0),
            lambda n=channels: add("PRelu", weights((n,))),
            lambda n=channels: add("AffineChannel", weights((n,), (n,))),
            lambda n=channels: add("SpatialBN", weights(*[(n,)] * 4, least=0.1), is_test=1),
            lambda n=channels: add("Add", weights((1, n, 1, 1))),
        ]
        for i in draw(st.lists(st.integers(0, len(epilogues) - 1), max_size=2)):
            epilogues[i]()
    return ops, blobs


@settings(max_examples=20)
@given(chains(), st.booleans(), st.integers(1, 5))
def test_chains(case, constant, band):
    ops, blobs = case
    possible = bands._band
    with pytest.MonkeyPatch.context() as patch:  # such small images would seldom run in bands
        patch.setattr(bands, "_band", lambda *given: possible(*given) and band)
        patch.setattr(bands, "_LAUNCH", 10**12)
        assert_like_plain(optimized(ops, blobs, constant=constant), blobs, launches="layers", tolerance=2e-5)


@st.composite
def perceptrons(draw):
    """FC at any axis, perhaps after a convolution, with any epilogue."""
    shape = [draw(st.sampled_from([1, 2, 3, 29])), *draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))]
    ops, blobs = [], {"x": spoiled(noise(0, *shape), 1) if draw(st.booleans()) else noise(0, *shape)}
    if len(shape) == 4:
        ops, blobs["k"] = [op("Conv", "x k", "y", kernel=1, order="NHWC")], noise(1, shape[-1], 1, 1, shape[-1])
    for i in range(draw(st.integers(1, 3))):
        axis, outputs = draw(st.integers(-len(shape), len(shape) - 1)), draw(st.sampled_from([3, 17, 64, 150, 270]))
        kind, depth = draw(st.sampled_from(["FC", "FCTransposed"])), math.prod(shape[axis:])
        ops.append(op(kind, f"{'y' if ops else 'x'} w{i} b{i}", "y", axis=axis))
        w, shape = noise(2 + i, outputs, depth) / depth**0.5, [*shape[:axis], outputs]
        blobs |= {f"w{i}": w if kind == "FC" else w.T, f"b{i}": noise(5, outputs), f"r{i}": noise(6, *shape)}
        epilogues = [op("Relu", "y", "y"), op("LeakyRelu", "y", "y"), op("ReluN", "y", "y"), op("Sum", f"r{i} y", "y")]
        ops += draw(st.lists(st.sampled_from(epilogues), max_size=2))
    return ops, blobs


def assert_packed_like_plain(ops, blobs, **options):
    graph = optimized(ops, blobs, constant=True)
    assert_like_plain(graph, {"x": blobs["x"]}, prepare=pack_weights, **options)


@settings(max_examples=20)
@given(perceptrons())
def test_fc_with_constant_weights(case):
    assert_packed_like_plain(*case, launches="", tolerance=2e-5)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_fc_takes_over_its_activation_and_writes_into_a_concat(rows):
    ops = [op("FC", "x w b", "a"), op("Relu", "a", "a"), op("FC", "x w b", "c"), op("Concat", "a x c", "y _", axis=-1)]
    blobs = {"x": noise(0, rows, 21), "w": noise(1, 301, 21), "b": noise(2, 301)}
    packed = pack_weights(optimized(ops, blobs, constant=True), library.active())
    assert kinds(choose_kernels(packed, library.active())) == "Fused"
    assert_packed_like_plain(ops, blobs, launches="layers", varied="x")


def test_fc_rounds_its_operands_only_where_the_processor_gains():
    ops, blobs = [op("FC", "x w b", "y")], {"x": noise(0, 2, 130), "w": noise(1, 133, 130), "b": noise(2, 133)}
    for build in builds():
        dtype = jax.numpy.bfloat16 if build.multiplies_bfloat16 else np.float32
        x, w = (blobs[name].astype(dtype).astype(np.float32) for name in "xw")
        with targeting(Target("bfloat16", platform="cpu")):
            graph = choose_kernels(pack_weights(optimized(ops, blobs, constant=True), build), build)
            (found,) = values(graph, variables({"x": blobs["x"]}))
        np.testing.assert_allclose(found, x @ w.T + blobs["b"], atol=1e-4)


def test_a_clip_without_an_upper_bound_makes_an_infinity_finite():
    """It is apart from the chains, where the order of a later sum would decide whether that overflows."""
    ops = [op("Conv", "x w", "a", kernel=1), op("Clip", "a", "y", min=-1.0)]
    blobs = {"x": spoiled(noise(0, 1, 3, 4, 4), 0), "w": noise(1, 5, 3, 1, 1)}
    assert_like_plain(optimized(ops, blobs), blobs, launches="layers")


BLOCK = [
    op("Conv", "x wide", "a", kernel=1),
    op("ReluN", "a", "a"),
    op("Conv", "a depthwise", "a", kernel=3, pad=1, group=96),
    op("SpatialBN", "a v v v v", "a", is_test=1),
    op("Relu", "a", "a"),
    op("Conv", "a narrow", "a", kernel=1),
    op("Sum", "x a", "y"),
]
BLOCK_BLOBS = {"x": noise(0, 4, 16, 56, 56), "wide": noise(1, 96, 16, 1, 1), "depthwise": noise(2, 96, 1, 3, 3)}
BLOCK_BLOBS |= {"v": abs(noise(3, 96)), "narrow": noise(4, 16, 96, 1, 1)}


def test_an_inverted_residual_block_is_one_launch():
    graph = optimized(BLOCK, BLOCK_BLOBS)
    assert launches(graph, BLOCK_BLOBS) == 1
    assert_like_plain(graph, BLOCK_BLOBS, launches="layers")


def test_a_fused_block_has_gradients():
    blobs = BLOCK_BLOBS | {"x": noise(0, 1, 16, 6, 5)}
    assert_like_plain(optimized(BLOCK, blobs), blobs, launches="filter_gradient", varied="x wide depthwise")


def test_a_blob_that_is_asked_for_is_not_fused_away():
    ops = [op("Conv", "x w", "a", kernel=1), op("Relu", "a", "y")]
    blobs = {"x": noise(0, 1, 3, 4, 4), "w": noise(1, 5, 3, 1, 1)}
    assert_like_plain(optimized(ops, blobs, "a y"), blobs, launches="layers")


@pytest.mark.parametrize("axis", [1, 2])
def test_branches_write_into_their_concat(axis):
    ops = [
        op("Conv", "x w1", "x", kernel=1),
        op("Conv", "x w1", "a", kernel=1),
        op("Conv", "x w3", "b", kernel=3, pad=1),
    ]
    ops += [op("Relu", "b", "b"), op("MaxPool", "x", "c", kernel=3, pad=1), op("Concat", "a x b c", "y _", axis=axis)]
    blobs = {"x": spoiled(noise(0, 2, 19, 13, 14), 0), "w1": noise(1, 19, 19, 1, 1), "w3": noise(2, 19, 19, 3, 3)}
    graph = optimized(ops, blobs)
    assert kinds(choose_kernels(graph, library.active())).count("Concat") == (axis != 1)
    assert_like_plain(graph, blobs, launches="layers")


def test_an_error_names_the_operator_and_not_its_fusion():
    ops = [op("Conv", "x w", "a", kernel=1), op("PRelu", "a slope", "y")]
    model = c2jax.Model(net(*ops, outputs="y"), {"w": noise(0, 8, 3, 1, 1), "slope": noise(1, 5)})
    with pytest.raises(c2jax.OperatorError, match=r"operator 1, PRelu\('a' float32\[1,8,4,4\].*1 or 8 slopes"):
        model(noise(2, 1, 3, 4, 4))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("constant", [True, False])
def test_packed_and_rounded_filters(precision, constant):
    ops = [op("Conv", "x w", "y", kernel=3, stride=2, pad=1, group=2)]
    blobs = {"x": noise(0, 2, 36, 7, 5), "w": noise(1, 2 * 133, 18, 3, 3)}
    graph = optimized(ops, blobs, constant=constant)
    for build in builds():
        rounds = precision == "bfloat16" and build.multiplies_bfloat16
        operands = {
            name: x.astype(jax.numpy.bfloat16 if rounds else x.dtype).astype(x.dtype) for name, x in blobs.items()
        }
        (expected,) = values(graph_of(ops, "y"), variables(operands))
        with targeting(Target(precision, platform="cpu")):
            packed = pack_weights(graph, build)
            (found,) = values(choose_kernels(packed, build), variables(blobs))
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert [type(x) for x in packed.constants.values()] == [Packed] * constant
        for weight in packed.constants.values():
            np.testing.assert_array_equal(weight.layout.unpack(weight.data), operands["w"].transpose(2, 3, 1, 0))
