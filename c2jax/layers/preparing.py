"""Batches for `jit`: JAX arrays, which keep their 64 bits, with lists of a few sizes, which compile once each."""

from collections.abc import Collection
from typing import Any

import numpy as np

from c2jax.features.layout import SEPARATOR, Layout
from c2jax.features.unnesting import Padded
from c2jax.runtime.buckets import Buckets, pad
from c2jax.values import Value, admit


def prepared(layout: Layout, blobs: dict[str, Value], exact: Collection[str], buckets: dict[Any, Buckets]) -> Any:
    """The blobs as nested dictionaries. Lists are padded, unless their items are in `exact`."""
    columns = {column.path: blobs[column.blob] for column in layout if column.blob in blobs}
    lists = {
        lengths: paths
        for lengths, items in layout.lists.items()
        if lengths in columns and not any(each.blob in exact for each in items)
        if (paths := [each.path for each in items if each.path in columns])
    }
    if lists:
        sizes = tuple(len(columns[paths[0]]) for paths in lists.values())
        capacities = buckets.setdefault(tuple(lists), Buckets()).capacities_for(sizes)
        for paths, size, capacity in zip(lists.values(), sizes, capacities, strict=True):
            for path in paths:
                columns[path] = pad(columns[path], capacity)
                if path in layout.lists:  # the padding of a list of lists is empty lists
                    np.asarray(columns[path])[size:] = 0
    return _nested({path: admit(path, x) for path, x in columns.items()}, lists.keys())


def _nested(columns: dict[str, Value], padded: Collection[str], prefix: str = "") -> Any:
    if "" in columns:
        return columns[""]
    fields: dict[str, dict[str, Value]] = {}
    for path, x in columns.items():
        name, _, rest = path.partition(SEPARATOR)
        fields.setdefault(name, {})[rest] = x
    kind = Padded if f"{prefix}lengths" in padded else dict
    return kind({name: _nested(inner, padded, prefix + name + SEPARATOR) for name, inner in fields.items()})
