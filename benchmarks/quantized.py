"""Makes an int8 classifier of a float one, by calibration. It takes and gives floats, as the float one does.

`quantize(c2jax.load_model(folder), images)` is the int8 `Model`, and `save(folder, images, new_folder)` writes it.
"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import c2jax
from c2jax.build.core.arguments import MakeArgument
from c2jax.compat.transforms.fusion import fold_normalization
from c2jax.io.predictors import given_fill
from c2jax.proto import NetDef, OperatorDef
from c2jax.values import Int8Tensor

_GEOMETRY = ("kernel", "stride", "pad", "dilation", "legacy_pad", "group", "global_pooling")
_INT8 = {"Conv": "Int8Conv", "Sum": "Int8Add", **{kind: f"Int8{kind}" for kind in ("FC", "MaxPool", "AveragePool")}}


def quantize(model: c2jax.Model, images: np.ndarray) -> c2jax.Model:
    """For an NCHW net of Conv, SpatialBN, Relu, Sum and pooling, which ends in a global pooling, FC and Softmax.

    Each tensor's 256 levels span the values that it takes on `images`.
    """
    (source,), floats = model.inputs, {name: np.asarray(x) for name, x in model.params.items()}
    folded, made = fold_normalization(model.net, floats)
    floats |= made
    *layers, softmax = _single_assignment(folded)
    seen = c2jax.Model(NetDef(op=layers), floats)(images, outputs=[op.output[0] for op in layers])

    net = NetDef(name=f"{folded.name}_int8", external_output=model.outputs)
    params: dict[str, Int8Tensor] = {}
    grids = {source: _grid(images)}

    def add(kind: str, inputs: list[str], output: str, *given: Any, **more: Any) -> None:
        more |= zip(("Y_scale", "Y_zero_point"), grids.get(output, ()), strict=False)
        net.op.add(type=kind, input=inputs, output=[output], arg=[*given, *map(MakeArgument, more, more.values())])

    add("NCHW2NHWC", [source], "image")
    add("Int8Quantize", ["image"], source)
    for op, relu in _with_relus(layers):
        x, y = op.input[0], (relu or op).output[0]
        grids[y] = grids[x] if op.type == "MaxPool" else _grid(np.asarray(seen[y]))
        if op.type in ("Conv", "FC"):
            params |= zip(op.input[1:], _weights(grids[x][0], *(floats[name] for name in op.input[1:])), strict=True)
        geometry = [argument for argument in op.arg if argument.name.startswith(_GEOMETRY)]
        order = {"order": "NHWC"} if geometry else {}
        add(_INT8[op.type] + ("Relu" if relu else ""), list(op.input), y, *geometry, **order)
    add("Int8Dequantize", list(softmax.input), "scores")
    add("Softmax", ["scores"], model.outputs[0])
    return c2jax.Model(net, params)


def save(folder: Path | str, images: np.ndarray, new_folder: Path | str) -> None:
    model = quantize(c2jax.load_model(folder), images)
    init = NetDef(name="init", op=[given_fill(name, value) for name, value in model.params.items()])
    Path(new_folder, "init_net.pb").write_bytes(init.SerializeToString())
    Path(new_folder, "predict_net.pb").write_bytes(model.net.SerializeToString())


def _single_assignment(net: NetDef) -> list[OperatorDef]:
    """Its operators, with a name for each result, so that calibration sees those that would be overwritten."""
    latest: dict[str, str] = {}
    for i, op in enumerate(net.op):
        op.input[:] = [latest.get(name, name) for name in op.input]
        latest[op.output[0]] = op.output[0] = f"{op.output[0]}_{i}"
    return list(net.op)


def _with_relus(ops: list[OperatorDef]) -> list[tuple[OperatorDef, OperatorDef | None]]:
    """Each layer, and the Relu that alone reads it."""
    readers = Counter(name for op in ops for name in op.input)
    relus = {op.input[0]: op for op in ops if op.type == "Relu" and readers[op.input[0]] == 1}
    return [(op, relus.get(op.output[0])) for op in ops if op not in relus.values()]


def _grid(x: np.ndarray) -> tuple[float, int]:
    """The scale and zero point that cover these values and zero."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = float(np.float32((high - low) / 255)) or 1.0
    return scale, round(-low / scale)


def _weights(x_scale: float, w: np.ndarray, *bias: np.ndarray) -> list[Int8Tensor]:
    scale, zero_point = _grid(w)
    levels = np.clip(np.round(np.moveaxis(w, 1, -1) / scale) + zero_point, 0, 255).astype(np.uint8)
    step = float(np.float32(x_scale) * np.float32(scale))
    biases = [Int8Tensor(np.round(b / step).astype(np.int32), step) for b in bias]
    return [Int8Tensor(levels, scale, zero_point), *biases]
