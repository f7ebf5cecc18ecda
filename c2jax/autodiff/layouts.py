"""What each input of Caffe2's gradient operators is, for those that run with no forward operator to tell.

In a layout, `x` is an input of the forward operator and `x*` any number of them. `y1` is its second output, `d1` the
gradient of that, and `_` a blob that has no effect. `|` separates the forms that an operator has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.errors import OperatorError
from c2jax.kernels.segments import take
from c2jax.ops.checks import known, require, require_in_range
from c2jax.ops.sizes import require_rows
from c2jax.ops.tensor.shapes import tiling
from c2jax.ops.tensors import Order, channel_axis
from c2jax.ops.vision.images import pad_image
from c2jax.proto import Argument
from c2jax.values import Value


@dataclass(frozen=True)
class Layout:
    forms: str
    inputs: Callable[..., Sequence[Value]] = lambda dy, *xs, **_: xs
    """(dy, each x, **arguments) -> the forward inputs. Zeros stand in for one of which only the shape matters.

    Among the arguments are `no_bias` and the number of `gradients`.
    """
    forward: str = ""  # if not the operator that it pairs with
    host: bool = False  # whether `inputs` reads values
    defaults: Sequence[Argument] = ()  # where they are not the forward operator's

    def roles(self, count: int) -> tuple[str, ...]:
        """What each of `count` inputs is."""
        for form in self.forms.split("|"):
            roles = form.replace("x*", " x" * (count + 1 - len(form.split()))).split()
            if len(roles) == count:
                return tuple(roles)
        raise OperatorError(f"with no forward operator before it, it cannot tell what its {count} inputs are")


def _rows(dy: Array, count: Any) -> Array:
    require_rows(dy, count)
    return jnp.zeros((count, *dy.shape[1:]), dy.dtype)


def _run_rows(dy: Array, lengths: Array) -> Array:
    return _rows(dy, int(known(lengths, "lengths").sum()))


def _looked_up(table: Array, ids: Array) -> Array:
    require_in_range(ids, table.shape[0])
    return take(table, ids)


def _biased(shape: Callable[..., Any]) -> Layout:
    def inputs(dy: Array, x: Array, w: Array, *, no_bias: bool, order: Order = "NHWC", **_: Any) -> Sequence[Array]:
        axis = channel_axis(order, dy.ndim)
        return (x, w) if no_bias else (x, w, jnp.zeros(shape(dy.shape, axis), dy.dtype))

    return Layout("x x d0", inputs)


def _batch_norm(dy: Array, x: Array, scale: Array, *, is_test: bool, **_: Any) -> Sequence[Array]:
    require(not is_test, "in test mode it needs its forward operator; put that in this net, or run it first")
    return x, scale, scale, scale, scale  # neither the bias nor the running statistics affect the gradient


def _unpadded(dy: Array, *, mode: str, gradients: int, no_bias: bool, **border: Any) -> Sequence[Array]:
    padded = pad_image(dy, **border)
    return (jnp.zeros([2 * n - more for n, more in zip(dy.shape, padded.shape, strict=True)], dy.dtype),)


def _untiled(dy: Array, *given: Array, tiles: int | None, axis: int | None, **_: Any) -> Sequence[Array]:
    copies, along = tiling(dy.ndim, *(known(x, "tiles") for x in given), tiles=tiles, axis=axis)
    require(copies > 0 and dy.shape[along] % copies == 0, "its gradient does not hold {} tiles", copies)
    return jnp.zeros((*dy.shape[:along], dy.shape[along] // copies, *dy.shape[along + 1 :]), dy.dtype), *given


def _masked(dy: Array, ids: Array, *lengths: Array, **_: Any) -> Sequence[Array]:
    row = dy.shape[1 + len(lengths) :]
    return ids, jnp.zeros((ids.shape[0], *row), dy.dtype), jnp.zeros(row, dy.dtype), *lengths


def _each(names: str, layout: Layout) -> dict[str, Layout]:
    return {f"{name}Gradient": layout for name in names.split()}


def _ranks(name: str) -> str:
    return f"{name} {name}1D {name}2D {name}3D "


_COMPLETE = {
    "x* d0": "Abs Acos Asin Atan AveragedLoss Cos CosineEmbeddingCriterion CosineSimilarity CrossEntropy "
    "DotProduct DotProductWithPadding Erf IntegralImage L1Distance LabelCrossEntropy Log1p Logit LpNorm "
    "MarginRankingCriterion Normalize RoIAlign RoIAlignRotated SampleAs SelectSmoothL1Loss SigmoidCrossEntropyLoss "
    "SigmoidFocalLoss Sin Slice SmoothL1Loss Softsign SpatialNarrowAs SquaredL2Distance SumElements Tan "
    "UpsampleNearest",
    "d0 x*": "Add BernoulliJSD Cosh Cube Gelu Mul ReduceBackMean ReduceBackSum ReduceFrontMean ReduceFrontSum "
    "ResizeNearest ResizeNearest3D SigmoidCrossEntropyWithLogits Sinh Sub UpsampleBilinear "
    "WeightedSigmoidCrossEntropyWithLogits WeightedSum",
    "x* y0 d0": _ranks("MaxPool") + "ColwiseMax GRUUnit LRN LpPool Mish RowwiseMax Swish",
    "x _ d0": _ranks("AveragePool"),
    "d0 x y0 x*": "ReduceBackMax ReduceFrontMax ReduceL2 ReduceMax ReduceMin",
    "d0 x _": "ReduceL1 ReduceMean ReduceSum",
    "y0 d0 x*": "Max Min PRelu",
    "x y0 d0 x": "SortedSegmentRangeLogMeanExp SortedSegmentRangeLogSumExp SortedSegmentRangeMax",
    "x _ d0 x": "SortedSegmentRangeMean SortedSegmentRangeSum",
    "x* y0 d1": "SoftmaxWithLoss SpatialSoftmaxWithLoss",
    "x* y1 d0": "RoIPool RoIPoolF PSRoIPool SoftmaxFocalLoss",
    "x* y0 y1 d0 d1": "LSTMUnit",
    "x x d0 x*": "PairWiseLoss",
    "x x d0 y1": "FlexibleTopK",
    "x x x d0 | x x x d0 y1 | x x x d0 y1 y2": "InstanceNorm",
    "x d0 y1": "MaxPoolWithIndex",
    "d0 x x y0": "Div",
    "d0 x x x y1 y2": "GroupNorm",
    "d0 y1 x": "TopK",
    "d0 d1 x": "BatchMoments",
    "d0 d1 x y0": "Moments",
    "x x d0 | x x x d0 d1 | x x x x d0 d1 d2": "QuantDecode",
}

LAYOUTS = {name: layout for forms, names in _COMPLETE.items() for name, layout in _each(names, Layout(forms)).items()}
LAYOUTS |= _each(_ranks("Conv") + "ConvTranspose FC FCTransposed", _biased(lambda y, axis: y[axis]))
LAYOUTS |= _each(_ranks("LC"), _biased(lambda y, axis: (*y[1:axis], *y[axis + 1 :], y[axis])))
LAYOUTS |= {
    "AffineChannelGradient": Layout("d0 x | d0 x x", lambda dy, *xs, **_: (*(dy, *xs)[-2:], xs[-1])),
    "AffineNdGradient": Layout("x d0", lambda dy, scale, **_: (dy, scale, scale)),
    "BatchGatherGradient": Layout("x x d0", forward="Gather", defaults=[Argument(name="axis", i=1)]),
    "BatchPermutationGradient": Layout("x d0", lambda dy, ids, **_: (dy, ids)),
    "BooleanMaskGradient": Layout("x d0", lambda dy, mask, **_: (_rows(dy, mask.size), mask)),
    "ChannelShuffleGradient": Layout("d0", lambda dy, **_: (dy,)),
    "ElementwiseLinearGradient": Layout("d0 x x", lambda dy, x, scale, **_: (x, scale, scale)),
    "ExpandGradient": Layout("d0 x", lambda dy, x, **_: (x, np.array(dy.shape, np.int64))),
    "LayerNormGradient": Layout("d0 _ y1 y2 x*", lambda dy, x, *scale, **_: (x, *scale, *scale)),
    "MakeTwoClassGradient": Layout("d0", lambda dy, **_: (dy[..., 0],)),
    "MeanGradient": Layout("d0", lambda dy, *, gradients, **_: (dy,) * gradients),
    "PadImageGradient": Layout("d0", _unpadded),
    "RMSNormGradient": Layout("d0 x x y1", lambda dy, x, scale, **_: (x, scale, scale)),
    "SparseToDenseMaskGradient": Layout("x d0 x*", _masked),
    "SpatialBNGradient": Layout("x x d0 y3 y4", _batch_norm),
    "TileGradient": Layout("d0 x*", _untiled),
}

# The gradient of a table is one row for each id, which is that of the operator without the lookup.
for _sum in ("Sum", "Mean"):
    _runs = Layout("d0 x | d0 x _", lambda dy, n, **_: (_run_rows(dy, n), n), f"Lengths{_sum}", host=True)
    LAYOUTS |= _each(f"Lengths{_sum} SparseLengths{_sum}", _runs)
    LAYOUTS |= _each(f"LengthsIndicesInGradient{_sum} SparseLengthsIndicesInGradient{_sum}", _runs)
    LAYOUTS |= _each(
        f"SortedSegment{_sum} UnsortedSegment{_sum} SparseSortedSegment{_sum} SparseUnsortedSegment{_sum}",
        Layout("d0 x", lambda dy, ids, **_: (_rows(dy, ids.shape[0]), ids), f"UnsortedSegment{_sum}"),
    )
LAYOUTS |= _each(
    "SortedSegmentWeightedSum UnsortedSegmentWeightedSum SparseSortedSegmentWeightedSum "
    "SparseUnsortedSegmentWeightedSum",
    Layout("x d0 x", lambda dy, w, ids, **_: (_rows(dy, w.shape[0]), w, ids), "UnsortedSegmentWeightedSum"),
)
LAYOUTS |= _each(
    "LengthsWeightedSum SparseLengthsWeightedSum SparseLengthsIndicesInGradientWeightedSum",
    Layout("x d0 x | x d0 x _", lambda dy, w, n, **_: (_rows(dy, w.shape[0]), w, n), "LengthsWeightedSum"),
)
LAYOUTS |= _each(
    "SparseLengthsWeightedSumWithMainInput SparseLengthsIndicesInGradientWeightedSumWithMainInput",
    Layout("x d0 x x x", lambda dy, w, n, table, ids, **_: (_looked_up(table, ids), w, n), "LengthsWeightedSum"),
)
LAYOUTS |= {
    "LengthsWeightedSumWithMainInputGradient": Layout("x d0 x x", lambda dy, w, n, x, **_: (x, w, n)),
    "LengthsMaxWithMainInputAndForwardOutputGradient": Layout("y0 d0 x x", lambda dy, n, x, **_: (x, n)),
}
