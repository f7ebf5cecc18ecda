"""Random inputs, for commands that need any example at all."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.cli.summary import summarize
from c2jax.cli.terminal import say
from c2jax.errors import MissingBlobError, listing
from c2jax.ir.input_shapes import assume_shapes
from c2jax.model import Model
from c2jax.values import Value, describe, is_float


def with_examples(
    model: Model, paths: Sequence[Path], fed: Mapping[str, Value], needed: Sequence[str], seed: int = 0
) -> dict[str, Value]:
    """`fed`, with an array for each input that has only a shape, or that is `needed` and has nothing."""
    missing = [name for name in needed if name not in fed]
    assumed = assume_shapes(model.net, missing, {**model.params, **fed}, summarize(paths).examples) if missing else {}
    if missing := [name for name in missing if name not in assumed]:
        raise MissingBlobError(
            f"The model needs {listing(missing)}, and its files give no hint of a shape. "
            f"Add --input {missing[0]}=FILE or --shape {missing[0]}=DIMS[:DTYPE]."
        )
    rng, examples = np.random.default_rng(seed), {**fed, **assumed}
    for name, value in examples.items():
        if isinstance(value, ShapeDtypeStruct):
            examples[name] = _random(value, rng)
            say(f"Input {name!r} is random, {describe(value)}{' (assumed)' if name in assumed else ''}.")
    return examples


def _random(like: ShapeDtypeStruct, rng: np.random.Generator) -> np.ndarray:
    """Bytes are taken for pixels. Other integers are labels or ids, for which 0 and 1 are in range."""
    if is_float(like):
        return rng.standard_normal(like.shape).astype(like.dtype)
    return rng.integers(256 if like.dtype == np.uint8 else 2, size=like.shape).astype(like.dtype)
