import jax.numpy as jnp
import numpy as np
import pytest

from c2jax import OperatorError, Workspace, run
from c2jax.build.backward import backward_pass
from c2jax.ir.table import wrapped
from c2jax.ops.pullback import PULLBACK
from c2jax.passes.layout import channels_last, round_filters
from c2jax.runtime.nets import Wishes, prepare_span
from c2jax.runtime.spans import steps_of
from c2jax.workspace import unwrap
from tests.nets import net, normal, op
from tests.passes.graphs import assert_same_values, graph_of, kinds, variables

# Equal sides, so that a mistaken axis gives a wrong answer and not an error.
WEIGHTS = {"w": normal(3, 3, 3, 3) / 4, "column": normal(3, 1, 1)}
WEIGHTS |= {name: abs(normal(3, seed=i)) for i, name in enumerate(["scale", "bias", "mean", "var"])}
BLOBS = WEIGHTS | {"x": normal(3, 3, 3, 3, seed=1)}
CONV = op("Conv", "x w", "conv", kernel=3, pad=1)
NORM = op("SpatialBN", "conv scale bias mean var", "y mean var saved_mean saved_var", is_test=0)


def turned(graph, platform="cpu", blobs=BLOBS):
    return channels_last(graph, {var: x.ndim for var, x in variables(blobs).items()}, platform)


def step(*layers):
    """A Conv, layers that end in `y`, a loss, and the gradient operators of them all."""
    forward = [CONV, *layers, op("Sin", "y", "wave"), op("SumElements", "wave", "loss")]
    return [*forward, *backward_pass(forward, {"loss": None})[0]]


def test_images_are_transposed_once_at_each_end():
    ops = [
        CONV,
        op("Relu", "conv", "y"),
        op("Add", "y column", "y"),
        op("Mul", "y scale", "y", broadcast=1, axis=2),
        op("MaxPool", "y", "y", kernel_h=1, kernel_w=3, pads=[0, 1, 0, 1]),
        op("Sum", "y x", "y"),
        op("Concat", "y conv", "y sizes", axis=-1),
    ]
    graph = graph_of(ops, "y sizes", WEIGHTS)
    result = turned(graph)
    assert (kinds(result), result.notes) == (
        "NCHW2NHWC PackedConv Relu Add LegacyBroadcast MaxPool Sum Concat NHWC2NCHW",
        (),
    )
    assert_same_values(graph, result, BLOBS)


@pytest.mark.parametrize(
    ("last", "outputs"),
    [
        (op("Softmax", "conv", "y", axis=2), "y"),
        (op("LRN", "conv", "y scales", size=3, alpha=0.5, beta=0.75), "y scales"),
    ],
)
def test_an_operator_that_cannot_follow_gets_its_input_back(last, outputs):
    graph = graph_of([CONV, last], outputs, WEIGHTS)
    result = turned(graph)
    assert kinds(result) == f"NCHW2NHWC PackedConv NHWC2NCHW {last.type}"
    assert_same_values(graph, result, BLOBS)


@pytest.mark.parametrize(
    ("layers", "outputs", "behind"),
    [
        ([NORM], "scale_grad bias_grad mean var saved_var", []),
        ([op("Relu", "conv", "conv"), op("Sum", "conv x", "y")], "", []),
        ([op("MaxPool", "conv", "y", kernel_h=1, kernel_w=2), op("AveragePool", "y", "y", kernel=2)], "", []),
        ([op("Tanh", "conv", "side"), op("Concat", "conv side", "y sizes", axis=1)], "sizes", []),
        ([op("ConvTranspose", "conv w bias", "y", kernel=3, stride_h=2, stride_w=1)], "bias_grad", []),
        ([op("LRN", "conv", "y scales", size=3, alpha=0.5, beta=0.75)], "", []),
        ([op("LRN", "conv", "y scales", size=3, alpha=0.5, beta=0.75)], "scales", ["LRN"]),
    ],
    ids=["SpatialBN", "a residual", "pooling", "Concat", "ConvTranspose", "LRN", "LRN with its scales read"],
)
def test_a_gradient_follows_its_forward_operator(layers, outputs, behind):
    graph = graph_of(step(*layers), f"loss w_grad x_grad {outputs}")
    result = turned(graph)
    pullbacks = [node for node in result.nodes if node.op is PULLBACK and wrapped(node).site.index <= len(layers)]
    assert pullbacks and [wrapped(n).site.type for n in pullbacks if n.inputs[0].role != "NHWC"] == behind
    assert_same_values(graph, result, BLOBS)


@pytest.mark.parametrize("spatial", [1, 3])
def test_images_of_any_rank_stay_channels_last(spatial):
    conv = op("Conv", "x w", "conv", kernels=[3] * spatial, pads=[1, 1] * spatial)
    layers = [
        op("SpatialBN", "conv scale bias mean var", "y mean var saved_mean saved_var", is_test=0),
        op("Mul", "y x", "y", broadcast=1),
        op("Concat", "y conv", "wide sizes", axis=-1),
        op("AveragePool", "wide", "y", kernels=[2] * spatial),
    ]
    forward = [conv, *layers, op("Sin", "y", "wave"), op("SumElements", "wave", "loss")]
    graph = graph_of([*forward, *backward_pass(forward, {"loss": None})[0]], "loss w_grad scale_grad")
    blobs = BLOBS | {"x": normal(*[3] * (2 + spatial), seed=1), "w": normal(*[3] * (2 + spatial)) / 4}
    result = turned(graph, blobs=blobs)
    assert kinds(result).count("NHWC2NCHW") == 1
    assert_same_values(graph, result, blobs)


def test_only_intermediate_images_are_deferred():
    graph = graph_of([CONV, op("Sum", "conv x", "x"), op("Sin", "x", "y"), op("Cos", "y", "z")], "conv x y z")
    result = channels_last(graph, {var: x.ndim for var, x in variables(BLOBS).items()}, "cpu", defer=True)
    assert list(map(str, result.outputs)) == ["conv:NHWC", "x", "y:NHWC", "z"]


def test_a_fed_gradient_may_have_any_shape():
    graph = graph_of([CONV, *backward_pass([CONV], {"conv": "seed"})[0]], "w_grad")
    blobs = BLOBS | {"seed": normal(81)}
    assert_same_values(graph, turned(graph, blobs=blobs), blobs)


@pytest.mark.parametrize(
    ("graph", "platform", "blobs", "reason"),
    [
        (graph_of([CONV, NORM]), "gpu", BLOBS, "most results of convolutions are outputs"),
        (graph_of(step(NORM), "w_grad"), "gpu", BLOBS, "cuDNN"),
        (graph_of([CONV, NORM], "y"), "cpu", {}, "is not packed"),
    ],
)
def test_a_note_says_why_images_stay_as_they_are(graph, platform, blobs, reason):
    result = turned(graph, platform, blobs)
    (note,) = result.notes
    assert result.nodes == graph.nodes and reason in note


def test_only_dense_filters_are_rounded():
    ops = [CONV, op("Conv", "conv depthwise", "y", kernel=3, group=3)]
    graph = round_filters(turned(graph_of(ops, "y", WEIGHTS | {"depthwise": normal(3, 1, 3, 3)})))
    assert [graph.constants[node.inputs[1]].dtype for node in graph.nodes[1:3]] == [jnp.bfloat16, np.float32]


@pytest.mark.cpu
def test_a_training_step_that_keeps_few_blobs_gets_the_pass():
    program, _ = prepare_span(*steps_of(net(*step(NORM))), unwrap(Workspace(BLOBS)), Wishes(["w_grad"]))
    assert "NCHW2NHWC" in kinds(program.graph)


def test_an_error_speaks_of_the_order_that_the_net_states():
    with pytest.raises(OperatorError, match="2 values for 3 channels in order NCHW"):
        run(net(*step(NORM)), BLOBS | {"scale": normal(2)}, keep=["w_grad"])
