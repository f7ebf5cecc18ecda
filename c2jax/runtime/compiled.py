"""One segment, for one signature, as one `jax.jit` of the interpreter."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.sharding import NamedSharding

from c2jax.backends import xla
from c2jax.backends.cpu.barriers import with_barriers
from c2jax.backends.cpu.choose import choose_kernels, library_for
from c2jax.backends.sharded.meshes import kept_layouts, split_rows
from c2jax.caches import bytes_in
from c2jax.devices import everywhere
from c2jax.errors import OperatorError
from c2jax.ir.analysis import walk
from c2jax.ir.graph import Graph, Var
from c2jax.ir.interpret import interpret
from c2jax.ir.shapes import abstract
from c2jax.kernels.precision import as_default_precision
from c2jax.kernels.target import TARGET, Target, platform, targeting
from c2jax.passes.padding import Axis
from c2jax.passes.pipeline import specialize
from c2jax.passes.updates import split_updates
from c2jax.values import Value, as_broadcast, is_repeated, is_traced

_COUNTS = Var("", role="counts")  # the last input, if any are padded: the real rows of each axis

Finish: TypeAlias = Callable[[list[Value]], list[Value]]
"""The rest of a call, which cannot fail. It takes the inputs to donate, and gives all outputs."""


@dataclass(eq=False)
class _Computation:
    """What is traced. It is apart from its `jit`, so that no cycle keeps that alive."""

    segment: Graph
    graph: Graph  # the segment, specialized
    inputs: Sequence[Var]
    static: Mapping[Var, np.ndarray]
    axes: Sequence[Axis]
    layouts: Mapping[Var, NamedSharding]
    target: Target
    embedded_bytes: int = 0  # of the constants in its trace

    def net(self, donated: list[Value], traced: list[Value]) -> tuple[list[Value], checkify.Error]:
        with targeting(self.target), as_default_precision():
            checked = checkify.checkify(self._evaluate)
            uses_onednn = self.target.platform == "cpu" and xla.has_onednn()
            error, outputs = (with_barriers(checked) if uses_onednn else checked)(donated + traced)
        return outputs, error

    def _evaluate(self, values: list[Value]) -> list[Value]:
        env = {**dict(zip(self.inputs, values, strict=True)), **self.static}
        if self.axes:
            env.update(zip((axis.count for axis in self.axes), jnp.unstack(env[_COUNTS]), strict=True))
        env = interpret(self.graph.nodes, env)
        self.embedded_bytes = bytes_in([x for x in env.values() if not is_traced(x) and not is_repeated(x)])
        outputs = {var: as_broadcast(env[var]) for var in self.segment.outputs}
        if mesh := self.target.mesh:
            kept = kept_layouts(env, self.segment.nodes, self.layouts, mesh, self.target.split)
            kept |= {var: everywhere(mesh) for axis in self.axes for var in axis.variables}
            outputs |= {v: jax.lax.with_sharding_constraint(x, kept[v]) for v, x in outputs.items() if v in kept}
        return list(outputs.values())


class Executable:
    """It takes its inputs by position, so it serves every segment that has the same fingerprint."""

    def __init__(
        self,
        segment: Graph,
        types: Mapping[Var, Value],
        donated: Sequence[Var],
        traced: Sequence[Var],
        static: Mapping[Var, np.ndarray],
        axes: Sequence[Axis],
        layouts: Mapping[Var, NamedSharding],
    ) -> None:
        """`static` values are compiled in. `layouts` are those of the inputs that lie on the target's mesh."""
        target = TARGET.get()._replace(platform=platform(), split_rows=split_rows(types, layouts))
        self.segment, self._types, self._donated = segment, types, donated
        self.graph = choose_kernels(specialize(segment, donated, axes), library_for(target))
        inputs = [*donated, *traced, *[_COUNTS] * bool(axes)]
        self._computation = _Computation(segment, self.graph, inputs, static, axes, layouts, target)
        self._options = xla.compiler_options(platform(), segment.nodes)
        self.jitted = jax.jit(self._computation.net, donate_argnums=0, compiler_options=self._options)
        self.shared = False  # whether other segments can find it
        self._has_checks: bool | None = None

    @property
    def embedded_bytes(self) -> int:
        split = vars(self).get("_split")
        return self._computation.embedded_bytes + (split.early.embedded_bytes if split else 0)

    def __call__(self, donated: list[Value], traced: list[Value], caller: Graph, checked: bool = False) -> list[Value]:
        """Inputs that `begin` has passed are not checked again."""
        if checked:
            return list(self._halves[1](donated, traced))
        values, error = self.jitted(donated, traced)
        self._raise(error, caller)
        return list(values)

    def begin(self, donated: list[Value], traced: list[Value], caller: Graph) -> Finish:
        """Raise what a call would, while the donated inputs are still whole."""
        if self._split:
            return self._split.begin(donated, traced, caller)
        checks = self._halves[0]
        if self._has_checks is None:
            self._has_checks = bool(jax.tree.leaves(checks.trace(donated, traced).out_info))
        if self._has_checks:
            self._raise(checks(donated, traced), caller)
        return lambda donated: self(donated, traced, caller, checked=True)

    @cached_property
    def _split(self) -> "_Split | None":
        whole = self._computation
        graphs = None if whole.target.mesh else split_updates(self.segment, self._donated)
        return graphs and _Split(whole, self._types, self._donated, *graphs)

    @cached_property
    def _halves(self) -> tuple[Any, Any]:
        """The checks, and the values. They share one trace, and XLA drops from each what only the other needs."""
        net, jit = jax.jit(self._computation.net, inline=True), partial(jax.jit, compiler_options=self._options)
        return jit(lambda *inputs: net(*inputs)[1]), jit(lambda *inputs: net(*inputs)[0], donate_argnums=0)

    def _raise(self, error: checkify.Error, caller: Graph) -> None:
        if message := error.get():
            raise OperatorError(_renamed(message.removesuffix(" (`check` failed)"), self.segment, caller))


class _Split:
    """The executables for the two graphs of `split_updates`."""

    def __init__(
        self, whole: _Computation, types: Mapping[Var, Value], donated: Sequence[Var], early: Graph, late: Graph
    ) -> None:
        self._whole, self._types, self._donated, self._late_graph = whole, types, donated, late
        self._shared = whole.static, whole.axes, whole.layouts
        self.early = Executable(early, types, [], [var for var in whole.inputs if var != _COUNTS], *self._shared)
        self._handed_on = [var for var in late.inputs if var not in donated and var not in whole.static]
        self._late: Executable | None = None

    def begin(self, donated: list[Value], traced: list[Value], caller: Graph) -> Finish:
        made = dict(zip(self.early.segment.outputs, self.early([], donated + traced, caller), strict=True))
        env = dict(zip(self._whole.inputs, donated + traced, strict=True)) | made
        handed_on = [env[var] for var in (*self._handed_on, _COUNTS) if var in env]
        late = self._late = self._late or Executable(
            self._late_graph, {**self._types, **abstract(made)}, self._donated, self._handed_on, *self._shared
        )

        def finish(donated: list[Value]) -> list[Value]:
            env.update(zip(late.segment.outputs, late(donated, handed_on, caller, checked=True), strict=True))
            return [env[var] for var in self._whole.segment.outputs]

        return finish


def _renamed(message: str, traced: Graph, caller: Graph) -> str:
    """A check's message was written when it was traced, perhaps from a net with other names."""
    sites = ((old.site, new.site) for old, new in zip(walk(traced.nodes), walk(caller.nodes), strict=True))
    old, new = next((pair for pair in sites if message.startswith(pair[0].heading)), (None, None))
    if not old or not new:
        return message
    pairs = zip((*old.inputs, *old.outputs), (*new.inputs, *new.outputs), strict=True)
    names = {repr(before): repr(after) for before, after in pairs}
    quoted = re.compile("|".join(map(re.escape, names)) or "(?!)")
    return new.heading + quoted.sub(lambda match: names[match[0]], message.removeprefix(old.heading))
