"""Calling layers: their operators become a function of a record of arrays and of their variables."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax import nnx

from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.schema import FIELD_SEPARATOR, Field, Scalar, SchemaError
from c2jax.errors import near
from c2jax.ir.analysis import free_variables, needed
from c2jax.ir.graph import STREAM, Node, Var
from c2jax.ir.link import link
from c2jax.layers.parameters import LayerParameter, as_variable_value
from c2jax.layers.records import lists_in, subject
from c2jax.layers.rewriting import for_flax
from c2jax.ops.tensors import dtype_of
from c2jax.runtime.function import as_function
from c2jax.values import Value, admit, describe, is_traced, is_wide, release
from c2jax.workspace import read

_READS_EVERY_BIT = {"IndexHash": 1, "Mod": 1, "IsMemberOf": 1, "SparseToDenseMask": 1, "Find": 2}
"""Operators that hash or match integers, each with how many of its first inputs hold those."""
_READS_MAGNITUDE = {"Cast", "Bucketize", "Add", "Sub", "Mul", "Div", "LT", "LE", "GT", "GE"}


@dataclass(frozen=True)
class Call:
    """A net as a function, with what it reads and what it changes."""

    function: Callable[..., dict[str, Any]] | None  # None if all that is wanted is given
    reads: frozenset[str]
    params: Sequence[LayerParameter]  # those that it reads
    wanted: Sequence[str]
    updated: Sequence[str]
    random: str | None  # the first operator that draws random numbers
    whole: Mapping[str, str]  # the 64-bit blobs of which every bit counts, each with an operator for which it does

    @classmethod
    def of(cls, net: Net, records: Sequence[Field], params: Sequence[LayerParameter], wanted: Iterable[Any]) -> "Call":
        proto = for_flax(net.Proto(), records, params)
        graph, known = link(proto), {str(param.parameter): param for param in params if param.initializer}
        written = {name: var for name, var in graph.final.items() if var.version}
        updated = [name for name in written if name in known]
        wanted = list(map(str, wanted))
        names = dict.fromkeys([*wanted, *updated])
        made = [name for name in names if name in written]
        nodes = needed(graph.nodes, map(graph.var, made))
        free = free_variables(nodes)
        reads = frozenset({var.name for var in free} | (names.keys() - made))
        random = next((node.site.describe() for var, node in free.items() if var.version == STREAM), None)
        function = as_function(proto, made) if made else None
        read_params = [known[name] for name in known if name in reads]
        return cls(function, reads, read_params, wanted, updated, random, _read_whole(nodes, records))

    def __call__(
        self, inputs: Mapping[str, Value], variables: Mapping[str, nnx.Variable], rngs: Any
    ) -> dict[str, Value]:
        """The wanted blobs. The variables that the net changes are updated."""
        if self.random and rngs is None:
            raise ModelError(f"{self.random} draws random numbers. Pass rngs=nnx.Rngs(0), or a PRNG key.")
        key = (rngs.dropout() if isinstance(rngs, nnx.Rngs) else rngs) if self.random else None
        blobs = values_of(self.params, variables) | dict(inputs)
        for name, reader in self.whole.items():
            if is_traced(value := blobs.get(name)) and not is_wide(value):
                raise SchemaError(
                    f"{reader} needs all 64 bits of {name!r}, which JAX's 32-bit mode has narrowed. "
                    "Pass model.prepare(batch) into jit in place of the batch, or turn on jax_enable_x64."
                )
        blobs |= self.function(blobs, key=key) if self.function else {}
        for name in self.updated:
            variables[name].set_value(as_variable_value(name, blobs[name]))
        return {name: release(read(blobs, name)) for name in self.wanted}


def _read_whole(nodes: Sequence[Node], records: Sequence[Field]) -> dict[str, str]:
    """Labels, and ids that are only looked up, may be narrowed: no table has 2**31 rows."""
    dtypes = {Var(str(column())): column.dtype.base.name for record in records for column in record.all_scalars()}
    labels = {str(column()) for record in records for path, column in record._columns() if path == "label"}
    found: dict[str, str] = {}
    for node in nodes:
        ids = node.inputs[: _READS_EVERY_BIT.get(node.site.type, 0)]
        sources = [*ids, *free_variables(needed(nodes, ids))] if ids else []
        found |= {var.name: node.site.type for var in sources if dtypes.get(var) == "int64"}
        if node.site.type in _READS_MAGNITUDE:
            found |= {v.name: node.site.type for v in node.inputs if dtypes.get(v) == "int64" and v.name not in labels}
        if node.site.type != "Cast" or dtype_of(node.arguments["to"]).kind != "f":
            found |= {var.name: node.site.type for var in node.inputs if dtypes.get(var) == "float64"}
    return found


class Calls(dict[Any, Call]):
    """The calls that a module has traced. They hold compiled functions, so a pickle leaves them out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Calls, ()


def values_of(params: Iterable[LayerParameter], variables: Mapping[str, nnx.Variable]) -> dict[str, Value]:
    """The parameters' values, with the 64-bit integers that their variables may have lost."""
    values = {}
    for param in params:
        name = str(param.parameter)
        value = variables[name].get_value() if name in variables else param.constant
        with jax.enable_x64(True):
            values[name] = value.astype(np.int64) if param.is_int64 else value
    return values


def filled(record: Field, blobs: Mapping[str, Value]) -> Any:
    """The record with values for its blobs. A lone scalar comes as its array."""
    result = jax.tree.map(lambda blob: blobs[str(blob)], record)
    return result() if isinstance(result, Scalar) else result


def read_record(
    owner: str, schema: Field, given: Any, only: Collection[str] | None = None, shapes: bool = True
) -> dict[str, Value]:
    """The array for each of the schema's blobs, or for each of `only`, checked and cast to its type."""
    columns, found = dict(columns_of(given)), {}
    if len(schema.field_names()) == 1 and list(columns) == [""]:
        columns = dict.fromkeys(schema.field_names(), columns[""])
    for path, scalar in schema._columns():
        if only is None or scalar() in only:
            where = f"{owner}: field {path!r}" if path else f"{owner}: its input"
            if columns.get(path) is None:
                raise SchemaError(f"{where} is missing{near(path, columns.keys() - schema.field_names())}.")
            found[str(scalar())] = _checked(where, scalar, columns[path], shapes)
    for lengths, items in lists_in(schema):
        counts, rows = found.get(str(lengths())), found.get(str(items()))
        if counts is None or rows is None:
            continue
        if not rows.ndim:
            raise SchemaError(f"{owner}: {subject(items)} is a single value, but must have a row for each item.")
        if not is_traced(counts) and (total := np.asarray(counts).sum()) != len(rows):
            raise SchemaError(f"{owner}: {subject(items)} has {len(rows)} rows, but its lengths add up to {total}.")
    return found


def as_jax(schema: Field, given: Any) -> Any:
    """A record or nested dictionaries with JAX arrays of the schema's types, of which `jit` narrows none."""
    scalars = dict(schema._columns())

    def convert(value: Any, path: str) -> Any:
        if isinstance(value, Field | Mapping) and not isinstance(value, Scalar):
            children = value._children() if isinstance(value, Field) else value
            return {name: convert(x, path + FIELD_SEPARATOR + name if path else name) for name, x in children.items()}
        value = value._blob if isinstance(value, Scalar) else value
        if path not in scalars or value is None:
            return value
        return admit(path, _checked(f"Field {path!r}", scalars[path], value, shapes=True))

    return convert(given, "")


def columns_of(given: Any, path: str = "") -> Iterable[tuple[str, Any]]:
    """The arrays of a record or of nested dictionaries, each with its path."""
    if isinstance(given, Scalar):
        yield path, given._blob
    elif isinstance(given, Field | Mapping):
        for name, child in (given._children() if isinstance(given, Field) else given).items():
            yield from columns_of(child, path + FIELD_SEPARATOR + name if path else name)
    else:
        yield path, given


def _checked(where: str, scalar: Scalar, value: Any, shapes: bool) -> Value:
    try:
        array, dtype = value if isinstance(value, jax.Array) else np.asarray(value), scalar.dtype
    except ValueError:
        raise SchemaError(f"{where} has rows of unequal lengths. Only a List's rows may vary.") from None
    if dtype.base.kind not in "biuf":
        return array
    # Schemas give labels and weights the row shape (1,), and those are fed as vectors. An empty shape says nothing.
    fits = not (shapes and dtype.shape) or array.shape[1:] == dtype.shape or (dtype.shape, array.ndim) == ((1,), 1)
    if not fits or (array.size and not np.can_cast(array.dtype, dtype.base, "same_kind")):
        wanted = f"{dtype.base}[{','.join(['batch', *map(str, dtype.shape)])}]"
        raise SchemaError(f"{where} must be {wanted}, but is {describe(array)}.")
    return _cast(array, dtype.base)


def _cast(array: Value, dtype: np.dtype) -> Value:
    """A traced array that JAX's 32-bit mode has narrowed stays so, which shows that it may have lost bits."""
    if not is_traced(array):
        return array.astype(dtype) if dtype == jax.dtypes.canonicalize_dtype(dtype) else np.asarray(array, dtype)
    held = dtype if is_wide(array) else jax.dtypes.canonicalize_dtype(dtype)
    with jax.enable_x64(True):
        return array.astype(held)
