"""Indexes, which number the keys that they meet, and maps from integers to integers. Both are immutable."""

from dataclasses import dataclass, replace

import numpy as np
from jax import Array

from c2jax.ops.checks import known, require, require_made
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, Int, dtype_of, widest
from c2jax.proto import TensorProto
from c2jax.values import HostObject, describe

__all__ = [
    "create_map",
    "index_freeze",
    "index_get",
    "index_load",
    "index_size",
    "index_store",
    "int_index_create",
    "key_value_to_map",
    "long_index_create",
    "map_to_key_value",
    "string_index_create",
]

_UNLIMITED = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Index(HostObject):
    """Key i has the number i + 1, and 0 stands for any other."""

    keys: np.ndarray
    order: np.ndarray  # sorts the keys. Unlike a dict, two arrays are quick to copy when the index grows
    max_elements: int = _UNLIMITED
    frozen: bool = False

    @classmethod
    def of(cls, keys: np.ndarray, max_elements: int, frozen: bool = False) -> "Index":
        return cls(np.array(keys), np.argsort(keys), max_elements, frozen)

    def numbers(self, queries: np.ndarray) -> np.ndarray:
        """The number of each query, or 0 where it is no key."""
        if len(self.keys) == 0:
            return np.zeros(queries.shape, np.int64)
        nearest = self.order.take(np.searchsorted(self.keys, queries, sorter=self.order), mode="clip")
        return np.where(self.keys[nearest] == queries, nearest + 1, 0)

    def including(self, unknown: np.ndarray) -> "Index":
        """The index with these keys added, numbered in the order in which they first occur."""
        distinct, firsts = np.unique(unknown, return_index=True)
        numbers = len(self.keys) + firsts.argsort().argsort()
        order = np.insert(self.order, np.searchsorted(self.keys, distinct, sorter=self.order), numbers)
        return replace(self, keys=np.concatenate([self.keys, unknown[np.sort(firsts)]]), order=order)


@dataclass(frozen=True, eq=False)
class Map(HostObject):
    keys: np.ndarray
    values: np.ndarray

    def __post_init__(self) -> None:
        require({self.keys.dtype.name, self.values.dtype.name} <= {"int32", "int64"}, "a map holds int32 or int64")


@operator("IntIndexCreate", host=True, differentiable=False)
def int_index_create(*, max_elements: int = _UNLIMITED) -> Index:
    """An empty index of int32 keys. `max_elements` counts the 0 of unknown keys too."""
    return Index.of(np.zeros(0, np.int32), max_elements)


@operator("LongIndexCreate", host=True, differentiable=False)
def long_index_create(*, max_elements: int = _UNLIMITED) -> Index:
    """An empty index of int64 keys."""
    return Index.of(np.zeros(0, np.int64), max_elements)


@operator("StringIndexCreate", host=True, differentiable=False)
def string_index_create(*, max_elements: int = _UNLIMITED) -> Index:
    """An empty index of strings."""
    return Index.of(np.zeros(0, object), max_elements)


def _keys_of(index: Index) -> np.ndarray:
    require_made(index, Index, "IntIndexCreate, LongIndexCreate or StringIndexCreate")
    return index.keys


@operator("IndexStore", host=True, differentiable=False)
def index_store(index: Index) -> Concrete:
    """The keys, from number 1 on."""
    return _keys_of(index).copy()


def _keys_for(index: Index, keys: Array) -> np.ndarray:
    require(keys.dtype == _keys_of(index).dtype, "its index holds {}, unlike the keys; cast them", describe(index.keys))
    return known(keys, "keys").ravel()


@operator("IndexSize", host=True, differentiable=False)
def index_size(index: Index) -> Concrete:
    """How many numbers are in use, 0 among them."""
    return np.array(len(_keys_of(index)) + 1, widest(np.int64))


@operator("IndexFreeze", host=True, differentiable=False)
def index_freeze(index: Index) -> Index:
    """The index, closed to new keys."""
    return replace(index, keys=_keys_of(index), frozen=True)


@operator("IndexGet", host=True, updates=("index",), differentiable=False)
def index_get(index: Index, keys: Array) -> tuple[Index, Concrete]:
    """The number of each key. A new key gets the next number, or 0 if the index is frozen."""
    queries = _keys_for(index, keys)
    numbers = index.numbers(queries)
    if not index.frozen and not numbers.all():
        index = index.including(queries[numbers == 0])
        require(len(index.keys) < index.max_elements, "its index is full; raise max_elements, or freeze it")
        numbers = index.numbers(queries)
    return index, numbers.astype(widest(np.int64)).reshape(keys.shape)


@operator("IndexLoad", host=True, differentiable=False)
def index_load(index: Index, keys: Array, *, skip_first_entry: bool = False) -> Index:
    """The index with these keys in place of its own."""
    require(keys.size > 0 or not skip_first_entry, "it has no first entry to skip")
    listed = _keys_for(index, keys)[int(skip_first_entry) :]
    require(len(listed) <= index.max_elements, "its {} keys exceed max_elements", len(listed))
    require(len(np.unique(listed)) == len(listed), "its keys must be distinct")
    return Index.of(listed, index.max_elements, index.frozen)


@operator("KeyValueToMap", host=True, differentiable=False)
def key_value_to_map(keys: Int, values: Int) -> Map:
    """A map from each key to the value beside it. Of a repeated key, the first counts."""
    require(keys.size == values.size, "it needs one value for each key")
    distinct, firsts = np.unique(known(keys, "keys"), return_index=True)
    return Map(distinct, known(values, "values").ravel()[firsts])


@operator("CreateMap", host=True, differentiable=False)
def create_map(*, key_dtype: int = TensorProto.INT32, value_dtype: int = TensorProto.INT32) -> Map:
    """An empty map."""
    return Map(np.zeros(0, dtype_of(key_dtype)), np.zeros(0, dtype_of(value_dtype)))


@operator("MapToKeyValue", host=True, differentiable=False)
def map_to_key_value(mapping: Map) -> tuple[Concrete, Concrete]:
    """The keys and the values."""
    require_made(mapping, Map, "CreateMap or KeyValueToMap")
    return mapping.keys.copy(), mapping.values.copy()
