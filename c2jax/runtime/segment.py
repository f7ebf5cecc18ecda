"""A run of nodes compiled as one XLA computation, once for each signature."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify
from jax.sharding import NamedSharding

from c2jax.caches import KB, MB, Cache, bytes_in, release_free_memory
from c2jax.devices import everywhere
from c2jax.errors import OperatorError
from c2jax.kernels.precision import as_default_precision
from c2jax.kernels.target import TARGET, on_cpu, platform, targeting
from c2jax.runtime import ragged, xla
from c2jax.runtime.cpu import layout
from c2jax.runtime.cpu.chunks import in_chunks
from c2jax.runtime.cpu.fences import fenced
from c2jax.runtime.interpret import interpret, known_while_tracing
from c2jax.runtime.node import Node, Var, free_variables
from c2jax.runtime.parallel.meshes import kept_layouts, split_rows
from c2jax.values import Value, as_broadcast, is_traced

_compiled: Cache[Callable[..., Any]] = Cache(256 * MB, least=16)  # 512 at most: many more would exhaust memory maps
_used_once: Cache[Callable[..., Any]] = Cache(32 * MB, least=4)  # a script may build a net for each batch
_EMPTY_PROGRAM = 448 * KB if jax.__version_info__ >= (0, 12) else 1536 * KB  # by the growth of a process
_lock = threading.Lock()
MOST_SIGNATURES = 128  # for one segment, so that inputs of ever new shapes neither fill memory nor push other nets out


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
        self.axes = ragged.ragged_axes(nodes, known | fixed, outputs)
        self.pad = ragged.Padder(self.axes, self.inputs)
        self.signatures: deque[Hashable] = deque()
        self.embedded = 0  # bytes of constants in the latest trace, by which the next program is weighed

    def __call__(self, env: Mapping[Var, Value]) -> dict[Var, Value]:
        sizes, padded = self.pad(env) if self.axes else ({}, {})
        try:
            values, error = self._call({**env, **padded} if padded else env, sizes)
        except OperatorError:  # while tracing: either the net is wrong, or these shapes cannot be padded
            if not sizes:
                raise
            (values, error), sizes = self._call(env, {}), {}
            self.pad = ragged.Padder([], [])
        if message := error.get():
            raise OperatorError(message.removesuffix(" (`check` failed)"))
        outputs = dict(zip(self.outputs, values, strict=True))
        for axis, size in ragged.with_joined(self.axes, sizes).items() if sizes else ():
            outputs |= {v: ragged.unpad(outputs[v], size) for v in self.axes[axis].variables if v in outputs}
        return outputs

    def _call(self, env: Mapping[Var, Value], sizes: Mapping[int, Any]) -> Any:
        donated, traced = [env[var] for var in self.donated], [env[var] for var in self.traced]
        return self.compiled(env, sizes)(donated, traced, sizes)

    def compiled(self, env: Mapping[Var, Value], sizes: Collection[int] = ()) -> Callable[..., Any]:
        """The computation for inputs like these. `sizes` are the axes that are padded."""
        keyed = {var: np.array(env[var]) for var in self.keyed}
        target = TARGET.get()
        layouts = self._layouts(env) if target.mesh else {}
        signature = (
            target,
            jax.config.jax_default_device,
            *layouts.values(),
            tuple(sizes),
            *((getattr(env[var], "shape", None), getattr(env[var], "dtype", None)) for var in self.varying),
            *((value.shape, value.dtype, _key_of(value)) for value in keyed.values()),
        )
        with _lock:
            if found := _compiled.get((self, signature)):
                return found
            cache = _compiled if self.signatures else _used_once
            if signature not in self.signatures:
                if len(self.signatures) == MOST_SIGNATURES:
                    _compiled.pop((self, self.signatures.popleft()))
                self.signatures.append(signature)
                release_free_memory()
            found = _used_once.pop((self, signature)) or self.jit(keyed, layouts)
            size = _EMPTY_PROGRAM + _program_bytes(self.nodes) + 2 * max(bytes_in(keyed), self.embedded)
            return cache.put((self, signature), found, size)

    def jit(self, keyed: Mapping[Var, np.ndarray], layouts: Mapping[Var, NamedSharding]) -> Any:
        """The computation for the current target. `layouts` are those of the inputs that lie on its mesh."""
        nodes = _reads_before_updates(self.nodes, dict(zip(self.donated, self.outputs, strict=False)))
        target = TARGET.get()._replace(platform=platform(), channels_last=on_cpu() and layout.pays(nodes, self.outputs))

        def evaluate(donated: list[Value], traced: list[Value], sizes: dict[int, Any]) -> list[Value]:
            given = dict(zip(self.donated + self.traced, donated + traced, strict=True))
            sizes = ragged.with_joined(self.axes, sizes)
            joins = {
                join: ragged.compacting(join, [sizes[part] for part in self.axes[axis].parts], self.axes[axis].per_box)
                for axis in sizes
                for join in self.axes[axis].joins
            }
            counts = {node: size for axis, size in sizes.items() for node in self.axes[axis].nodes}
            with targeting(target._replace(split_rows=split_rows(given, layouts))):
                steps: Sequence[Node] = [joins.get(node, node) for node in nodes]
                if target.platform == "cpu" and not (target.mesh or sizes or keyed):
                    steps = in_chunks(steps, given, self.varying, self.outputs)
                env = interpret(steps, {**given, **keyed}, counts)
            self.embedded = bytes_in([x for x in env.values() if not is_traced(x) and any(getattr(x, "strides", [1]))])
            for axis in sizes:
                ragged.require_rowwise(self.axes[axis], env)
            outputs = {var: as_broadcast(env[var]) for var in self.outputs}
            if target.mesh:
                kept = kept_layouts(env, self.nodes, layouts, target.mesh, target.split)
                kept |= {var: everywhere(target.mesh) for axis in sizes for var in self.axes[axis].variables}
                outputs |= {v: jax.lax.with_sharding_constraint(x, kept[v]) for v, x in outputs.items() if v in kept}
            return list(outputs.values())

        def net(donated: list[Value], traced: list[Value], sizes: dict[int, Any]) -> tuple[Any, Any]:
            with targeting(target), as_default_precision():
                checked = checkify.checkify(evaluate)
                uses_onednn = target.platform == "cpu" and xla.has_onednn()
                return (fenced(checked) if uses_onednn else checked)(donated, traced, sizes)[::-1]

        options = xla.compiler_options(platform(), nodes, target.channels_last)
        return jax.jit(net, donate_argnums=0, compiler_options=options)

    def _layouts(self, env: Mapping[Var, Value]) -> dict[Var, NamedSharding]:
        shardings = {var: getattr(env[var], "sharding", None) for var in self.donated + self.traced}
        return {var: each for var, each in shardings.items() if isinstance(each, NamedSharding)}


def _key_of(value: np.ndarray) -> bytes:
    return value.tobytes() if value.nbytes <= KB else hashlib.sha256(value.tobytes()).digest()


def _program_bytes(nodes: Sequence[Node]) -> int:
    """About what XLA and JAX keep for these nodes, going by the growth of a process that compiles for a CPU."""
    arrays = [x for node in nodes for x in node.arguments.values() if isinstance(x, np.ndarray | bytes)]
    return 2 * bytes_in(arrays) + sum(64 * KB + _program_bytes(node.nested) for node in nodes)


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
