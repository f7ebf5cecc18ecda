import numpy as np
import pytest

from c2jax import OperatorError, Workspace, run
from c2jax.autodiff.generic import gradient_operator
from c2jax.runtime.nets import prepare_span, steps_of
from c2jax.workspace import unwrap
from tests.nets import net, normal, op

FORWARD = [
    op("Conv", "x w", "conv", kernel=3, pad=1),
    op("SpatialBN", "conv scale bias mean var", "norm mean var saved_mean saved_var", is_test=0),
    op("Relu", "norm", "relu"),
    op("Sum", "relu x", "sum"),
    op("MaxPool", "sum", "y", kernel_h=2, kernel_w=3, stride=1),
]
BACKWARD = [
    gradient_operator(each, [(each.output[0], each.output[0] + "_grad")], [(wrt, wrt + "_grad")])
    for each, wrt in zip(reversed(FORWARD), ["sum", "relu", "norm", "conv", "w"], strict=True)
]
BLOBS = {"x": normal(2, 3, 4, 5), "w": normal(3, 3, 3, 3), "y_grad": normal(2, 3, 3, 3)}
BLOBS |= {name: abs(normal(3)) for name in ("scale", "bias", "mean", "var")}


def test_a_step_on_turned_images_gives_the_same_blobs():
    step, kept = net(*FORWARD, *BACKWARD), ["y", "w_grad", "norm_grad", "saved_var"]
    plain, fast = run(step, BLOBS), run(step, BLOBS, keep=kept)
    graphs = [prepare_span(*steps_of(step), unwrap(Workspace(BLOBS)), keep)[0].graph for keep in (None, kept)]
    assert ["NHWC" in repr(graph) for graph in graphs] == [False, True]
    for name in [*kept, "mean", "var"]:
        np.testing.assert_allclose(fast[name], plain[name], rtol=1e-4, atol=1e-5)


def test_an_error_speaks_of_the_order_that_the_net_states():
    with pytest.raises(OperatorError, match="2 values for 3 channels in order NCHW"):
        run(net(*FORWARD, *BACKWARD), BLOBS | {"scale": normal(2)}, keep=["w_grad"])
