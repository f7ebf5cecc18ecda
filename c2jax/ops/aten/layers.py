"""ATen's normalizations, distances and its convolution over time."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from c2jax.ops.aten.operator import aten
from c2jax.ops.checks import require
from c2jax.ops.nn import convolution, normalization
from c2jax.ops.tensors import axis_of


def _affine(like: Array, shape: int | Sequence[int], weight: Array | None, bias: Array | None) -> tuple[Array, Array]:
    return (
        jnp.ones(shape, like.dtype) if weight is None else weight,
        jnp.zeros(shape, like.dtype) if bias is None else bias,
    )


@aten()
def layer_norm(
    input: Array,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    shape = tuple(normalized_shape)
    require(input.shape[-len(shape) :] == shape, "its input's shape must end in {}", shape)
    scale, shift = _affine(input, shape, weight, bias)
    batch = input[None]  # LayerNorm needs a dimension before those that it normalizes
    y, _, _ = normalization.layer_norm(batch, scale, shift, axis=-len(shape), epsilon=eps, elementwise_affine=True)
    return y[0]


@aten()
def group_norm(
    input: Array, num_groups: int, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    scale, shift = _affine(input, input.shape[1], weight, bias)
    return normalization.group_norm(input, scale, shift, group=num_groups, epsilon=eps)[0]


@aten(training="training")
def batch_norm(
    input: Array,
    weight: Array,
    bias: Array,
    running_mean: Array,
    running_var: Array,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Array, ...]:
    statistics, kept = (running_mean, running_var), 1 - momentum if training else 1
    result = normalization.spatial_bn(
        input, weight, bias, *statistics, is_test=not training, epsilon=eps, momentum=kept
    )
    return result[:3] if isinstance(result, tuple) else (result, *statistics)


@aten(training="use_input_stats")
def instance_norm(
    input: Array,
    weight: Array,
    bias: Array,
    running_mean: Array,
    running_var: Array,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> tuple[Array, ...]:
    if not use_input_stats:
        return batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps)
    pixels = tuple(range(2, input.ndim))
    moments = zip((running_mean, running_var), (input.mean(pixels), input.var(pixels, ddof=1)), strict=True)
    running = [(old + momentum * (new.mean(0) - old)).astype(old.dtype) for old, new in moments]
    return group_norm(input, input.shape[1], weight, bias, eps), *running


@aten("_weight_norm")
def weight_norm(v: Array, g: Array, dim: int = 0) -> Array:
    others = tuple(axis for axis in range(v.ndim) if dim == -1 or axis != axis_of(dim, v.ndim))
    return v * (g / jnp.linalg.vector_norm(v, axis=others, keepdims=True))


@aten()
def cosine_similarity(x1: Array, x2: Array, dim: int = 1, eps: float = 1e-8) -> Array:
    x1, x2 = jnp.broadcast_arrays(x1, x2)
    return (x1 * x2).sum(dim) / jnp.sqrt(jnp.maximum((x1 * x1).sum(dim) * (x2 * x2).sum(dim), eps * eps))


@aten()
def pairwise_distance(x1: Array, x2: Array, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Array:
    return jnp.linalg.vector_norm(x1 - x2 + eps, axis=-1, keepdims=bool(keepdim), ord=p)


@aten()
def conv_tbc(self: Array, weight: Array, bias: Array, pad: int = 0) -> Array:
    """The input is [time, batch, channels], and the weight [width, inputs, outputs]."""
    y = convolution.conv(self.swapaxes(0, 1), weight.transpose(2, 0, 1), bias, pads=(pad, pad), order="NHWC")
    return y.swapaxes(0, 1)
