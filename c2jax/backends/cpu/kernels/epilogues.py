"""What a layer can do to its outputs before it stores them: scale and shift, add a residual, and activate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from c2jax.backends.cpu.kernels.layers import Layer, Method, Shape, pointwise
from c2jax.backends.cpu.kernels.views import View
from c2jax.backends.cpu.packed import unpacked
from c2jax.ops.nn.normalization import AFFINE_CHANNELS


def followed_by(layer: Layer, op_type: str, operands: Sequence[Array], arguments: Mapping[str, Any]) -> Layer | None:
    """The layer that does that operator's work too, if there is one. `operands` are the operator's other inputs."""
    activates = layer.slope is not None or layer.low is not None or layer.high is not None
    return None if activates else EPILOGUES[op_type](layer, *operands, **arguments)


def identity(shape: Shape) -> Layer:
    """A layer that does nothing, but can take an epilogue or write into a view."""
    return Layer(Method.MAX, pointwise(shape), shape, shape[-1])


def _affine(layer: Layer, scale: Array, bias: Array, **_: Any) -> Layer | None:
    scale, bias = scale.ravel(), bias.ravel()
    if layer.residual is not None or layer.scale is not None:
        return None
    if layer.bias is None and layer.filter is None and layer == identity(layer.shape):
        filter = View.of(scale, len(scale), *[1] * len(layer.shape))
        return replace(layer, method=Method.DEPTHWISE, groups=len(scale), filter=filter, bias=bias)
    return replace(layer, scale=scale, bias=bias if layer.bias is None else unpacked(layer.bias) * scale + bias)


def _batch_norm(
    layer: Layer, scale: Array, bias: Array, mean: Array, var: Array, *_: Array, **given: Any
) -> Layer | None:
    factor = scale.ravel() * lax.rsqrt(var.ravel() + given["epsilon"])
    return _affine(layer, factor, bias.ravel() - mean.ravel() * factor)


def _sum(layer: Layer, *others: Array, **_: Any) -> Layer | None:
    fits = layer.residual is None and [x.shape for x in others] == [layer.output_shape]
    return replace(layer, residual=others[0]) if fits else None


def _leaky(layer: Layer, slope: Array | float) -> Layer:
    return replace(layer, slope=jnp.broadcast_to(jnp.ravel(jnp.float32(slope)), layer.outputs))


def _clip(layer: Layer, *, min: float | None, max: float | None) -> Layer | None:
    largest = float(jnp.finfo(jnp.float32).max)
    low, high = -largest if min is None else float(min), largest if max is None else float(max)
    return replace(layer, low=low, high=high) if low <= high else None


EPILOGUES: dict[str, Callable[..., Layer | None]] = {
    **dict.fromkeys(AFFINE_CHANNELS, _affine),
    "SpatialBN": _batch_norm,
    "Add": _sum,
    "Sum": _sum,
    "Relu": lambda layer: replace(layer, low=0.0),
    "ReluN": lambda layer, *, n: _clip(layer, min=0, max=n),
    "Clip": _clip,
    "LeakyRelu": lambda layer, *, alpha: _leaky(layer, alpha),
    "PRelu": lambda layer, slope, **_: _leaky(layer, slope),
}
