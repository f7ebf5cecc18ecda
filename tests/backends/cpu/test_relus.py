import numpy as np
import pytest

from c2jax.backends.cpu.choose import choose_kernels
from c2jax.backends.cpu.fusion import FUSED, parts_of
from c2jax.backends.cpu.relus import fuse_relus
from c2jax.build.backward import backward_pass
from c2jax.ir.analysis import computing
from c2jax.ir.table import wrapped
from c2jax.ops.pullback import PULLBACK
from c2jax.passes.layout import channels_last
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, needs_kernels, noise, spoiled
from tests.nets import op
from tests.passes.graphs import graph_of, kinds, variables

pytestmark = needs_kernels

BLOBS = {"x": noise(0, 2, 11, 41, 37), "w": noise(1, 11, 11, 1, 1) / 3}
BLOBS |= {name: noise(seed, 11) for seed, name in enumerate(["scale", "bias", "mean", "var"])}
CONV, RELU = op("Conv", "x w", "conv", kernel=1), op("Relu", "y", "y")
NORM = op("SpatialBN", "conv scale bias mean var", "y mean var center inverse", is_test=0)


def step(*layers, outputs):
    """A Conv, layers that end in `y`, a loss that reads that twice, and the gradient operators of them all."""
    loss = [op("Sin", "y", "sine"), op("Cos", "y", "cosine"), op("Mul", "sine cosine", "wave")]
    forward = [CONV, *layers, *loss, op("SumElements", "wave", "loss")]
    graph = graph_of([*forward, *backward_pass(forward, {"loss": None})[0]], outputs)
    return channels_last(graph, {var: x.ndim for var, x in variables(BLOBS).items()}, "cpu")


def live(graph):
    return computing(fuse_relus(graph), graph.outputs)


@pytest.mark.parametrize(("order", "residual"), [("NCHW", ""), ("NHWC", ""), ("NCHW", "Sum"), ("NHWC", "Add")])
def test_a_forward_net_is_fused_and_keeps_its_derivatives(order, residual):
    x = spoiled(noise(0, 3, 11, 11), 0)
    norm = op("SpatialBN", "x scale bias mean var", "y mean var center inverse", is_test=0, order=order)
    ops = [norm, *([op(residual, "skip y", "y")] if residual else []), RELU]
    assert kinds(live(graph_of(ops, "y"))) == "SpatialBNRelu"
    blobs, varied = BLOBS | {"x": x, "skip": noise(7, *x.shape)}, "x scale bias skip"
    assert_like_plain(ops, blobs, launches="batch_norm_gradient", outputs="y mean var", varied=varied)


@pytest.mark.slow
def test_a_residual_that_broadcasts_is_added_as_before():
    blobs = BLOBS | {"conv": BLOBS["x"], "skip": noise(7, 2, 11, 1, 1)}
    assert_like_plain([NORM, op("Add", "y skip", "y"), RELU], blobs, launches="", outputs="y", varied="conv skip")


def test_the_gradient_of_batch_norm_takes_over_that_of_relu():
    graph = step(NORM, RELU, outputs="w_grad scale_grad bias_grad")
    differentiated = {wrapped(node).op.name for node in live(graph).nodes if node.op is PULLBACK}
    assert "SpatialBNRelu" in differentiated
    assert not {"SpatialBN", "ReluGradient"}.intersection(kinds(live(graph)).split())
    assert_like_plain(graph, BLOBS, launches="batch_norm_gradient")


def test_a_residual_block_needs_no_sums_of_its_own():
    graph = step(NORM, op("Sum", "y x", "y"), RELU, outputs="w_grad scale_grad y_grad")
    assert "Sum" not in kinds(live(graph)).split()
    assert_like_plain(graph, BLOBS, launches="batch_norm relu_gradient")


@pytest.mark.slow
@pytest.mark.parametrize("spoil", [False, True])
def test_what_is_kept_is_not_computed_twice(spoil):
    layers = [op("Tanh", "conv", "kept"), op("Sum", "kept x", "y"), RELU]
    graph = step(*layers, outputs="y kept y_grad w_grad")
    blobs = BLOBS | {"x": np.where(spoil & (BLOBS["x"] > 2), np.float32("nan"), BLOBS["x"])}
    assert_like_plain(graph, blobs, launches="relu relu_gradient", varied="" if spoil else "x")
    assert "SpatialBNRelu" not in kinds(live(step(NORM, op("Relu", "y", "r"), op("Copy", "r", "z"), outputs="y z")))


def test_a_convolution_applies_the_relu_after_it():
    graph = step(op("Relu", "conv", "y"), outputs="w_grad")
    (fused,) = (node for node in choose_kernels(graph, builds()[0]).nodes if node.op is FUSED)
    assert [part.op.name for part in parts_of(fused)][-1] == "Relu"
    assert_like_plain(graph, BLOBS, launches="relu_gradient")
