"""How the second operand of a binary operator lines up with the first."""

import math

from c2jax.ops.checks import require


def aligned_shape(
    a_shape: tuple[int, ...],
    b_shape: tuple[int, ...],
    *,
    broadcast: bool = False,
    axis: int = -1,
    axis_str: str = "",
    order: str = "NCHW",
) -> tuple[int, ...]:
    """The shape that b takes, of at least a's rank, so that NumPy's broadcasting gives Caffe2's result.

    Without `broadcast` the rule is NumPy's, and the other arguments are ignored. With it, the result has a's
    shape: b matches a run of a's dimensions, which starts at `axis`, or at the letter `axis_str` of `order`,
    or else ends with the last one.
    """
    spare = len(a_shape) - len(b_shape)
    if not broadcast:
        fits = all(m == n or 1 in (m, n) for m, n in zip(a_shape[::-1], b_shape[::-1], strict=False))
        hint = "to line the second up with an inner axis, set broadcast=1 and axis"
        require(fits, "shapes {} and {} do not broadcast; {}", a_shape, b_shape, hint)
        return (1,) * spare + tuple(b_shape)
    if axis_str:
        require(axis == -1, "it has both axis and axis_str; set only one")
        require(axis_str in tuple(order), "axis_str must be one letter of {}, not {!r}", order, axis_str)
        axis = order.index(axis_str)
    if math.prod(b_shape) == 1:
        return (1,) * len(a_shape)
    require(spare >= 0, "with broadcast=1 the second input cannot have more dimensions than the first")
    axis = spare if axis == -1 else axis
    require(0 <= axis <= spare, "axis must be between 0 and {} for these shapes, but is {}", spare, axis)
    shape = (1,) * axis + tuple(b_shape) + (1,) * (spare - axis)
    real = [i for i, size in enumerate(shape) if size != 1]
    run = slice(real[0], real[-1] + 1)  # only the ones at either end stretch
    require(shape[run] == tuple(a_shape[run]), "shape {} does not match {} at axis {}", b_shape, a_shape, axis)
    return shape
