"""Records of a dataset as strings, so that every operator that moves strings can move whole records."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from google.protobuf.message import DecodeError

from c2jax.errors import OperatorError
from c2jax.io.tensors import decode_tensors, encode_tensors
from c2jax.ops.checks import num_rows, require, require_alike
from c2jax.ops.data.datasets import create_tree_cursor
from c2jax.ops.registry import operator
from c2jax.ops.sizes import require_room, text_bytes
from c2jax.ops.tensors import Concrete
from c2jax.values import is_strings


@operator("PackRecords", host=True, differentiable=False)
def pack_records(*data: Concrete, fields: Sequence[str]) -> Concrete:
    """One string for each record, which holds its rows of every field."""
    cursor = create_tree_cursor(fields=fields)
    edges = cursor.edges(data).T
    return np.array([encode_tensors(cursor.rows(data, *bounds)) for bounds in pairwise(edges)], object)


@operator("UnPackRecords", host=True, differentiable=False)
def un_pack_records(packed: Concrete, *prototypes: Concrete, fields: Sequence[str]) -> tuple[Concrete, ...]:
    """The fields of packed records. If there may be no records, `prototypes` must show each field's dtype and shape."""
    require(len(prototypes) in (0, len(fields)), "it takes a prototype for each field, or none")
    if packed.size == 0:
        require(prototypes, "it has no records to tell the fields' shapes; add a prototype of each field")
        return tuple(x[: min(num_rows(x), 0)] for x in prototypes)
    require(is_strings(packed), "its first input must come from PackRecords")
    require_room(text_bytes(packed), itemsize=1)
    try:
        records = [decode_tensors(record) for record in packed.flat]
    except (DecodeError, ValueError):
        raise OperatorError("its first input must come from PackRecords") from None
    require(all(len(record) == len(fields) for record in records), "its records do not have {} fields", len(fields))
    for parts in zip(*records, strict=True):
        require_alike(parts)
    return tuple(np.concatenate(parts) for parts in zip(*records, strict=True))
