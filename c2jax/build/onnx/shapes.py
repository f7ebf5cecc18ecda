"""Operators that report shapes, move elements, pick them, or fill a shape."""

from collections.abc import Sequence

import numpy as np

from c2jax.build.onnx.writer import TYPES, Converter, Ints, Name, Writer, is_float32, same
from c2jax.ops.checks import require

_END = 2**31 - 1  # exporters write this, or more, for a Slice that takes all the rest


def reshape(net: Writer, x: str, given: Name = None, *, shape: Ints = None, allowzero: int = 0) -> str:
    if given and given not in net.constants:
        return net.with_outputs("Reshape", 2, x, given)[0]
    dims = net.value(given, shape)
    require(not (allowzero and 0 in dims), "Caffe2 takes a 0 for the input's size")
    return net.reshape(x, dims)


def squeeze(net: Writer, x: str, given: Name = None, *, axes: Ints = None) -> str:
    chosen = net.value(given, axes)
    if not chosen:
        require(None not in net.shape(x), "it names no axes, and its input's shape is not fixed")
        chosen = [axis for axis, size in enumerate(net.shape(x)) if size == 1]
    return net("Squeeze", x, dims=sorted(net.axis(x, axis) for axis in chosen)) if chosen else x


def unsqueeze(net: Writer, x: str, given: Name = None, *, axes: Ints = None) -> str:
    require(bool(given or axes), "it names no axes")
    chosen = np.ravel(net.value(given, axes)).tolist()
    return net("ExpandDims", x, dims=sorted(net.axis(x, axis, len(chosen)) for axis in chosen))


def split(
    net: Writer, x: str, given: Name = None, *, outputs: int, axis: int = 0, split: Ints = None, num_outputs: int = 0
) -> Sequence[str]:
    return net.with_outputs("Split", outputs, x, axis=net.axis(x, axis), split=net.value(given, split))


def slice_(net: Writer, x: str, *inputs: Name, starts: Ints = None, ends: Ints = None, axes: Ints = None) -> str:
    """Caffe2 cuts one axis at a time, and its -1 is the position after the last element."""
    low, high, along, steps = [*inputs, None, None, None, None][:4]
    require(set(net.value(steps, ())) <= {1}, "Caffe2 has it without steps")
    axes = net.value(along, axes)
    if low and high and axes and len(axes) == 1 and not {low, high} <= net.constants.keys():
        axis = net.axis(x, axes[0])
        return net("Slice", x, _bounds(net, low, axis, 0), _bounds(net, high, axis, -1))
    starts, ends = net.value(low, starts), net.value(high, ends)
    chosen = [net.axis(x, axis) for axis in axes or range(np.size(starts))]
    for axis, *bounds in zip(chosen, starts or (), ends or (), strict=True):
        first, last = (-1 if at >= _END else 0 if at <= -_END else at - (at < 0) for at in bounds)
        x = net("Slice", x, starts=[0] * axis + [first], ends=[-1] * axis + [last])
    return x


def _bounds(net: Writer, at: str, axis: int, otherwise: int) -> str:
    """Caffe2's starts or ends for a position that the net computes, as PyTorch's `chunk` does."""
    whole = TYPES[np.dtype(np.int64)]
    at = net("Cast", at, to=whole)
    zero, lowest, before = (net.constant(np.array(x, np.int64)) for x in ([0], [-_END], [otherwise] * axis))
    at = net("Where", net("LE", at, lowest), zero, at)
    at = net("Sub", at, net("Cast", net("LT", at, zero), to=whole))
    return net.with_outputs("Concat", 2, before, at, axis=0)[0] if axis else at


def shape(net: Writer, x: str, *, start: int = 0, end: int | None = None) -> str:
    axes = range(net.rank(x))[start:end] if start or end is not None else None
    require(axes is None or len(axes) > 0, "it takes no axis")
    return net("Shape", x, axes=axes)


def constant_of_shape(net: Writer, dims: str, *, value: np.ndarray | None = None) -> str:
    fill = np.zeros(1, np.float32) if value is None else value
    require(fill.dtype in TYPES, "Caffe2 has no {}", fill.dtype)
    require(fill.dtype.kind != "f" or is_float32(fill), "Caffe2 would round its value to float32")
    return net("ConstantFill", dims, input_as_shape=1, value=fill.item(), dtype=TYPES[fill.dtype])


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda net, *xs, axis=1: net.with_outputs("Concat", 2, *xs, axis=axis)[0],
    "ConstantOfShape": constant_of_shape,
    "Expand": same("Expand"),
    "Flatten": lambda net, x, *, axis=1: net("Flatten", x, axis=net.axis(x, axis)),
    "Gather": lambda net, x, ids, *, axis=0: net("Gather", x, ids, axis=net.axis(x, axis), wrap_indices=1),
    "Reshape": reshape,
    "Shape": shape,
    "Size": same("Size"),
    "Slice": slice_,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": same("NumpyTile"),
    "Transpose": lambda net, x, *, perm=None: net("Transpose", x, axes=perm),
    "Unsqueeze": unsqueeze,
}
