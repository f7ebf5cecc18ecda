"""Conversions between raw pixels and a net's normalized floats."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.ops.checks import require, require_images, require_not_negative, require_positive
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, Float, Int, Weight
from c2jax.ops.vision.images import nchw2nhwc, nhwc2nchw

__all__ = [
    "brg_nchwc_to_packed_int8_bgra_stylizer_deprocess",
    "normalize_planar_yuv",
    "packed_int8_bgra_nhwc_to_nchwc_stylizer_preprocess",
]


@operator("NormalizePlanarYUV", differentiable=False)
def normalize_planar_yuv(x: Float, mean: Weight, std: Weight) -> Array:
    """(x - mean) / std, with one mean and one deviation for each channel of NCHW images."""
    require_images(x)
    require(mean.size == std.size == x.shape[1], "it needs a mean and a deviation for each of {} channels", x.shape[1])
    return (x - mean.reshape(1, -1, 1, 1)) / std.reshape(1, -1, 1, 1)


@operator("PackedInt8BGRANHWCToNCHWCStylizerPreprocess", differentiable=False)
def packed_int8_bgra_nhwc_to_nchwc_stylizer_preprocess(
    x: Int, mean: Weight, *, noise_std: float = 10.0, noise_size: int = 491
) -> Array:
    """NHWC bytes with an alpha channel as NCHW floats without, less the mean, plus a repeating pattern of noise."""
    require(x.ndim == 4 and x.shape[3] == 4 and x.dtype == np.uint8, "its input must be uint8, NHWC with 4 channels")
    require_positive(noise_size=noise_size)
    require_not_negative(noise_std=noise_std)
    pixels, length = x[..., :3].astype(mean.dtype), 3 * x.shape[1] * x.shape[2]
    noise = jnp.tile(jnp.asarray(noise_std * _fixed_noise(noise_size), mean.dtype), -(-length // noise_size))[:length]
    return nhwc2nchw(pixels + noise.reshape(1, *pixels.shape[1:])) - _colour(mean)


@operator("BRGNCHWCToPackedInt8BGRAStylizerDeprocess", differentiable=False)
def brg_nchwc_to_packed_int8_bgra_stylizer_deprocess(x: Float, mean: Weight) -> Array:
    """NCHW floats plus the mean as opaque NHWC bytes, saturated and rounded down."""
    require(x.ndim == 4 and x.shape[1] == 3, "its input must be NCHW with 3 channels")
    pixels = nchw2nhwc(jnp.clip(x + _colour(mean), 0, 255).astype(jnp.uint8))
    return jnp.pad(pixels, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=255)


def _fixed_noise(size: int) -> Concrete:
    """The normal draws of Caffe2's generator under seed 0, which the published style models ask for."""
    u, v = (np.random.RandomState(0).randint(0, 2**32, (size, 2), dtype=np.uint32) % 2**24 / 2**24).T
    return (np.sqrt(-2 * np.log1p(-v)) * np.exp(2j * np.pi * u)).view(float)[:size]


def _colour(mean: Array) -> Array:
    require(mean.size == 3, "its mean must be 3 numbers: blue, green and red")
    return mean.reshape(1, 3, 1, 1)
