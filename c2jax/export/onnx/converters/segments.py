"""Embedding bags and segment reductions: Gather, then ScatterElements with a reduction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters.indexing import counts, largest, places_in_runs, run_ids, scatter, take
from c2jax.ops.checks import require
from c2jax.ops.quantized.rowwise import FUSED


def _plain_rows(g: Builder, table: Tensor, indices: Tensor) -> Tensor:
    return g.wide(take(g, table, indices))


def _fused_rows(g: Builder, table: Tensor, indices: Tensor, *, bits: int = 8) -> Tensor:
    """Each row is levels, then a scale and a bias. ONNX cannot read floats from bytes, so they are split here."""
    require(table.value is not None, "its table must be among the model's weights")
    data, width = np.asarray(table.value), FUSED[bits].float_bytes
    floats = np.ascontiguousarray(data[:, -2 * width :]).view(f"<f{width}")
    parts = data[:, : -2 * width], *np.hsplit(floats, 2)
    levels, scale, bias = (take(g, g.constant(part, table.name), indices) for part in parts)
    if bits < 8:  # the first level is in a byte's lowest bits
        shifted = g("BitShift", g.unsqueeze(levels, [2]), np.arange(0, 8, bits, dtype=np.uint8), direction="RIGHT")
        levels = g("Flatten", g("BitwiseAnd", shifted, 2**bits - 1))
    return g.cast(levels, np.float32) * g.wide(scale) + g.wide(bias)


def _unfused_rows(g: Builder, table: Tensor, indices: Tensor, scale_bias: Tensor) -> Tensor:
    scale, bias = (g("Gather", take(g, scale_bias, indices), np.int64(column), axis=1) for column in range(2))
    levels, inner = g.cast(take(g, table, indices), np.float32), range(1, table.ndim)
    return levels * g.unsqueeze(scale, inner) + g.unsqueeze(bias, inner)


def _reduce(g: Builder, reduced: str, rows: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
    def per_row(values: Tensor) -> Tensor:
        return g.unsqueeze(values, range(1, rows.ndim))

    shape = g.join(g("Shape", lengths), g("Shape", rows, start=1))
    if reduced == "Max":
        return g("Where", per_row(g("Greater", lengths, 0)), scatter(g, rows, per_row(ids), shape, -np.inf, "max"), 0)
    if reduced.startswith("Log"):
        top = _reduce(g, "Max", rows, ids, lengths)
        shift = g("Where", g("IsNaN", top - top), 0, top)
        powers = replace(g("Exp", rows - take(g, shift, ids)), shape=rows.shape)
        return shift + g("Log", _reduce(g, reduced[3:-3], powers, ids, lengths))
    total = scatter(g, rows, per_row(ids), shape)
    return total / per_row(g.cast(g("Max", lengths, 1), rows.dtype)) if reduced.endswith("Mean") else total


def reducing(grouped: str, reduced: str, look_up: Callable[..., Tensor] | None) -> Converter:
    """The inputs are the data, any weights, indices if it looks rows up, lengths or ids, and the rest of a table."""

    def convert(g: Builder, data: Tensor, *inputs: Tensor, num_segments: int = -1) -> Tensor:
        others = list(inputs)
        weights = others.pop(0) if "Weighted" in reduced else None
        rows = look_up(g, data, g.nonnegative(others.pop(0)), *others[1:]) if look_up else data
        ids = g.nonnegative(others[0])
        if grouped == "Lengths":
            lengths, ids = ids, run_ids(g, ids, rows)
        else:
            lengths = counts(g, ids, g.integers(None, num_segments) if num_segments >= 0 else largest(g, ids, -1) + 1)
        if weights:
            weights = take(g, weights, places_in_runs(g, lengths, ids)) if "Positional" in reduced else weights
            rows *= g.unsqueeze(g.cast(weights, rows.dtype), range(1, data.ndim))
        return _reduce(g, reduced, replace(rows, shape=data.shape), ids, lengths)

    return convert


def _family(
    groups: Sequence[str], reducers: Sequence[str], look_up: Callable[..., Tensor] | None = None, storage: str = ""
) -> dict[str, Converter]:
    return {
        "Sparse" * bool(look_up) + grouped + reduced + storage: reducing(grouped, reduced, look_up)
        for grouped, reduced in product(groups, reducers)
    }


_USUAL = "Sum", "Mean", "WeightedSum"
CONVERTERS: dict[str, Converter] = {
    **_family(["Lengths"], [*_USUAL, "Max"]),
    **_family(["Lengths"], [*_USUAL, "Max", "PositionalWeightedSum"], _plain_rows),
    **_family(["Lengths"], [*_USUAL, "WeightedMean"], _unfused_rows, "8BitsRowwise"),
    **_family(["Lengths"], _USUAL, _fused_rows, "Fused8BitRowwise"),
    **_family(["Lengths"], _USUAL, partial(_fused_rows, bits=4), "Fused4BitRowwise"),
    **_family(["Lengths"], _USUAL, partial(_fused_rows, bits=2), "Fused2BitRowwise"),
    **_family(["SortedSegment", "UnsortedSegment"], _USUAL),
    **_family(["SortedSegment", "UnsortedSegment"], _USUAL, _plain_rows),
    **_family(["SortedSegmentRange"], ["Sum", "Mean", "Max", "LogSumExp", "LogMeanExp"]),
    "GatherFused8BitRowwise": lambda g, table, indices: _fused_rows(g, table, g.nonnegative(indices)),
}
