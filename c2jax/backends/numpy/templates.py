"""The listings of one function for all shapes of its inputs, from as few traces as will do.

Tracing takes 50 to 100 us for each primitive, which is more than NumPy takes on a small array. So the sizes are left
open, and the trace becomes a template for other values. Where a function needs some of them, a second attempt leaves
open only those that have been seen to vary.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeAlias

import jax

from c2jax.backends.numpy.listing import Listing
from c2jax.backends.numpy.lowering import Type, closed, lower
from c2jax.backends.numpy.rules import UnsupportedError
from c2jax.backends.numpy.sizes import Scope, filled_in
from c2jax.ir.graph import Node
from c2jax.ir.table import wrapped

Function: TypeAlias = Callable[..., tuple[Sequence[Any], Any]]
"""From arrays to a list of arrays, and a note on those that holds for all shapes, such as their tree."""
Sizes: TypeAlias = tuple[int, ...]  # those of all inputs, in a row

_MOST_TEMPLATES = 8
_MOST_TRACES = 32  # a function whose guards keep failing is quicker to trace with actual sizes


class Lowered(NamedTuple):
    listing: Listing
    types: Sequence[Type]  # of its outputs
    note: Any


class _Template(NamedTuple):
    lowered: Lowered
    scope: Scope
    opened: Sequence[int]  # positions among the sizes
    fixed: Sequence[tuple[int, int]]  # the other positions, each with its size

    def values(self, sizes: Sizes) -> list[Any] | None:
        """Those of its scope, if it holds for these sizes."""
        opened = [sizes[i] for i in self.opened]
        fits = all(size > 1 for size in opened) and all(sizes[i] == size for i, size in self.fixed)
        return self.scope.evaluate(opened) if fits else None

    def for_sizes(self, sizes: Sizes) -> Lowered | None:
        if (values := self.values(sizes)) is not None:
            listing, types, note = self.lowered
            with suppress(UnsupportedError):  # a kernel declines these sizes
                return Lowered(closed(listing, values), filled_in(types, values), note)
        return None


class Templates:
    """Those of one function, for inputs of the same ranks and dtypes."""

    def __init__(self) -> None:
        self._templates: list[_Template] = []
        self._failed: set[tuple[int, ...]] = set()
        self._traces = 0

    @property
    def listings(self) -> list[Listing]:
        return [template.lowered.listing for template in self._templates]

    def find(self, types: Sequence[Type]) -> Lowered | None:
        sizes = _sizes(types)
        return next(filter(None, (template.for_sizes(sizes) for template in self._templates)), None)

    def find_types(self, types: Sequence[Type]) -> Sequence[Type] | None:
        """Only those of the outputs. The sizes may be open in another scope, which then inherits the guards."""
        sizes = _sizes(types)
        for template in self._templates:
            if (values := template.values(sizes)) is not None:
                return filled_in(template.lowered.types, values)
        return None

    def add(
        self, function: Function, types: Sequence[Type], earlier: Sequence[Type], fixed: Collection[int]
    ) -> Lowered | None:
        """`earlier` are the types that the caller had before, and the inputs in `fixed` never change."""
        sizes, owners = _sizes(types), [i for i, (shape, _) in enumerate(types) for _ in shape]
        for varied in [at for at, i in enumerate(owners) if i not in fixed], _differing(sizes, _sizes(earlier)):
            # Sizes of 0 and 1 are special to too much code, which may look for them in a set.
            opened = tuple(i for i in varied if sizes[i] > 1)
            if (template := self._trace(function, types, opened)) and (lowered := template.for_sizes(sizes)):
                self._templates = [template, *self._templates[: _MOST_TEMPLATES - 1]]
                return lowered
        return None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Around `add` and the trace with actual sizes that follows if it gives nothing.

        If that fails too, the inputs were at fault. They then do not count against opening the sizes of others.
        """
        before = set(self._failed), self._traces
        try:
            yield
        except BaseException:
            self._failed, self._traces = before
            raise

    def _trace(self, function: Function, types: Sequence[Type], opened: tuple[int, ...]) -> _Template | None:
        if not opened or opened in self._failed or self._traces >= _MOST_TRACES:
            return None
        self._traces += 1
        sizes = _sizes(types)
        scope = Scope([sizes[i] for i in opened])
        chosen = dict(zip(opened, scope.sizes, strict=True))
        rest = iter([chosen.get(i, size) for i, size in enumerate(sizes)])
        open_types = [(tuple(next(rest) for _ in shape), dtype) for shape, dtype in types]
        try:
            with scope.tracing():
                lowered = lower_exactly(function, open_types)
        except Exception:  # it needs a size's value, or else a trace with actual sizes will say what is wrong
            self._failed.add(opened)
            return None
        return _Template(lowered, scope, opened, [(i, size) for i, size in enumerate(sizes) if i not in chosen])


def lower_exactly(function: Function, types: Sequence[Type]) -> Lowered:
    notes = []

    def flat(*inputs: Any) -> Sequence[Any]:
        outputs, note = function(*inputs)
        notes.append(note)
        return outputs

    return Lowered(*lower(flat, types), *notes)


def inlining(node: Node) -> AbstractContextManager[Any]:
    """The setting for tracing a node. Most of `jax.numpy` is jitted, which doubles the time of a trace.

    Without `jit` JAX would also unroll loops, so this is only for the operators that have none.
    """
    while "of" in node.arguments:
        node = wrapped(node)
    is_simple = (node.traits.elementwise or node.traits.rowwise) and not node.traits.per_box
    return jax.disable_jit() if is_simple else nullcontext()


def _sizes(types: Sequence[Type]) -> Sizes:
    return tuple([size for shape, _ in types for size in shape])


def _differing(sizes: Sizes, others: Sizes) -> list[int]:
    return [i for i, (size, other) in enumerate(zip(sizes, others, strict=False)) if size != other]
