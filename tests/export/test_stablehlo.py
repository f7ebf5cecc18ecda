"""The sizes that a StableHLO export leaves symbolic."""

import jax
import numpy as np
import pytest

import c2jax
from c2jax.build.model_helper import ModelHelper
from c2jax.build.rnn.cells import LSTMCell
from c2jax.export.stablehlo import export_stablehlo
from tests.nets import net, normal, op

pytest.importorskip("flatbuffers")


def same_at(path, model, inputs):
    got = jax.export.deserialize(bytearray(path.read_bytes())).call(inputs)
    for name, y in got.items():
        np.testing.assert_allclose(y, model(inputs, outputs=[name])[name], atol=1e-5)


def test_dynamic_axes_are_symbolic_or_refused(tmp_path):
    layers = net(op("Conv", "x w", "h", kernel=3), op("MaxPool", "h", "h", kernel=2, stride=2), op("FC", "h v b", "y"))
    model = c2jax.Model(layers, {"w": normal(2, 1, 3, 3), "v": normal(1, 8), "b": normal(1)})
    path, example, axes = tmp_path / "model", {"x": normal(1, 1, 6, 6)}, {"x": {2: "height", -1: "image width"}}
    check = export_stablehlo(model, path, example, ["h"], dynamic_axes=axes)
    assert "twice the size. It was also checked with 'x' of shape [1, 1, 9, 11]" in str(check)
    same_at(path, model, {"x": normal(3, 1, 13, 4)})
    with pytest.raises(c2jax.OperatorError, match=r"operator 2, FC.* 8 features, but its input has .*height"):
        export_stablehlo(model, path, example, dynamic_axes=axes)


def test_lists_of_any_length(tmp_path):
    layers = net(op("SparseLengthsSum", "table ids lengths", "e"), op("Concat", "e dense", "y sizes"), outputs="y")
    model = c2jax.Model(layers, {"table": normal(5, 2)})
    example = {"ids": np.int32([1, 2, 3]), "lengths": np.int32([1, 2]), "dense": normal(2, 1)}
    assert "fixed" not in str(export_stablehlo(model, tmp_path / "model", example))
    same_at(tmp_path / "model", model, {"ids": np.int32([4]), "lengths": np.int32([0, 1, 0]), "dense": normal(3, 1)})


def test_sequences_of_any_length(tmp_path):
    helper = ModelHelper("recurrent")
    y, _ = LSTMCell(2, 3, 0.0, False, name="cell").apply_over_sequence(helper, "x", "lengths", ["h", "c"])
    model = c2jax.Model(helper.net, c2jax.run(helper.param_init_net, {}))

    def inputs(steps, batch):
        state = normal(1, batch, 3)
        return {"x": normal(steps, batch, 2), "lengths": np.full(batch, 2, np.int32), "h": state, "c": state}

    assert "fixed" not in str(export_stablehlo(model, tmp_path / "model", inputs(4, 2), [y]))
    same_at(tmp_path / "model", model, inputs(3, 5))
