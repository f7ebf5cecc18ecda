"""Tables quantized row by row, in Caffe2's formats byte for byte."""

from collections.abc import Callable
from typing import Annotated, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.errors import OperatorError
from c2jax.kernels import prng
from c2jax.kernels.rowwise import EPSILON, Format, bounds, divide, from_bytes, pack, to_bytes, unpack
from c2jax.kernels.segments import per_row
from c2jax.ops.checks import require
from c2jax.ops.families import define
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, Float, Weight, as_matrix
from c2jax.values import describe

__all__ = [
    "float_to_fused_2bit_fake_rowwise_quantized",
    "float_to_fused_2bit_rowwise_quantized",
    "float_to_fused_4bit_fake_rowwise_quantized",
    "float_to_fused_4bit_rowwise_quantized",
    "float_to_fused_8bit_rowwise_quantized",
    "float_to_fused_8bit_rowwise_quantized_half_scale_bias",
    "float_to_fused_rand_rowwise_quantized",
    "float_to_rowwise_quantized_8bits",
    "fused_2bit_rowwise_quantized_to_float",
    "fused_2bit_rowwise_quantized_to_half",
    "fused_4bit_rowwise_quantized_to_float",
    "fused_4bit_rowwise_quantized_to_half",
    "fused_8bit_rowwise_quantized_half_scale_bias_to_float",
    "fused_8bit_rowwise_quantized_half_scale_bias_to_half_float",
    "fused_8bit_rowwise_quantized_to_float",
    "fused_8bit_rowwise_quantized_to_half_float",
    "fused_rand_rowwise_quantized_to_float",
    "half_float_to_fused_8bit_rowwise_quantized",
    "half_float_to_fused_8bit_rowwise_quantized_half_scale_bias",
    "half_to_fused_2bit_fake_rowwise_quantized",
    "half_to_fused_2bit_rowwise_quantized",
    "half_to_fused_4bit_fake_rowwise_quantized",
    "half_to_fused_4bit_rowwise_quantized",
    "rowwise_8bit_quantized_to_float",
]

Table: TypeAlias = Annotated[Array, None, "weight"]  # uint8

FUSED = {8: Format(8, 4), 4: Format(4, 2), 2: Format(2, 2)}
_HALF_SCALE_BIAS = Format(8, 2)
_BITWIDTHS = (1, 2, 4, 8)
_HEADER = 10  # of a randomly rounded row: its bitwidth, its number of unused levels, its minimum and its maximum


def require_bytes(table: Array, trailer: int = 0) -> None:
    """Refuse all but rows of uint8 that are long enough for `trailer` bytes of scale and bias."""
    holds = getattr(table, "dtype", None) == np.uint8 and table.ndim > 0
    require(holds, "its table must be rows of uint8, not {}; quantize it first", describe(table))
    require(table.shape[-1] >= trailer, "its rows must have at least {} bytes, for their scale and bias", trailer)


def _quantizer(name: str, stored: Format, *, fake: bool = False) -> Callable[[Array], Array]:
    fused = FUSED[8] if fake else stored

    def quantize(x: Float) -> Array:
        require(x.ndim > 0, "its input must have rows, not be a scalar")
        per_byte = 8 // fused.bits
        require(x.shape[-1] % per_byte == 0, "its rows must have a multiple of {} values; pad them", per_byte)
        return fused.fuse(*stored.quantize(x.astype(jnp.float32), may_vanish=fake))

    layout = f"{'one in each byte, ' * fake}then its float{8 * fused.float_bytes} scale and bias"
    doc = f"Each row as bytes: {stored.bits}-bit levels between its least and greatest value, {layout}."
    return define(name, quantize, doc, differentiable=False)


def _restorer(name: str, stored: Format, dtype: type = np.float32) -> Callable[[Array], Array]:
    def restore(x: Array) -> Array:
        require_bytes(x, 2 * stored.float_bytes)
        return stored.restore(x).astype(dtype)

    doc = f"The {np.dtype(dtype)} values of {stored.bits}-bit rows with a float{8 * stored.float_bytes} scale and bias."
    return define(name, restore, doc, differentiable=False)


float_to_fused_8bit_rowwise_quantized = _quantizer("FloatToFused8BitRowwiseQuantized", FUSED[8])
float_to_fused_4bit_rowwise_quantized = _quantizer("FloatToFused4BitRowwiseQuantized", FUSED[4])
float_to_fused_2bit_rowwise_quantized = _quantizer("FloatToFused2BitRowwiseQuantized", FUSED[2])
half_float_to_fused_8bit_rowwise_quantized = _quantizer("HalfFloatToFused8BitRowwiseQuantized", FUSED[8])
half_to_fused_4bit_rowwise_quantized = _quantizer("HalfToFused4BitRowwiseQuantized", FUSED[4])
half_to_fused_2bit_rowwise_quantized = _quantizer("HalfToFused2BitRowwiseQuantized", FUSED[2])

float_to_fused_4bit_fake_rowwise_quantized = _quantizer("FloatToFused4BitFakeRowwiseQuantized", FUSED[4], fake=True)
float_to_fused_2bit_fake_rowwise_quantized = _quantizer("FloatToFused2BitFakeRowwiseQuantized", FUSED[2], fake=True)
half_to_fused_4bit_fake_rowwise_quantized = _quantizer("HalfToFused4BitFakeRowwiseQuantized", FUSED[4], fake=True)
half_to_fused_2bit_fake_rowwise_quantized = _quantizer("HalfToFused2BitFakeRowwiseQuantized", FUSED[2], fake=True)

fused_8bit_rowwise_quantized_to_float = _restorer("Fused8BitRowwiseQuantizedToFloat", FUSED[8])
fused_4bit_rowwise_quantized_to_float = _restorer("Fused4BitRowwiseQuantizedToFloat", FUSED[4])
fused_2bit_rowwise_quantized_to_float = _restorer("Fused2BitRowwiseQuantizedToFloat", FUSED[2])
fused_8bit_rowwise_quantized_to_half_float = _restorer("Fused8BitRowwiseQuantizedToHalfFloat", FUSED[8], np.float16)
fused_4bit_rowwise_quantized_to_half = _restorer("Fused4BitRowwiseQuantizedToHalf", FUSED[4], np.float16)
fused_2bit_rowwise_quantized_to_half = _restorer("Fused2BitRowwiseQuantizedToHalf", FUSED[2], np.float16)

float_to_fused_8bit_rowwise_quantized_half_scale_bias = _quantizer(
    "FloatToFused8BitRowwiseQuantizedHalfScaleBias", _HALF_SCALE_BIAS
)
half_float_to_fused_8bit_rowwise_quantized_half_scale_bias = _quantizer(
    "HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias", _HALF_SCALE_BIAS
)
fused_8bit_rowwise_quantized_half_scale_bias_to_float = _restorer(
    "Fused8BitRowwiseQuantizedHalfScaleBiasToFloat", _HALF_SCALE_BIAS
)
# Despite its name, Caffe2's gives float32.
fused_8bit_rowwise_quantized_half_scale_bias_to_half_float = _restorer(
    "Fused8BitRowwiseQuantizedHalfScaleBiasToHalfFloat", _HALF_SCALE_BIAS
)


@operator("FloatToRowwiseQuantized8Bits", differentiable=False)
def float_to_rowwise_quantized_8bits(x: Float) -> tuple[Array, Array]:
    """One byte for each element, and apart from them a scale and a bias for each slice along the first axis."""
    rows = as_matrix(x.astype(jnp.float32), 1)
    low, high = bounds(rows)
    flat = high - low < 1e-10
    scale = jnp.where(flat, 1, divide(high - low, 255))
    levels = lax.round((rows - low) * divide(1, scale), lax.RoundingMethod.AWAY_FROM_ZERO)
    return levels.astype(jnp.uint8).reshape(x.shape), jnp.concatenate([scale, low], 1)


@operator("Rowwise8BitQuantizedToFloat", differentiable=False)
def rowwise_8bit_quantized_to_float(x: Array, scale_bias: Weight) -> Array:
    """The inverse of FloatToRowwiseQuantized8Bits."""
    require_scale_bias(x, scale_bias)
    scale, bias = (per_row(column, x) for column in scale_bias.astype(jnp.float32).T)
    return lax.optimization_barrier(x.astype(jnp.float32) * scale) + bias  # unfused, Caffe2 rounds the product too


def require_scale_bias(table: Array, scale_bias: Array) -> None:
    require_bytes(table)
    rows = table.shape[0]
    require(scale_bias.shape == (rows, 2), "its scale_bias must hold a pair for each of {} rows", rows)


@operator("FloatToFusedRandRowwiseQuantized", random=lambda arguments: arguments["random"], differentiable=False)
def float_to_fused_rand_rowwise_quantized(
    x: Float, *, key: Array | None = None, bitwidth: int = 8, random: bool = True
) -> Array:
    """Each row as a header and `bitwidth`-bit levels, rounded at random so as to keep the mean, or to the nearest."""
    require(bitwidth in _BITWIDTHS, "its bitwidth must be 1, 2, 4 or 8, not {}", bitwidth)
    require(x.ndim == 2, "its input must be a matrix; reshape it")
    x, top, per_byte = x.astype(jnp.float32), 2**bitwidth - 1, 8 // bitwidth
    low, high = bounds(x)
    steps = (x - low) * divide(1, divide(high - low, top) + EPSILON)
    if not random:
        levels = jnp.round(steps)
    elif key is None:
        raise OperatorError("it draws random numbers unless `random` is off; pass a PRNG key")
    else:
        levels = jnp.floor(steps + prng.uniform(key, x.shape))
    unused = -x.shape[1] % per_byte
    # Neighbours go to neighbouring bytes, and the row wraps around to the next higher bits.
    planes = jnp.pad(jnp.clip(levels, 0, top), ((0, 0), (0, unused)))
    packed = pack(planes.reshape(x.shape[0], per_byte, planes.shape[1] // per_byte).mT, bitwidth)
    counts = jnp.broadcast_to(np.array([bitwidth, unused], np.uint8), (x.shape[0], 2))
    return jnp.concatenate([counts, to_bytes(low), to_bytes(high), packed], 1)


@operator("FusedRandRowwiseQuantizedToFloat", host=True, differentiable=False)
def fused_rand_rowwise_quantized_to_float(x: Concrete) -> Array:
    """The inverse of FloatToFusedRandRowwiseQuantized. Only the rows' headers tell how wide the result is."""
    rows = jnp.asarray(x)
    require_bytes(rows, _HEADER)
    require(x.ndim == 2, "its input must be a matrix; reshape it")
    bitwidth, unused = map(int, x[0, :2]) if len(x) else (8, 0)
    valid = bitwidth in _BITWIDTHS and unused * bitwidth < 8 and (x[:, :2] == x[:1, :2]).all()
    require(valid, "its rows must all start with one header, as FloatToFusedRandRowwiseQuantized writes it")
    low, high = from_bytes(rows[:, 2:6]), from_bytes(rows[:, 6:_HEADER])
    levels = lax.collapse(unpack(rows[:, _HEADER:], bitwidth).mT, 1).astype(jnp.float32)
    return levels[:, : levels.shape[1] - unused] * (divide(high - low, 2**bitwidth - 1) + EPSILON) + low
