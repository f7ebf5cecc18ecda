"""Embedding bags and segment reductions: Gather, then ScatterElements with a reduction.

ScatterND would need no Expand, but ONNX Runtime's threads race where its indices repeat.
"""

from itertools import product

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.ops.checks import require


def _scatter(g: Builder, rows: Tensor, ids: Tensor, shape: Tensor, start: float = 0, reduction: str = "add") -> Tensor:
    empty = g("Expand", np.array(start, rows.dtype), shape)
    return g("ScatterElements", empty, g("Expand", ids, g("Shape", rows)), rows, reduction=reduction)


def _counts(g: Builder, ids: Tensor, size: Tensor) -> Tensor:
    return _scatter(g, g("Expand", np.int64(1), g("Shape", ids)), ids, size)


def _ids_from_lengths(g: Builder, lengths: Tensor, rows: Tensor) -> Tensor:
    """A row's id is the number of segments that end at or before it."""
    ends = _counts(g, g("CumSum", lengths, np.int64(0)), g.dim(rows, 0) + 1)
    return g("Slice", g("CumSum", ends, np.int64(0)), [0], [-1])


def _fused_rows(g: Builder, table: Tensor, indices: Tensor) -> Tensor:
    """Each row is bytes, then a float32 scale and bias. ONNX cannot read floats from bytes, so they are split here."""
    require(table.value is not None, "its table must be among the model's weights")
    data = np.asarray(table.value)
    parts = data[:, :-8], *np.hsplit(np.ascontiguousarray(data[:, -8:]).view("<f4"), 2)
    levels, scale, bias = (g("Gather", g.constant(part, table.name), indices) for part in parts)
    return g.cast(levels, np.float32) * scale + bias


def reducing(grouped: str, reduced: str, sparse: bool, storage: str = "") -> Converter:
    def convert(g: Builder, data: Tensor, *others: Tensor, num_segments: int = -1) -> Tensor:
        def per_row(values: Tensor) -> Tensor:
            return g.unsqueeze(values, range(1, data.ndim))

        rows, ids = data, g.nonnegative(others[-1])
        if sparse:
            indices = g.nonnegative(others[-2])
            rows = _fused_rows(g, data, indices) if storage else g.wide(g("Gather", data, indices))
        if grouped == "Lengths":
            counts, size, ids = ids, g("Shape", ids), _ids_from_lengths(g, ids, rows)
        else:
            size = g.integers(None, num_segments) if num_segments >= 0 else g("ReduceMax", g.join([-1], ids)) + 1
            counts = _counts(g, ids, size)
        if "Weighted" in reduced:
            weights = g.cast(others[0], rows.dtype)
            if "Positional" in reduced:
                starts = g("Gather", g("CumSum", counts, np.int64(0), exclusive=1), ids)
                weights = g("Gather", weights, g("Range", 0, g("Size", ids), 1) - starts)
            rows *= per_row(weights)
        shape = g.join(size, g("Shape", rows, start=1))
        if reduced == "Max":
            largest = _scatter(g, rows, per_row(ids), shape, -np.inf, "max")
            return g("Where", per_row(g("Greater", counts, 0)), largest, 0)
        total = _scatter(g, rows, per_row(ids), shape)
        return total / per_row(g.cast(g("Max", counts, 1), rows.dtype)) if reduced == "Mean" else total

    return convert


_USUAL = "Sum", "Mean", "WeightedSum"
_KINDS = [
    *product(["Lengths", "SortedSegment", "UnsortedSegment"], _USUAL, [False, True], [""]),
    *product(["Lengths"], _USUAL, [True], ["Fused8BitRowwise"]),
    *product(["SortedSegmentRange"], ["Sum", "Mean", "Max"], [False], [""]),
    ("Lengths", "Max", False, ""),
    ("Lengths", "PositionalWeightedSum", True, ""),
]
CONVERTERS: dict[str, Converter] = {
    "Sparse" * sparse + grouped + reduced + storage: reducing(grouped, reduced, sparse, storage)
    for grouped, reduced, sparse, storage in _KINDS
}
