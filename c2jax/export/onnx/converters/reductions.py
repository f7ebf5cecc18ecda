"""Reductions over axes, and rankings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters.elementwise import select
from c2jax.export.onnx.converters.indexing import numbered, top


def over_axes(op_type: str) -> Callable[..., Tensor]:
    def convert(g: Builder, x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Tensor:
        return g(op_type, x, sorted({axis % x.ndim for axis in axes}) or None, keepdims=int(keepdims))

    return convert


def _unless_empty(g: Builder, x: Tensor, y: Tensor, of_nothing: Any) -> Tensor:
    """y, an extreme of x. Of nothing, ONNX's runtimes give an infinity or 0."""
    return select(g, g("Equal", g("Size", x), 0), g.constant(np.array(of_nothing, y.dtype)), y)


def extreme(g: Builder, x: Tensor, *, largest: bool, axes: Sequence[int], keepdims: bool) -> Tensor:
    y = over_axes("ReduceMax" if largest else "ReduceMin")(g, x, axes=axes, keepdims=keepdims)
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    return _unless_empty(g, x, y, limits.min if largest else limits.max)


def over_end(kind: str, *, front: bool) -> Converter:
    def convert(g: Builder, x: Tensor, lengths: Tensor | None = None, *, num_reduce_dim: int) -> Tensor:
        axes = list(range(num_reduce_dim) if front else range(x.ndim - num_reduce_dim, x.ndim))
        if not lengths:
            y = g(f"Reduce{kind}", x, axes, keepdims=0) if axes else x
            return _unless_empty(g, x, y, 0) if kind == "Max" else y
        rest = g("Shape", x, start=1) if front else g("Shape", x, end=-1)
        counts = g.reshape(g.cast(lengths, np.int64), rest)
        places = g.unsqueeze(g.arange(g.dim(x, axes[0])), range(1, x.ndim) if front else ())
        taken = g("Less", places, g.unsqueeze(g("Max", counts, 1), axes))  # even a length of 0 takes the first
        if kind == "Max":
            return _unless_empty(g, x, g("ReduceMax", g("Where", taken, x, -np.inf), axes, keepdims=0), 0)
        total = g("ReduceSum", g("Where", taken, x, 0), axes, keepdims=0)
        return total if kind == "Sum" else total / g.cast(counts, x.dtype)

    return convert


def _all(g: Builder, x: Tensor, average: bool) -> Tensor:
    return g("ReduceMean" if average else "ReduceSum", x, keepdims=0)


def moments(g: Builder, x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Sequence[Tensor]:
    mean = partial(over_axes("ReduceMean"), g, axes=axes)
    deviations = x - mean(x, keepdims=True)
    return mean(x, keepdims=keepdims), mean(replace(deviations * deviations, shape=x.shape), keepdims=keepdims)


def top_k(g: Builder, x: Tensor, given: Tensor | None = None, *, k: int, axis: int) -> Sequence[Tensor]:
    axis, wanted = axis % x.ndim, g.integers(given if k == -1 else None, k)
    values, indices = top(g, x, g("Min", wanted, g.dim(x, axis)), axis)
    flat = g("GatherElements", numbered(g, x), indices, axis=axis)
    pads = g.join([0], wanted - g.dim(values, axis))
    values, indices, flat = (g("Pad", y, pads, fill, [axis]) for y, fill in [(values, 0), (indices, -1), (flat, -1)])
    return values, indices, g.vector(flat)


CONVERTERS: dict[str, Converter] = {
    **{f"Reduce{kind}": over_axes(f"Reduce{kind}") for kind in ("Sum", "Mean", "L1", "L2")},
    **{f"ReduceFront{kind}": over_end(kind, front=True) for kind in ("Sum", "Mean", "Max")},
    **{f"ReduceBack{kind}": over_end(kind, front=False) for kind in ("Sum", "Mean", "Max")},
    "ArgMax": lambda g, x, *, axis, keepdims: g("ArgMax", x, axis=axis % x.ndim, keepdims=int(keepdims)),
    "ArgMin": lambda g, x, *, axis, keepdims: g("ArgMin", x, axis=axis % x.ndim, keepdims=int(keepdims)),
    "ColwiseMax": lambda g, x: extreme(g, x, largest=True, axes=[1], keepdims=False),
    "LpNorm": lambda g, x, *, p, average: g.vector(_all(g, g("Abs", x) if p == 1 else x * x, average)),
    "Moments": moments,
    "ReduceMax": partial(extreme, largest=True),
    "ReduceMin": partial(extreme, largest=False),
    "ReduceTailSum": lambda g, x: g("ReduceSum", g("Flatten", x), [1], keepdims=0),
    "RowwiseMax": lambda g, x: extreme(g, x, largest=True, axes=[2], keepdims=False),
    "SumElements": lambda g, x, *, average: _all(g, x, average),
    "SumElementsInt": lambda g, x: _all(g, x, False),
    "SumSqrElements": lambda g, x, *, average: _all(g, x * x, average),
    "TopK": top_k,
}
