"""Calling layers: their operators become a function of a record of arrays and of their variables."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax import nnx

from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.schema import FIELD_SEPARATOR, Field, Scalar, SchemaError
from c2jax.errors import near
from c2jax.layers.parameters import LayerParameter, as_variable_value
from c2jax.layers.records import lists_in, subject
from c2jax.layers.rewriting import for_flax
from c2jax.runtime.function import as_function
from c2jax.runtime.graph import link
from c2jax.runtime.node import STREAM, free_variables, needed
from c2jax.values import Value, describe, is_traced, release
from c2jax.workspace import read


@dataclass(frozen=True)
class Call:
    """A net as a function, with what it reads and what it changes."""

    function: Callable[..., dict[str, Any]] | None  # None if all that is wanted is given
    reads: frozenset[str]
    params: Sequence[LayerParameter]  # those that it reads
    wanted: Sequence[str]
    updated: Sequence[str]
    random: str | None  # the first operator that draws random numbers

    @classmethod
    def of(cls, net: Net, records: Sequence[Field], params: Sequence[LayerParameter], wanted: Iterable[Any]) -> "Call":
        proto = for_flax(net.Proto(), records, params)
        graph, known = link(proto), {str(param.parameter): param for param in params if param.initializer}
        written = {name: var for name, var in graph.final.items() if var.version}
        updated = [name for name in written if name in known]
        wanted = list(map(str, wanted))
        names = dict.fromkeys([*wanted, *updated])
        made = [name for name in names if name in written]
        free = free_variables(needed(graph.nodes, map(graph.var, made)))
        reads = frozenset({var.name for var in free} | (names.keys() - made))
        random = next((node.site.describe() for var, node in free.items() if var.version == STREAM), None)
        function = as_function(proto, made) if made else None
        return cls(function, reads, [known[name] for name in known if name in reads], wanted, updated, random)

    def __call__(
        self, inputs: Mapping[str, Value], variables: Mapping[str, nnx.Variable], rngs: Any
    ) -> dict[str, Value]:
        """The wanted blobs. The variables that the net changes are updated."""
        if self.random and rngs is None:
            raise ModelError(f"{self.random} draws random numbers. Pass rngs=nnx.Rngs(0), or a PRNG key.")
        key = (rngs.dropout() if isinstance(rngs, nnx.Rngs) else rngs) if self.random else None
        blobs = values_of(self.params, variables) | dict(inputs)
        with nullcontext() if is_traced([blobs, key]) else jax.enable_x64(True):
            blobs |= self.function(blobs, key=key) if self.function else {}
        for name in self.updated:
            variables[name].set_value(as_variable_value(blobs[name]))
        return {name: release(read(blobs, name)) for name in self.wanted}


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
        values[name] = _cast(value, np.dtype(np.int64)) if param.is_int64 else value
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
    """In JAX's 32-bit mode, 64 bits are kept in NumPy unless the array is traced."""
    held = jax.dtypes.canonicalize_dtype(dtype)
    return array.astype(held) if held == dtype or is_traced(array) else np.asarray(array, dtype)
