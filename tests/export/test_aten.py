"""ATen's operators through ONNX Runtime, on their own table's rows."""

from pathlib import Path

import numpy as np
import pytest

import c2jax
from c2jax.export.onnx import files
from c2jax.export.onnx.converters import converter_for
from c2jax.export.onnx.translation import translate
from c2jax.export.subgraphs import Subgraph
from tests.export.converting import agrees, model_of, named
from tests.nets import net, normal
from tests.ops.aten import test_aten as table
from tests.ops.aten.rows import BLOBS, ROWS


def is_exported(name, inputs, count, arguments):
    return converter_for(f"ATen::{name}") and not (name == "_embedding_bag" and "padding_idx" in arguments)


def test_onnx_runtime_agrees_with_caffe2():
    with np.load(Path(table.__file__).with_name("outputs.npz")) as file:
        recorded = dict(zip((name for each in table.OPS for name in each.output), file.values(), strict=True))
    ops = [each for each, row in zip(table.OPS, ROWS, strict=True) if is_exported(*row)]
    outputs = [y for each in ops for y in each.output if not ("adaptive_max" in y and y.endswith("1"))]
    fed = {name: BLOBS[name] for each in ops for name in each.input}
    graph = translate(Subgraph(c2jax.Model(net(*ops), {}), outputs), fed, made_up=True)
    files.validate(proto := files.model_of(graph, {}))
    for name, y in files.runner(proto.SerializeToString(), "the rows")(fed).items():
        np.testing.assert_allclose(y, recorded[name], 1e-4, 1e-5, err_msg=name, strict=True)


@pytest.mark.parametrize("operator", ["upsample_nearest2d", "upsample_bilinear2d", "adaptive_avg_pool2d"])
def test_a_size_may_be_an_input(operator):
    draw = lambda rng, h, w, *size: [normal(1, 2, h, w), np.int64(size)]  # noqa: E731
    agrees("ATen", 1, draw, [(3, 4, 6, 8), (7, 3, 3, 10)], operator=operator)


def test_sorting_keeps_the_shape_of_no_rows():
    agrees("ATen", 2, lambda rng, *size: [normal(*size)], [(2, 3), (0, 5), (3, 2)], operator="topk", k=2)


def test_an_axis_that_is_an_input_is_refused(tmp_path):
    inputs = [normal(2, 3), np.int64(1)]
    with pytest.raises(c2jax.OperatorError, match="its dim must be an argument or a weight"):
        c2jax.export_onnx(model_of("ATen", 1, inputs, operator="cumsum"), tmp_path / "m.onnx", named(inputs))
