"""One segment, for one signature, as one `jax.jit` of the interpreter."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify
from jax.sharding import NamedSharding

from c2jax.backends import xla
from c2jax.backends.cpu.fences import fenced
from c2jax.backends.sharded.meshes import kept_layouts, split_rows
from c2jax.caches import bytes_in
from c2jax.devices import everywhere
from c2jax.errors import OperatorError
from c2jax.ir.analysis import walk
from c2jax.ir.graph import Graph, Var
from c2jax.ir.interpret import interpret
from c2jax.kernels.precision import as_default_precision
from c2jax.kernels.target import TARGET, platform, targeting
from c2jax.passes.padding import Axis
from c2jax.passes.pipeline import specialize
from c2jax.values import Value, as_broadcast, is_traced


class Executable:
    """It takes its inputs by position, so it serves every segment that has the same fingerprint."""

    def __init__(
        self,
        segment: Graph,
        types: Mapping[Var, Value],
        donated: Sequence[Var],
        traced: Sequence[Var],
        keyed: Mapping[Var, np.ndarray],
        axes: Sequence[Axis],
        layouts: Mapping[Var, NamedSharding],
    ) -> None:
        """`keyed` values are compiled in. `layouts` are those of the inputs that lie on the target's mesh."""
        target = TARGET.get()._replace(platform=platform(), split_rows=split_rows(types, layouts))
        self.segment, self.graph = segment, specialize(segment, types, donated, axes, target)
        self.shared, self.embedded = False, [0]  # the bytes of the constants in its trace
        inputs, nodes, embedded = [*donated, *traced, *(axis.count for axis in axes)], self.graph.nodes, self.embedded

        def evaluate(donated: list[Value], traced: list[Value]) -> list[Value]:
            env = interpret(nodes, {**dict(zip(inputs, donated + traced, strict=True)), **keyed})
            embedded[0] = bytes_in([x for x in env.values() if not is_traced(x) and any(getattr(x, "strides", [1]))])
            outputs = {var: as_broadcast(env[var]) for var in segment.outputs}
            if target.mesh:
                kept = kept_layouts(env, segment.nodes, layouts, target.mesh, target.split)
                kept |= {var: everywhere(target.mesh) for axis in axes for var in axis.variables}
                outputs |= {v: jax.lax.with_sharding_constraint(x, kept[v]) for v, x in outputs.items() if v in kept}
            return list(outputs.values())

        def net(donated: list[Value], traced: list[Value]) -> tuple[list[Value], checkify.Error]:
            with targeting(target), as_default_precision():
                checked = checkify.checkify(evaluate)
                uses_onednn = target.platform == "cpu" and xla.has_onednn()
                return (fenced(checked) if uses_onednn else checked)(donated, traced)[::-1]

        self._net, self._options = net, xla.compiler_options(platform(), segment.nodes)
        self.jitted = jax.jit(net, donate_argnums=0, compiler_options=self._options)
        self._has_checks: bool | None = None

    def __call__(self, donated: list[Value], traced: list[Value], caller: Graph) -> list[Value]:
        values, error = self.jitted(donated, traced)
        self._raise(error, caller)
        return list(values)

    def check(self, donated: list[Value], traced: list[Value], caller: Graph) -> None:
        """Raise what a call would, while the donated inputs are still whole. XLA drops all that no check needs."""
        if self._has_checks is None:
            self._has_checks = bool(jax.tree.leaves(self.jitted.trace(donated, traced).out_info[1]))
        if self._has_checks:
            self._raise(self._checks(donated, traced), caller)

    @cached_property
    def _checks(self) -> Any:
        net = self._net
        return jax.jit(lambda donated, traced: net(donated, traced)[1], compiler_options=self._options)

    def _raise(self, error: checkify.Error, caller: Graph) -> None:
        if message := error.get():
            raise OperatorError(_renamed(message.removesuffix(" (`check` failed)"), self.segment, caller))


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
