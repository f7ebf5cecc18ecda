"""One segment, for one signature, as NumPy calls and native kernels. Nothing is compiled.

Each distinct node is lowered by itself, so nets share that work, as do the repeated layers of one net.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import jax
import numpy as np

from c2jax import collector, limits
from c2jax.backends.cpu.choose import choose_kernels, library_for
from c2jax.backends.cpu.floats import AsInXla
from c2jax.backends.numpy import costs
from c2jax.backends.numpy.listing import Builder, Listing
from c2jax.backends.numpy.lowering import Type, as_array
from c2jax.backends.numpy.templates import Function, Lowered, Templates, inlining, lower_exactly
from c2jax.caches import KB
from c2jax.errors import NeedsValuesError, OperatorError
from c2jax.ir.analysis import known_while_tracing, walk
from c2jax.ir.fingerprint import fingerprint
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.interpret import apply
from c2jax.ir.table import YOURS
from c2jax.kernels.target import TARGET, Target, targeting
from c2jax.runtime.cache import LISTINGS, graph_bytes, listing_bytes
from c2jax.runtime.heap import HEAP
from c2jax.values import Value, as_broadcast, type_key

_RUNS_PER_TRIM = 64  # new ones. Ever larger arrays fit none of the holes that the earlier ones left
_TEMPLATE = 4  # times the bytes of a listing. It keeps its plain function's trace, and all its guards


@dataclass(frozen=True, slots=True)
class _Array:
    """An array in the listing that is being written."""

    number: int
    type: Type
    is_weight: bool = False  # a model's, which has one shape for good


class _Step:
    """A node, and what it takes to find its listings."""

    def __init__(self, node: Node, known: set[Var]) -> None:
        self.node, self.fingerprint = node, fingerprint(node)
        # As in a compiled run, a subnet may take for a shape whatever is known before the run.
        self.static = {
            *node.traits.static,
            *(i for i, var in enumerate(node.inputs) if node.subgraphs and var in known),
        }
        # A user's function may look a size up in a dict, which no guard would notice.
        self.has_templates = not any(each.op.name.endswith(YOURS) for each in walk([node]))
        self.bytes = graph_bytes(Graph((node,), ()))
        self.earlier: Sequence[Type] = ()

    def write(self, builder: Builder, inputs: Sequence[Value], setting: Hashable, shared: bool) -> list[Value]:
        static = {i: jax.tree.map(lambda x: builder.value_of(x.number), inputs[i]) for i in self.static}
        arrays, tree = jax.tree.flatten([None if i in static else x for i, x in enumerate(inputs)])

        def function(*leaves: jax.Array) -> tuple[list[Any], Any]:
            with inlining(self.node):
                outputs = apply(self.node, [static.get(i, x) for i, x in enumerate(jax.tree.unflatten(tree, leaves))])
            return jax.tree.flatten(list(map(as_broadcast, outputs)))

        types = tuple([each.type for each in arrays])
        try:
            key = self.fingerprint, setting, tree, *map(_content, jax.tree.leaves(static))
            listing, results, structure = (
                self._lower(function, arrays, types, key) if shared else lower_exactly(function, types)
            )
        except NeedsValuesError as error:
            error.site = self.node.site
            raise
        numbers = builder.inline(listing, [each.number for each in arrays])
        return structure.unflatten(list(map(_Array, numbers, results)))

    def _lower(self, function: Function, arrays: Sequence[_Array], types: tuple[Type, ...], key: Hashable) -> Lowered:
        """Each cached entry holds the node, since a fingerprint knows operators by their addresses."""
        if not (found := LISTINGS.get((key, types))):
            if self.has_templates:
                lowered = self._by_template(function, arrays, types, key)
            else:
                lowered = lower_exactly(function, types)
            found = LISTINGS.put((key, types), (lowered, self.node), self.bytes + listing_bytes(lowered.listing))
        self.earlier = types
        return found[0]

    def _by_template(
        self, function: Function, arrays: Sequence[_Array], types: Sequence[Type], key: Hashable
    ) -> Lowered:
        kind = key, *[(len(shape), dtype) for shape, dtype in types]
        templates = (LISTINGS.get(kind) or (Templates(),))[0]
        if not (lowered := templates.find(types)):
            weights = {i for i, each in enumerate(arrays) if each.is_weight}
            with templates.attempt():
                lowered = templates.add(function, types, self.earlier, weights) or lower_exactly(function, types)
            size = self.bytes + _TEMPLATE * sum(map(listing_bytes, templates.listings))
            LISTINGS.put(kind, (templates, self.node), size, reused=True)
        return lowered


def _content(value: np.ndarray) -> Hashable:
    return value.dtype, value.shape, value.tobytes() if value.nbytes <= KB else fingerprint(value)


class EagerRuns:
    """Those of one segment, one for each signature."""

    def __init__(
        self, segment: Graph, dynamic: Sequence[Var], static: Sequence[Var], static_constants: Mapping[Var, Value]
    ) -> None:
        """A run takes the `dynamic` inputs by position. The values of the others belong to its signature."""
        self._segment, self._dynamic, self._static, self._constants = segment, dynamic, static, static_constants
        self._steps: dict[Target, list[_Step]] = {}
        self._made = count()

    def find(self, signature: Hashable, env: Mapping[Var, Value]) -> "EagerRun":
        if not (found := LISTINGS.get(signature)):
            if next(self._made) % _RUNS_PER_TRIM == 0:
                HEAP.keep_freed_arrays()
                HEAP.trim_if_grown()
            run = self._make(env)
            # The signature knows operators by their addresses, so they must outlive it.
            found = LISTINGS.put(signature, (run, self._segment), self._bytes + listing_bytes(run.listing))
        return found[0]

    def run(self, run: "EagerRun", env: Mapping[Var, Value], donated: Sequence[Var]) -> dict[Var, Value]:
        """The `donated` inputs are those that the first outputs replace."""
        values = [env[var] for var in self._dynamic]
        try:
            results = run(values)
        except OperatorError:  # the check may have been traced for another node, whose names its message has
            self._make(env, shared=False)(values)
            raise
        # As XLA does. Or a program that still used such an array would fail only once its net was compiled.
        kept = set(map(id, results))
        for before, after in zip(map(env.get, donated), results, strict=False):
            if isinstance(before, jax.Array) and type_key(before) == type_key(after) and id(before) not in kept:
                before.delete()
        return dict(zip(self._segment.outputs, results, strict=True))

    def _make(self, given: Mapping[Var, Value], shared: bool = True) -> "EagerRun":
        """Unless it is `shared`, each node is traced anew, and so its checks name its own place, blobs and shapes."""
        leaves, tree = jax.tree.flatten([given[var] for var in self._dynamic])
        weights = set(map(id, jax.tree.leaves([given[var] for var in self._segment.constants])))
        builder, arrays = Builder(len(leaves)), [_Array(i, _type(x), id(x) in weights) for i, x in enumerate(leaves)]
        env = dict(zip(self._dynamic, jax.tree.unflatten(tree, arrays), strict=True))
        for var, value in {**{var: given[var] for var in self._static}, **self._constants}.items():
            env[var] = jax.tree.map(lambda x: _Array(builder.constant(np.array(x)), _type(x)), value)
        target = TARGET.get()._replace(platform="cpu", eager=True)
        setting = target, limits.compiled_in()
        with targeting(target), collector.paused():
            for step in self._steps.get(target) or self._steps.setdefault(target, _steps(self._segment, target)):
                outputs = step.write(builder, [env[var] for var in step.node.inputs], setting, shared)
                env.update(zip(step.node.outputs, outputs, strict=True))
        results, structure = jax.tree.flatten([env[var] for var in self._segment.outputs])
        return EagerRun(builder.finish([each.number for each in results]), structure)

    @cached_property
    def _bytes(self) -> int:
        return graph_bytes(self._segment)


def _steps(segment: Graph, target: Target) -> list[_Step]:
    nodes = choose_kernels(segment, library_for(target)).nodes
    known = known_while_tracing(nodes)[1]
    known.update(var for node in nodes for i, var in enumerate(node.outputs) if i in node.traits.shape_outputs)
    return [_Step(node, known) for node in nodes]


def _type(x: Any) -> Type:
    return (x.shape, x.dtype) if hasattr(x, "dtype") else _type(np.asarray(x))


@dataclass(eq=False)
class EagerRun:
    """Like an `Executable`, it serves every segment that has the same fingerprint."""

    listing: Listing
    structure: Any  # of its outputs

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        leaves, arity = jax.tree.leaves(values), self.listing.arity
        with AsInXla():
            results = self.listing(*map(np.asarray, leaves))
        numbered = zip(self.listing.outputs, results, strict=True)
        return self.structure.unflatten([leaves[n] if n < arity else as_array(y) for n, y in numbered])

    @property
    def seconds(self) -> float:
        """What each run loses against a compiled one."""
        return self.listing.seconds + 2 * costs.LINE * len(self.listing.outputs)
