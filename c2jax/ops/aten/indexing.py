"""ATen's operators that read or write by index or by mask."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.errors import NeedsValuesError
from c2jax.kernels import segments
from c2jax.kernels.gather import array_module, select
from c2jax.ops.aten.operator import aten
from c2jax.ops.checks import require, require_in_range
from c2jax.ops.sizes import require_room
from c2jax.ops.tensor import indexing
from c2jax.ops.tensors import Concrete, axis_of, widest
from c2jax.values import is_traced


def _advanced(x: Array, indices: Sequence[Array]) -> tuple[Array | Concrete, ...]:
    """One integer index for each leading axis. A mask, which old exporters wrote as uint8, covers several."""
    found: list[Array | Concrete] = []
    for each in indices:
        if each.dtype in (np.bool_, np.uint8):
            if is_traced(each):
                raise NeedsValuesError("its mask decides a shape, so it cannot be traced; use c2jax.run outside jit")
            require(x.shape[len(found) :][: each.ndim] == each.shape, "its mask does not fit the shape of its input")
            found += np.nonzero(np.asarray(each))
        else:
            require(len(found) < x.ndim, "it has more indices than its input has dimensions")
            require_in_range(each, x.shape[len(found)], low=-x.shape[len(found)])
            found.append(each)
    return tuple(found)


@aten()
def index(self: Array, *indices: Array) -> Array:
    where = _advanced(self, indices)
    picked = jnp.broadcast_shapes(*(each.shape for each in where))
    require_room(*picked, *self.shape[len(where) :], itemsize=self.dtype.itemsize)
    return array_module(self, where).asarray(self)[where]


@aten()
def index_put(self: Array, *indices_and_values: Array, accumulate: bool = False) -> Array:
    require(len(indices_and_values) >= 2, "it takes a tensor, at least one index, and the values")
    *indices, values = indices_and_values
    if len(indices) == 1 and indices[0].dtype in (np.bool_, np.uint8) and values.size == 1:  # x[mask] = 0 compiles
        require(self.shape[: indices[0].ndim] == indices[0].shape, "its mask does not fit the shape of its input")
        mask = jnp.expand_dims(indices[0], range(indices[0].ndim, self.ndim))
        return jnp.where(mask, values.reshape(()).astype(self.dtype) + (self if accumulate else False), self)
    where = _advanced(self, indices)
    require_room(*jnp.broadcast_shapes(*(each.shape for each in where)))
    place = self.at[where]
    return (place.add if accumulate else place.set)(values)


def _slices(x: Array, dim: int, index: Array) -> tuple[slice | Array, ...]:
    require(index.ndim <= 1, "its index must be a vector")
    require_in_range(index, x.shape[axis_of(dim, x.ndim)])
    return (*[slice(None)] * axis_of(dim, x.ndim), index.ravel())


@aten()
def index_select(self: Array, dim: int, index: Array) -> Array:
    return self[_slices(self, dim, index)]


@aten()
def index_add(self: Array, dim: int, index: Array, source: Array, alpha: float = 1) -> Array:
    return self.at[_slices(self, dim, index)].add(alpha * source)


@aten()
def index_copy(self: Array, dim: int, index: Array, source: Array) -> Array:
    return self.at[_slices(self, dim, index)].set(source)


@aten()
def index_fill(self: Array, dim: int, index: Array, value: Array) -> Array:
    index = jnp.where(index < 0, index + self.shape[dim], index)
    return index_copy(self, dim, index, jnp.asarray(value, self.dtype))


@aten()
def gather(self: Array, dim: int, index: Array) -> Array:
    return self[indexing.along_axis(self, index, dim)]


@aten()
def scatter(self: Array, dim: int, index: Array, src: Array | None = None, value: float = 0) -> Array:
    return indexing.scatter(self, index, jnp.full(index.shape, value, self.dtype) if src is None else src, axis=dim)


@aten()
def scatter_add(self: Array, dim: int, index: Array, src: Array) -> Array:
    return self.at[indexing.along_axis(self, index, dim)].add(src[tuple(map(slice, index.shape))])


@aten()
def masked_scatter(self: Array, mask: Array, source: Array) -> Array:
    mask = jnp.broadcast_to(mask, self.shape).astype(bool)
    require(mask.sum() <= source.size, "its mask asks for {} elements, but its source has {}", mask.sum(), source.size)
    return jnp.where(mask, segments.take(source.ravel(), mask.cumsum().reshape(self.shape) - 1), self)


@aten(host=True)
def masked_select(self: Array, mask: Array) -> Array:
    require_room(*jnp.broadcast_shapes(self.shape, mask.shape), itemsize=self.dtype.itemsize)
    self, mask = jnp.broadcast_arrays(self, mask)
    return select(self, np.asarray(mask, bool))


@aten(host=True)
def nonzero(self: Array) -> Concrete:
    require_room(np.count_nonzero(self), self.ndim, itemsize=8)
    return np.argwhere(np.asarray(self)).astype(widest(np.int64))


@aten("_unique", "_unique2", host=True)
def unique(
    self: Array, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Concrete, ...]:
    values, inverse, counts = np.unique(np.asarray(self), return_inverse=True, return_counts=True)
    inverse = inverse.reshape(self.shape) if return_inverse or return_counts else counts[:0]
    return values, *(x.astype(widest(np.int64)) for x in (inverse, counts if return_counts else counts[:0]))


@aten()
def one_hot(self: Array, num_classes: int) -> Array:
    require_in_range(self, num_classes, "class")
    return jax.nn.one_hot(self, num_classes, dtype=widest(np.int64))


@aten()
def embedding(weight: Array, indices: Array, padding_idx: int = -1) -> Array:
    require_in_range(indices, len(weight))
    rows = segments.take(weight, indices)
    return jnp.where((indices == padding_idx)[..., None], jax.lax.stop_gradient(rows), rows)


@aten("embedding_bag", "_embedding_bag")
def embedding_bag(
    weight: Array,
    indices: Array,
    offsets: Array,
    per_sample_weights: Array | None = None,
    mode: int = 0,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Array, Array, Array, Array]:
    """The sum (mode 0), mean (1) or maximum (2) of each bag. Also each id's bag, each bag's size, and the winners."""
    require(mode in (0, 1, 2), "its mode must be 0, 1 or 2, but is {}", mode)
    require(indices.ndim == offsets.ndim == 1, "its indices and offsets must be vectors")
    require(per_sample_weights is None or mode == 0, "it takes weights only in mode 0")
    lengths = jnp.diff(offsets) if include_last_offset else jnp.diff(offsets, append=len(indices))
    rising = (offsets[:1] == 0).all() & (lengths >= 0).all() & (offsets <= len(indices)).all()
    require(rising, "its offsets must rise from 0 to at most its {} indices", len(indices))
    rows, size = embedding(weight, indices), len(lengths)
    bag_ids = segments.ids_from_lengths(lengths, len(indices))
    bags = jnp.where(indices == padding_idx, size, bag_ids)
    if per_sample_weights is not None:
        require(per_sample_weights.shape == indices.shape, "it needs one weight for each index")
        rows *= per_sample_weights[:, None]
    pooled = (segments.total, segments.mean, segments.maximum)[mode](rows, bags, size)
    winners = counts = segments.total(jnp.ones(len(indices), offsets.dtype), bags, size)
    if mode == 2:
        places = jnp.where(rows == segments.take(pooled, bags), jnp.arange(len(indices))[:, None], len(indices))
        winners = jnp.where(counts[:, None] > 0, segments.take(indices, jax.ops.segment_min(places, bags, size)), 0)
    return pooled, bag_ids.astype(offsets.dtype), counts, winners
