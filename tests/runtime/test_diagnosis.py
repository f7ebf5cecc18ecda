"""What a user sees of a mistake."""

import traceback

import jax
import numpy as np
import pytest

import c2jax
from c2jax.compat.python import workspace
from c2jax.ir.table import OPERATORS
from tests.nets import nested, net, normal, op


def shown(function):
    """The frames' files, and how many exceptions are printed."""
    with pytest.raises(Exception) as raised:
        function()
    text = "".join(traceback.format_exception(raised.value))
    files = [line.split('"')[1].rpartition("/")[2] for line in text.splitlines() if line.startswith("  File")]
    return files, text.count("Traceback (most")


@pytest.mark.parametrize(
    ("order", "shape", "advice"),
    [
        ("NCHW", (2, 5, 6, 3), "looks like NHWC, but the net takes NCHW. Pass x.transpose(0, 3, 1, 2)"),
        ("NHWC", (2, 3, 5, 6), "looks like NCHW, but the net takes NHWC. Pass x.transpose(0, 2, 3, 1)"),
        ("NCHW", (3, 5, 6), "lacks a batch axis. Pass x[None]"),
        ("NCHW", (5, 6, 3), "Pass x.transpose(2, 0, 1)[None]"),
        ("NCHW", (2, 4, 5, 6), None),
    ],
)
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_misplaced_axes_are_named_with_their_cure(order, shape, advice, mode):
    layers = net(op("Relu", "x", "h"), op("Conv", "h w", "y", kernel=3, order=order))
    model = c2jax.Model(layers, {"w": normal(2, 3, 3, 3)}, mode=mode)
    for call in model, lambda x: c2jax.gradients(layers, model.params | {"x": x}, ["y"], ["w"]):
        with pytest.raises(c2jax.OperatorError) as raised:
            call(normal(*shape))
        assert advice in str(raised.value) if advice else "Pass" not in str(raised.value)


@pytest.mark.usefixtures("each_mode")
def test_a_traceback_has_only_the_users_frames():
    lookup, blobs = net(op("Gather", "x i", "y")), {"x": normal(2), "i": np.int32([2])}
    with workspace.WorkspaceGuard("diagnosis"):
        for name, value in blobs.items():
            workspace.FeedBlob(name, value)
        for call in lambda: c2jax.run(lookup, blobs), lambda: workspace.RunNetOnce(lookup):
            assert shown(call) == (["test_diagnosis.py", "test_diagnosis.py", "errors.py"], 1)


def test_the_frames_of_a_users_operator_stay_and_a_switch_keeps_all():
    c2jax.operator("Buggy")(lambda x: x.reshape(7))
    branching = net(nested(op("If", "c", "y"), then_net=[op("Buggy", "x", "y")]))
    call = lambda: c2jax.run(branching, {"x": normal(2), "c": [True]})  # noqa: E731
    before = jax.config.jax_traceback_filtering
    try:
        assert shown(call) == ([*["test_diagnosis.py"] * 3, "errors.py"], 2)
        jax.config.update("jax_traceback_filtering", "off")
        assert "interpret.py" in shown(call)[0]
    finally:
        jax.config.update("jax_traceback_filtering", before)
        del OPERATORS["Buggy"]
