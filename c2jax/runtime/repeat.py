"""The short way to call a model again on NumPy arrays of the same shapes.

A model's run leaves the processor's caches cold, and then the general path takes 0.5 ms: a tenth of MobileNet.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from c2jax.runtime.node import Var
from c2jax.runtime.tuning import RUNS, Predictor, Runner
from c2jax.values import Value, outermost


def signature(fed: Mapping[str, Value], outputs: tuple[str, ...]) -> Hashable:
    """Equal for calls that one `Repeat` serves, and None for those that none does."""
    kinds = [(name, x.shape) for name, x in fed.items() if type(x) is np.ndarray and x.dtype == np.float32]
    suits = len(kinds) == len(fed) and RUNS.get() is None
    return (outputs, jax.config.jax_default_device, *kinds) if suits else None


@dataclass(frozen=True)
class Repeat:
    signature: Hashable
    function: Callable[..., Any]
    arguments: Sequence[Value]  # the weights, with gaps for the inputs
    gaps: Mapping[int, str]
    results: Sequence[int]  # where each output stands among the function's

    @classmethod
    def of(cls, runner: Runner, fed: Mapping[str, Value], signature: Hashable) -> "Repeat | None":
        """After a call that went well, if that was one computation which needed no more than its arguments."""
        given = {Var(name): x for name, x in fed.items()}
        if not signature or not isinstance(runner, Predictor) or not (segment := runner.program.sole_segment(given)):
            return None
        made = [var.name for var in segment.outputs]
        if segment.keyed or segment.axes or set(runner.outputs) - set(made):
            return None
        return cls(
            signature,
            segment.compiled(given),
            [runner.program.constants.get(var) for var in segment.traced],
            {i: var.name for i, var in enumerate(segment.traced) if var in given},
            [made.index(name) for name in runner.outputs],
        )

    def __call__(self, fed: Mapping[str, Value]) -> list[Value] | None:
        """The outputs, or None if a check failed, which the general path then explains."""
        arguments = list(self.arguments)
        for i, name in self.gaps.items():
            arguments[i] = fed[name]
        with outermost():
            values, error = self.function([], arguments, {})
        return None if error.get() else [values[i] for i in self.results]
