"""The outcome of a compiled program's checks, in one array. Each result of a call costs microseconds."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from c2jax.ops.assertions import message_of


@jax.tree_util.register_dataclass
@dataclass
class Verdict:
    data: Any  # whether a check has failed, and then the bytes of the error's leaves
    structure: Any = field(metadata={"static": True})
    types: tuple[tuple[tuple[int, ...], np.dtype], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, error: checkify.Error) -> Self | None:
        """None if the program has no checks."""
        leaves, structure = jax.tree.flatten(error)
        if not (arrays := [jnp.asarray(leaf) for leaf in leaves]):
            return None
        failed = jnp.stack([jnp.asarray(each) for each in error._pred.values()]).any()
        data = jnp.concatenate([x.ravel().view(np.uint8) for x in (failed, *arrays)])
        return cls(data, structure, tuple((x.shape, x.dtype) for x in arrays))

    def message(self) -> str | None:
        """That of the first check that failed."""
        if not (data := np.asarray(self.data))[0]:
            return None
        ends = np.cumsum([math.prod(shape) * dtype.itemsize for shape, dtype in self.types])
        parts = zip(np.split(data[1:], ends[:-1]), self.types, strict=True)
        error = self.structure.unflatten([part.copy().view(dtype).reshape(shape) for part, (shape, dtype) in parts])
        return message_of(error)
