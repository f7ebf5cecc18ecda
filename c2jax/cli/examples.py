"""Random inputs, for commands that need any example at all."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jax import Array, ShapeDtypeStruct

from c2jax import limits
from c2jax.cli.summary import summarize
from c2jax.cli.terminal import say
from c2jax.errors import MissingBlobError, listing
from c2jax.features.layout import Layout
from c2jax.ir.input_shapes import assume_shapes
from c2jax.model import Model
from c2jax.proto import NetDef
from c2jax.values import Value, describe, is_float


def with_examples(
    model: Model, paths: Sequence[Path], fed: Mapping[str, Value], needed: Sequence[str], seed: int = 0
) -> dict[str, Value]:
    """`fed`, with an array for each input that has only a shape, or that is `needed` and has nothing."""
    missing = [name for name in needed if name not in fed]
    assumed = input_types(model.net, missing, {**model.params, **fed}, summarize(paths).examples) if missing else {}
    if missing := [name for name in missing if name not in assumed]:
        raise MissingBlobError(
            f"The model needs {listing(missing)}, and its files give no hint of a shape. "
            f"Add --input {missing[0]}=FILE or --shape {missing[0]}=DIMS[:DTYPE]."
        )
    rng, examples = np.random.default_rng(seed), {**fed, **assumed}
    items = {lengths: blob for blob, lengths in _layout(model.net).ragged.items() if blob in examples}
    for name, value in examples.items():
        if isinstance(value, ShapeDtypeStruct):
            with limits.enforced(name in assumed):
                limits.BYTES.require(value.size * value.dtype.itemsize, f"The model's input {name!r} would take")
            examples[name] = (
                _lengths(value, _rows(examples[items[name]]), rng) if name in items else _random(value, rng)
            )
            say(f"Input {name!r} is random, {describe(value)}{' (assumed)' if name in assumed else ''}.")
    return examples


def input_types(
    net: NetDef, names: Sequence[str], known: Mapping[str, Value], examples: Mapping[str, Value]
) -> dict[str, ShapeDtypeStruct]:
    """For those of `names` whose type a layer model states, or can be assumed. Lists have one item for each row."""
    layout, stated = _layout(net), {}
    rows = {column.lengths: _rows(known[column.blob]) for column in layout if column.blob in known}
    for column in layout:
        count = rows.setdefault(column.lengths, 1)
        if column.path in layout.lists:
            lengths = known.get(column.blob)
            rows.setdefault(column.path, int(np.sum(lengths)) if isinstance(lengths, np.ndarray | Array) else count)
        if column.blob in names and column.dtype:
            stated[column.blob] = ShapeDtypeStruct((count, *column.shape), column.dtype)
    return stated | assume_shapes(net, [name for name in names if name not in stated], {**known, **stated}, examples)


def _layout(net: NetDef) -> Layout:
    return Layout.stored_in(net) or Layout()


def _rows(x: Value) -> int:
    return x.shape[0] if x.shape else 1


def _lengths(like: ShapeDtypeStruct, total: int, rng: np.random.Generator) -> np.ndarray:
    drawn = rng.integers(like.size, size=total) if like.size else np.zeros(0, int)
    return np.bincount(drawn, minlength=like.size).reshape(like.shape).astype(like.dtype)


def _random(like: ShapeDtypeStruct, rng: np.random.Generator) -> np.ndarray:
    """Bytes are taken for pixels. Other integers are labels or ids, for which 0 and 1 are in range."""
    if is_float(like):
        return rng.standard_normal(like.shape).astype(like.dtype)
    return rng.integers(256 if like.dtype == np.uint8 else 2, size=like.shape).astype(like.dtype)
