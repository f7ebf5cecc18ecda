"""Batches of sequences laid out as [time, batch, ...], and the masks and positions that attention needs."""

import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.gather import pick
from c2jax.ops.checks import require, require_in_range
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, require_rows
from c2jax.ops.sparse.run_lengths import host_run_ids, known_lengths, padded_rows, spans
from c2jax.ops.tensors import Float, Int, Ints, axis_of

__all__ = [
    "pack_rnn_sequence",
    "reverse_packed_segs",
    "sequence_mask",
    "sinusoid_position_encoding",
    "unpack_rnn_sequence",
    "variable_length_sequence_padding",
]

_TRIANGLES = {"upper": jnp.greater, "lower": jnp.less, "upperdiag": jnp.greater_equal, "lowerdiag": jnp.less_equal}


@operator("PackRNNSequence", host=True)
def pack_rnn_sequence(values: Array, lengths: Int) -> Array:
    """Sequences that follow one another, as [time, batch, ...] padded with zeros."""
    require(values.ndim >= 2, "its values must have at least 2 dimensions")
    sizes = known_lengths(lengths, len(values))
    require_rows(values, len(sizes), sizes.max(initial=0))
    return pick([values], padded_rows(sizes, sizes.max(initial=0)).T)


@operator("UnpackRNNSequence", host=True)
def unpack_rnn_sequence(values: Array, lengths: Int) -> Array:
    """The sequences of [time, batch, ...] one after another, without their padding."""
    sizes = known_lengths(lengths)
    batch, longest = len(sizes), sizes.max(initial=0)
    fits = values.ndim >= 3 and len(values) >= longest and values.shape[1] == batch
    require(fits, "its values must hold {} steps of {} sequences, as [time, batch, ...]", longest, batch)
    steps = spans(np.zeros_like(sizes), sizes)
    return pick([values], steps * batch + host_run_ids(sizes), axes=2)


def _steps(x: Array, lengths: Array) -> tuple[Array, Array]:
    """Each place's step and its sequence's length, shaped to broadcast against `x`."""
    require(x.ndim == 3, "its data must have the shape [time, batch, size]")
    require(lengths.shape == x.shape[1:2], "it needs {} lengths, one for each sequence", x.shape[1])
    return jnp.arange(x.shape[0], dtype=lengths.dtype)[:, None, None], lengths[None, :, None]


@operator("ReversePackedSegs")
def reverse_packed_segs(x: Array, lengths: Int) -> Array:
    """Each sequence of [time, batch, size] reversed, with its padding left in place."""
    step, length = _steps(x, lengths)
    require_in_range(lengths, x.shape[0] + 1, "length")
    return jnp.take_along_axis(x, jnp.where(step < length, length - 1 - step, step), axis=0)


@operator("VariableLengthSequencePadding")
def variable_length_sequence_padding(x: Float, lengths: Ints) -> Array:
    """[time, batch, size] with zeros after the end of each sequence."""
    step, length = _steps(x, lengths)
    return jnp.where(step < length, x, 0)


@operator("SequenceMask")
def sequence_mask(
    x: Float,
    lengths: Int | None = None,
    *,
    mode: Literal["sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"],
    axis: int = 1,
    radius: int = 10,
    fill_val: float = -math.inf,
    grad: bool = False,
    batch: int | None = None,
    repeat_from_axis: int | None = None,
) -> Array:
    """x, a matrix at `axis`, with `fill_val` past each row's length, outside its window, or in a triangle."""
    repeats = repeat_from_axis is not None
    require(not repeats or (mode == "sequence" and batch is None), "repeat_from_axis needs mode='sequence', no batch")
    first = 0 if batch is None else axis_of(batch, x.ndim) + 1
    middle, last = axis_of(axis, x.ndim), x.ndim if repeat_from_axis is None else axis_of(repeat_from_axis, x.ndim)
    require(first <= middle < last, "its axis must come after batch and before repeat_from_axis")
    rows, columns = math.prod(x.shape[first:middle]), math.prod(x.shape[middle:last])
    column = jnp.arange(columns, dtype=np.int32)[None]
    if mode in _TRIANGLES:
        masked = _TRIANGLES[mode](column, jnp.arange(rows, dtype=np.int32)[:, None])
    else:
        given = jnp.zeros(0, np.int32) if lengths is None else lengths.ravel()
        require(given.shape[0] >= rows, "in mode {!r} its second input needs a number for each of {} rows", mode, rows)
        limit, column = given[:rows, None], column.astype(given.dtype)
        masked = column >= limit if mode == "sequence" else abs(column - limit) > radius
    masked = masked.reshape((1,) * first + x.shape[first:last] + (1,) * (x.ndim - last))
    return jnp.where(masked, 0 if grad else fill_val, x)


@operator("SinusoidPositionEncoding", differentiable=False)
def sinusoid_position_encoding(
    positions: Int, *, embedding_size: int = 100, alpha: float = 10000.0, amplitude: float = 1.0
) -> Array:
    """amplitude * sin(position / alpha^(i / embedding_size)) for even i, and cos for odd i."""
    require(positions.ndim == 2, "its positions must have the shape [time, batch]")
    require_room(*positions.shape, embedding_size)
    i = np.arange(embedding_size)[None, None]
    # Caffe2 reads only the first sequence's positions, and repeats them over the batch.
    angles = positions[:, :1, None].astype(np.float32) * (alpha ** (-i / embedding_size)).astype(np.float32)
    waves = amplitude * jnp.where(i % 2 == 0, jnp.sin(angles), jnp.cos(angles))
    return jnp.broadcast_to(waves, (*positions.shape, embedding_size))
