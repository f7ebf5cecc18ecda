"""Buffers that collect rows across batches: the latest ones, or a reservoir sample."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from c2jax.errors import OperatorError
from c2jax.kernels import prng
from c2jax.kernels.gather import pick
from c2jax.ops.checks import known, num_rows, require, require_alike, require_made, require_positive, require_vector
from c2jax.ops.control.counters import Mutex
from c2jax.ops.data.dictionaries import Map
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, Int
from c2jax.values import HostObject, Value

__all__ = [
    "collect_tensor",
    "concat_tensor_vector",
    "create_tensor_vector",
    "last_n_window_collector",
    "reservoir_sampling",
    "tensor_vector_size",
]


@dataclass(frozen=True, eq=False)
class TensorVector(HostObject):
    tensors: tuple[np.ndarray, ...] = ()
    visited: int = 0


def _parts(buffer: Array | None, data: Array, capacity: int) -> list[Value]:
    """The old rows and the new. An empty buffer takes on the data's dtype and shape."""
    require_positive(num_to_collect=capacity)
    parts = [buffer if buffer is not None and buffer.size else data[: min(num_rows(data), 0)], data]
    require_alike(parts)
    require(len(parts[0]) <= capacity, "its buffer has more than num_to_collect rows")
    return parts


def _count(x: Array, name: str) -> int:
    require(x.size == 1 and known(x, name) >= 0, "its input {!r} must be one count", name)
    return x.item()


@operator("LastNWindowCollector", host=True, optional=("buffer",), differentiable=False)
def last_n_window_collector(
    buffer: Array | None,
    cursor: Int,
    data: Array,
    mutex: Mutex | None = None,
    visited: Int | None = None,
    *,
    num_to_collect: int,
) -> tuple[Value, ...]:
    """A ring of the latest `num_to_collect` rows, the place to write next, and the number of rows seen."""
    old, new = _parts(buffer, data, num_to_collect)
    at = _count(cursor, "cursor") if len(old) else 0
    require(at <= len(old) and at < num_to_collect, "its cursor, {}, lies past the end of its buffer", at)
    fresh = np.arange(len(new))[-num_to_collect:]
    at = 0 if len(new) > num_to_collect else at
    rows = np.arange(min(len(old) + len(new), num_to_collect))
    rows[(at + np.arange(len(fresh))) % num_to_collect] = len(old) + fresh
    ring = pick([old, new], rows), np.full(cursor.shape, (at + len(fresh)) % num_to_collect, cursor.dtype)
    return ring if visited is None else (*ring, np.asarray(visited + len(new)))


def _slot(rng: np.random.Generator, visited: int, capacity: int) -> int:
    """The next item's place, such that all items are equally likely to be kept. From `capacity` on it is dropped."""
    return visited if visited < capacity else int(rng.integers(visited + 1))


@operator("ReservoirSampling", host=True, random=True, optional=("reservoir",), differentiable=False)
def reservoir_sampling(
    reservoir: Array | None,
    visited: Int,
    data: Array,
    mutex: Mutex,
    object_ids: Int | None = None,
    places: Map | None = None,
    objects: Int | None = None,
    *,
    key: Array,
    num_to_collect: int,
) -> tuple[Value, ...]:
    """An even sample of `num_to_collect` of all rows so far, and the number of rows seen.

    With `object_ids`, a row whose object is in the reservoir is passed over. That takes two more inputs and
    outputs: a map from objects to their places, and the object at each place.
    """
    old, new = _parts(reservoir, data, num_to_collect)
    seen, rng = _count(visited, "visited"), prng.numpy_generator(key)
    require(len(old) == min(seen, num_to_collect), "it has seen {} rows, but its reservoir has {}", seen, len(old))
    if object_ids is None:
        held, arriving = list(range(len(old))), list(range(len(old), len(old) + len(new)))
    else:
        if places is None or objects is None:
            raise OperatorError("with object ids it also needs a map, and the object at each place")
        require_vector(object_ids, "object_ids", len(new))
        require_vector(objects, "objects", len(old))
        held, arriving = objects.tolist(), object_ids.tolist()
    kept, present = dict(enumerate(enumerate(held))), set(held)  # for each place, a row and its object
    for row, name in enumerate(arriving, len(old)):
        if name not in present:
            slot, seen = _slot(rng, seen, num_to_collect), seen + 1
            if slot < num_to_collect:
                present.discard(kept[slot][1] if slot in kept else None)
                present.add(name)
                kept[slot] = row, name
    rows, names = np.array(list(kept.values()), np.int64).reshape(-1, 2).T
    sample = pick([old, new], rows), np.full(visited.shape, seen, visited.dtype)
    return sample if object_ids is None else (*sample, Map(names.copy(), np.arange(len(names), dtype=np.int32)), names)


@operator("CreateTensorVector", host=True, differentiable=False)
def create_tensor_vector() -> TensorVector:
    """An empty list of tensors."""
    return TensorVector()


def _tensors(vector: TensorVector) -> tuple[np.ndarray, ...]:
    require_made(vector, TensorVector)
    return vector.tensors


@operator("CollectTensor", host=True, random=True, differentiable=False)
def collect_tensor(*vectors_then_tensors: Value, key: Array, num_to_collect: int) -> tuple[TensorVector, ...]:
    """Lists that hold an even sample of `num_to_collect` of their tensors so far, all from the same batches."""
    half, odd = divmod(len(vectors_then_tensors), 2)
    require(half and not odd, "its inputs must be some tensor vectors, then as many tensors")
    require_positive(num_to_collect=num_to_collect)
    lists = [list(_tensors(vector)) for vector in vectors_then_tensors[:half]]
    visited = vectors_then_tensors[0].visited
    if (slot := _slot(prng.numpy_generator(key), visited, num_to_collect)) < num_to_collect:
        for tensors, tensor in zip(lists, vectors_then_tensors[half:], strict=True):
            tensors[slot : slot + 1] = [np.array(tensor)]
    return tuple(TensorVector(tuple(tensors), visited + 1) for tensors in lists)


@operator("TensorVectorSize", host=True, differentiable=False)
def tensor_vector_size(vector: TensorVector) -> Concrete:
    """How many tensors the list holds."""
    return np.array(len(_tensors(vector)), np.int32)


@operator("ConcatTensorVector", host=True, differentiable=False)
def concat_tensor_vector(vector: TensorVector) -> Concrete:
    """The rows of all the list's tensors."""
    require(_tensors(vector), "its tensor vector is empty; collect a tensor first")
    require_alike(vector.tensors)
    return np.concatenate(vector.tensors)
