"""A run of nodes compiled as one XLA computation, once for each signature."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np
from cachetools import LRUCache
from jax.experimental import checkify

from c2jax.errors import OperatorError
from c2jax.runtime import ragged, xla
from c2jax.runtime.interpret import interpret, known_while_tracing
from c2jax.runtime.node import Node, Var, free_variables
from c2jax.values import Value, as_broadcast

_compiled: LRUCache[Hashable, Callable[..., Any]] = LRUCache(512)  # many more would exhaust memory maps
_lock = threading.Lock()


class Segment:
    def __init__(
        self, nodes: Sequence[Node], outputs: Sequence[Var], reuse: Mapping[Var, Var], fixed: Set[Var] = frozenset()
    ) -> None:
        """`reuse` gives, for each input that was donated, the output that should take over its memory.

        `fixed` inputs are the same arrays in every call, so a call need not look at them.
        """
        self.nodes = nodes
        known = known_while_tracing(nodes)[1]
        self.inputs = list(free_variables(nodes))
        self.keyed = [var for var in self.inputs if var in known]
        self.donated = [var for var in self.inputs if var not in known and reuse.get(var) in outputs]
        self.traced = [var for var in self.inputs if var not in known and var not in self.donated]
        self.varying = [var for var in self.inputs if var not in known and var not in fixed]
        # JAX pairs donated inputs with outputs of the same shape, in order.
        self.outputs = list(dict.fromkeys([*(reuse[var] for var in self.donated), *outputs]))
        self.axes = ragged.ragged_axes(nodes, known | fixed)
        self.ragged_inputs = [[var for var in self.inputs if var in a.variables] for a in self.axes if not a.parts]
        self.buckets = ragged.Buckets()

    def __call__(self, env: Mapping[Var, Value]) -> dict[Var, Value]:
        sizes, padded = self._pad(env)
        env = {**env, **padded} if padded else env
        donated, traced = [env[var] for var in self.donated], [env[var] for var in self.traced]
        keyed = {var: np.array(env[var]) for var in self.keyed}
        key = (
            self,
            tuple(sizes),
            *((getattr(env[var], "shape", None), getattr(env[var], "dtype", None)) for var in self.varying),
            *((value.shape, value.dtype, value.tobytes()) for value in keyed.values()),
        )
        with _lock:
            function = _compiled.get(key) or _compiled.setdefault(key, self.jit(keyed))
        values, error = function(donated, traced, sizes)
        if message := error.get():
            raise OperatorError(message.removesuffix(" (`check` failed)"))
        outputs = dict(zip(self.outputs, values, strict=True))
        for axis, size in ragged.with_joined(self.axes, sizes).items():
            outputs |= {v: np.asarray(outputs[v])[:size] for v in self.axes[axis].variables if v in outputs}
        return outputs

    def jit(self, keyed: Mapping[Var, np.ndarray]) -> Any:
        nodes = _reads_before_updates(self.nodes, dict(zip(self.donated, self.outputs, strict=False)))
        options = xla.compiler_options(jax.default_backend())

        def evaluate(donated: list[Value], traced: list[Value], sizes: dict[int, Any]) -> list[Value]:
            given = dict(zip(self.donated + self.traced, donated + traced, strict=True))
            sizes = ragged.with_joined(self.axes, sizes)
            joins = {
                join: ragged.compacting(join, [sizes[part] for part in self.axes[axis].parts])
                for axis in sizes
                for join in self.axes[axis].joins
            }
            counts = {node: size for axis, size in sizes.items() for node in self.axes[axis].nodes}
            env = interpret([joins.get(node, node) for node in nodes], {**given, **keyed}, counts)
            return [as_broadcast(env[var]) for var in self.outputs]

        def net(donated: list[Value], traced: list[Value], sizes: dict[int, Any]) -> tuple[Any, Any]:
            return checkify.checkify(evaluate)(donated, traced, sizes)[::-1]

        return jax.jit(net, donate_argnums=0, compiler_options=options)

    def _pad(self, env: Mapping[Var, Value]) -> tuple[dict[int, np.int32], dict[Var, np.ndarray]]:
        """The real size of each padded axis, and the padded inputs."""
        sizes = {}
        for axis, variables in enumerate(self.ragged_inputs):
            lengths = {np.shape(env[var])[:1] for var in variables}
            if len(lengths) == 1 and () not in lengths:  # a mismatch is for the operator to report
                sizes[axis] = lengths.pop()[0]
        complete = len(sizes) == len(self.ragged_inputs) > 0
        capacities = self.buckets.choose(tuple(sizes.values())) if complete else None
        if not capacities:
            return {}, {}
        pairs = zip(self.ragged_inputs, capacities, strict=True)
        padded = {var: ragged.pad(env[var], capacity) for variables, capacity in pairs for var in variables}
        return {axis: np.int32(size) for axis, size in sizes.items()}, padded


def _reads_before_updates(nodes: Sequence[Node], successors: Mapping[Var, Var]) -> list[Node]:
    """Add a barrier after each reader of a donated table. Unless its update must wait for them, XLA copies it."""
    tables = {node.inputs[node.lookup[0]] for node in nodes if node.lookup}.intersection(successors)
    ordered = []
    for node in nodes:
        ordered.append(node)
        if read := [var for var in node.inputs if var in tables and successors[var] not in node.outputs]:
            tied = (*read, *node.outputs)
            ordered.append(Node(node.site, _barrier, tied, tied, composite=True))
    return ordered


def _barrier(*values: Value, count: Any = None) -> list[Value]:
    """Values that are known while tracing stay known."""
    tied = jax.lax.optimization_barrier({i: x for i, x in enumerate(values) if isinstance(x, jax.core.Tracer)})
    return [tied.get(i, x) for i, x in enumerate(values)]
