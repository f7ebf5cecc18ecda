"""What a schema tells a caller's trace, in which JAX's 32-bit mode may have narrowed the features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from c2jax.features.layout import Column, SchemaError
from c2jax.ir.analysis import free_variables, needed
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ops.tensors import dtype_of
from c2jax.values import Value, is_traced, is_wide

_READS_EVERY_BIT = {"IndexHash": 1, "Mod": 1, "IsMemberOf": 1, "SparseToDenseMask": 1, "Find": 2}
"""Operators that hash or match integers, each with how many of its first inputs hold those."""
_READS_MAGNITUDE = {"Cast", "Bucketize", "Add", "Sub", "Mul", "Div", "LT", "LE", "GT", "GE"}


def with_id_types(graph: Graph, columns: Iterable[Column]) -> Graph:
    """IndexHash is told which type its ids had, since int32 and int64 hash differently."""
    dtypes, nodes = {column.blob: column.dtype for column in columns}, []
    for node in graph.nodes:
        dtype = dtypes.get(node.inputs[0].name) if node.inputs else None
        if node.op.name == "IndexHash" and dtype in ("int32", "int64") and node.arguments["as_int64"] is None:
            node = replace(node, arguments={**node.arguments, "as_int64": dtype == "int64"})
        if node.op.name == "Bucketize" or (dtype and node.op.name in ("Copy", "Alias", "IndexHash", "Mod")):
            dtypes.setdefault(node.outputs[0].name, "int32" if node.op.name == "Bucketize" else str(dtype))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def read_whole(nodes: Sequence[Node], columns: Sequence[Column]) -> dict[str, str]:
    """The 64-bit blobs of which every bit counts, each with an operator for which it does.

    Labels, and ids that are only looked up, may be narrowed: no table has 2**31 rows.
    """
    dtypes = {Var(column.blob): column.dtype for column in columns}
    labels = {column.blob for column in columns if column.path == "label"}
    found: dict[str, str] = {}
    for node in nodes:
        kind = node.op.name
        ids = node.inputs[: _READS_EVERY_BIT.get(kind, 0)]
        sources = [*ids, *free_variables(needed(nodes, ids))] if ids else []
        found |= {var.name: kind for var in sources if dtypes.get(var) == "int64"}
        if kind in _READS_MAGNITUDE:
            found |= {v.name: kind for v in node.inputs if dtypes.get(v) == "int64" and v.name not in labels}
        if kind != "Cast" or dtype_of(node.arguments["to"]).kind != "f":
            found |= {var.name: node.site.type for var in node.inputs if dtypes.get(var) == "float64"}
    return found


def require_whole(whole: Mapping[str, str], blobs: Mapping[str, Value]) -> None:
    for name, reader in whole.items():
        if is_traced(value := blobs.get(name)) and not is_wide(value):
            raise SchemaError(
                f"{reader} needs all 64 bits of {name!r}, which JAX's 32-bit mode has narrowed. "
                "Pass model.prepare(batch) into jit in place of the batch, or turn on jax_enable_x64."
            )
