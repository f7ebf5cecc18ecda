"""Every exportable operator through ONNX Runtime, on the rows of the operators' own table and a few more.

Rows share nets, because it is XLA's compiling that takes the time.
"""

from collections import ChainMap
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import c2jax
from c2jax.backends import xla
from c2jax.export.axes import Axes
from c2jax.export.checking import batched_inputs, doubled
from c2jax.export.onnx import files, translation
from c2jax.export.onnx.builder import Builder, call
from c2jax.export.onnx.converters import (
    CONVERTERS,
    converter_for,
    elementwise,
    images,
    int8,
    layers,
    reductions,
    segments,
    sequences,
    shapes,
)
from c2jax.export.onnx.translation import translate
from c2jax.export.subgraphs import Subgraph, as_array
from c2jax.ir.shapes import infer_shapes
from c2jax.ir.table import OPERATORS
from c2jax.values import Int8Tensor, is_strings
from tests.nets import net, op
from tests.ops.cases import all_cases, case, floats, ints

# The other families, such as detection, need inputs that mean something, and have files of their own.
FAMILIES = elementwise, images, int8, layers, reductions, segments, sequences, shapes
OWN = {name: convert for family in FAMILIES for name, convert in family.CONVERTERS.items()}
IMAGE, VECTOR = floats(1, 2, 6, 7), floats(2)
MORE = [
    case("MaxPool", IMAGE, kernel=3, stride=2, legacy_pad=3),
    case("MaxPool", IMAGE, kernel=1, stride=4, legacy_pad=3),  # its last window is all padding
    case("AveragePool", IMAGE, kernel=3, stride=3, pad=1, legacy_pad=3, count_include_pad=True),
    case("AveragePool", floats(1, 6, 7, 2), kernel=2, stride=2, legacy_pad=3, order="NHWC"),
    case("Conv", IMAGE, floats(2, 2, 1, 1), kernel=1, stride=4, legacy_pad=2),  # which crops
    case("ConvTranspose", IMAGE, floats(2, 1, 3, 3), floats(1), kernel=3, stride=2, adj=2),
    case("Mul", IMAGE, floats(1), broadcast=True, axis=0),
    case("Add", IMAGE, VECTOR, broadcast=True, axis_str="C"),
    case("FC", IMAGE, floats(3, 7), floats(3), axis=3),
    case("Softmax", IMAGE, axis=2),
    case("LRN", floats(1, 3, 3, 5), size=3, alpha=0.5, beta=0.75, order="NHWC"),
    case("LRN", floats(1, 5, 3, 3), size=2, alpha=0.5, beta=0.6),
    case("ResizeNearest", IMAGE, height_scale=1.1, width_scale=1.1),
    case("TopK", floats(2, 3), k=3, axis=0),
    case("Slice", floats(3, 4), starts=(1, 0), ends=(-2, -1)),
    case("Cast", ints(3), to="string"),
    case("Mod", np.int64([2**60 + 1, -(2**60) - 1]), divisor=7),
    case("ConstantFill", IMAGE, value=3, extra_shape=(2,)),
    *(case(f"GivenTensor{kind}Fill", VECTOR, values=(1, 0)) for kind in ("", "Bool", "Int64")),
]

WITH_BOXES = [
    case("RoIPool", IMAGE, np.float32([[0, 1, 1, 4, 4]])),
    case("PSRoIPool", IMAGE, np.float32([[0, 1, 1, 4, 4]]), output_dim=2, group_size=1),
    case("BBoxTransform", np.float32([[0, 1, 1, 4, 4]]), floats(1, 4), np.float32([[9, 9, 1]]), weights=(1.0,) * 4),
    case("PiecewiseLinearTransform", floats(3, 2), bounds=(0.0, 1.0), slopes=(1.0,), intercepts=(0.0,), binary=True),
]


class Row(NamedTuple):
    ops: list
    params: dict
    fed: dict
    outputs: list

    def cut(self):
        return Subgraph(c2jax.Model(net(*self.ops), self.params), self.outputs)


def as_row(index, row):
    """Weights are stored and the rest is fed. A quantized input is fed as floats."""
    stem, values = f"{row.op}.{index}", row.draw()
    values = [x.item() if is_strings(x) and not x.ndim else x for x in values]
    names, ops, params, fed = [f"{stem}.in{i}" for i in range(len(values))], [], {}, {}
    for name, x, parameter in zip(names, values, OPERATORS[row.op].signature.parameters(len(values)), strict=True):
        if "weight" in parameter.marks or (isinstance(x, Int8Tensor) and x.data.dtype != np.uint8):
            params[name] = x
        elif isinstance(x, Int8Tensor):
            fed[f"{name}.real"] = (x.data.astype(np.float32) - x.zero_point) * x.scale
            ops.append(op("Int8Quantize", f"{name}.real", name, Y_scale=float(x.scale), Y_zero_point=x.zero_point))
        else:
            fed[name] = np.asarray(x)
    wanted = row.want(*values) if row.want else None
    count = len(wanted) if isinstance(wanted, tuple | list) else 1
    outputs = [f"{stem}.out{i}" for i in range(row.arguments.get("num_outputs", count))]
    ops.append(op(row.op, " ".join(names), " ".join(outputs), **row.arguments))
    return Row(ops, params, fed, outputs[:1] if row.op == "SpatialBN" else outputs)


def doubles(row):
    """Whether c2jax takes twice the batch. The values of inputs stay unknown, so that nothing is compiled."""
    more = doubled(row.fed, dict.fromkeys(batched_inputs(row.cut(), row.fed), 0))
    known = {n: x if x.dtype == object else jax.ShapeDtypeStruct(x.shape, x.dtype) for n, x in more.items()}
    *_, last = infer_shapes(net(*row.ops), row.params | known)
    return last.outputs[0] is not None


def is_exported(row):
    own = converter_for(row.op) in OWN.values()
    return own and row.arguments.get("num_batches", 1) == 1 and not writes_floats_as_text(row)


def writes_floats_as_text(row):
    return row.op == "Cast" and row.arguments.get("to") in (4, "string") and row.draw()[0].dtype.kind == "f"


CASES = [row for row in [*all_cases(), *MORE] if is_exported(row)]


def test_every_converter_has_an_operator_and_a_row():
    assert CONVERTERS.keys() <= OPERATORS.keys()
    assert {OPERATORS[name].function for name in OWN} == {OPERATORS[row.op].function for row in CASES}


@pytest.fixture(scope="module")
def groups():
    found = {True: [], False: []}
    for row in (as_row(*each) for each in enumerate(CASES)):
        found[doubles(row)].append(row)
    return found


@pytest.mark.parametrize("batched", [True, False], ids=["at twice the batch", "at the example's batch"])
@pytest.mark.slow
def test_onnx_runtime_agrees_with_c2jax(groups, batched, tmp_path, monkeypatch):
    monkeypatch.setattr(xla, "compiler_options", lambda *_: {"xla_backend_optimization_level": 0})
    rows = groups[batched]
    params, fed = (dict(ChainMap(*(getattr(row, part) for row in rows))) for part in ("params", "fed"))
    model = c2jax.Model(net(*(each for row in rows for each in row.ops)), params)
    cut = Subgraph(model, [name for row in rows for name in row.outputs])
    with monkeypatch.context() as patch:  # `translate` runs the examples to check them, which would compile all twice
        patch.setattr(cut, "answers", lambda fed: None)
        graph = translate(cut, fed)
    batch = dict.fromkeys(batched_inputs(cut, fed), 0)
    files.write(graph, Axes(batch, {}).labels, tmp_path / "all.onnx")
    assert {node.domain for node in onnx.load(tmp_path / "all.onnx").graph.node} == {""}
    fed = doubled(fed, batch) if batched else fed
    got, random = files.runner(tmp_path / "all.onnx", "the rows")(fed), cut.random
    for name, want in cut.answers(fed).items():
        quantized, want = isinstance(want, Int8Tensor), as_array(want)
        assert (name, got[name].dtype, got[name].shape) == (name, want.dtype, want.shape)
        if name in random:
            continue
        if want.dtype.kind == "f" or quantized:
            tolerance = 4e-3 if want.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(
                got[name] + 0.0, want, tolerance, 1 if quantized else tolerance / 10, err_msg=name
            )
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name)


def test_no_converter_keeps_a_size_of_its_example():
    """At three times the length along every axis of every input, each writes the same nodes and constants."""

    def written(convert, inputs, arguments):
        g = Builder(set())
        call(convert, g, [replace(x, builder=g) for x in inputs], arguments)
        return repr([g.steps, g.constants])

    def tripled(x):
        return x if x.value is not None else replace(x, shape=tuple(3 * n for n in x.shape))

    def spy(convert, g, inputs, arguments):
        larger = arguments | {"outputs": list(map(tripled, arguments["outputs"]))}
        if written(convert, inputs, arguments) != written(convert, list(map(tripled, inputs)), larger):
            frozen.append(g.stem)
        return call(convert, g, inputs, arguments)

    frozen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(translation, "call", spy)
        for row in (as_row(*each) for each in enumerate([*CASES, *WITH_BOXES])):
            translate(row.cut(), row.fed, made_up=True)
    assert not frozen


def test_random_operators_keep_their_distributions(tmp_path):
    fills = [
        (op("UniformFill", "x", "uniform", min=1.0, max=4.0), 2.5, 3 / 12**0.5),
        (op("UniformIntFill", "x", "whole", min=-1, max=2), 0.5, 1.25**0.5),
        (op("GaussianFill", "x", "normal", mean=2.0, std=3.0), 2, 3),
        (op("XavierFill", "x", "xavier"), 0, 400**-0.5),
        (op("MSRAFill", "x", "msra"), 0, 50**-0.5),
        (op("Dropout", "x", "dropped", ratio=0.2), 1, 0.5),
        (op("WeightedSample", "weights", "sampled"), 1.5, 0.75**0.5),
    ]
    model, x = c2jax.Model(net(*(fill for fill, _, _ in fills)), {}), {"x": np.ones((100, 400), np.float32)}
    x["weights"] = np.tile(np.float32([1, 0, 3]), (40000, 1))
    cut = Subgraph(model)
    files.write(translate(cut, x), {}, tmp_path / "random.onnx")
    results = onnxruntime.InferenceSession(tmp_path / "random.onnx").run(None, x)
    for y, (_, mean, deviation) in zip(results, fills, strict=True):
        np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], rtol=0, atol=0.05 * deviation)
