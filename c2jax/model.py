"""A predict net together with its weights."""

import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from cachetools import LRUCache

from c2jax.errors import BlobError, MissingBlobError, OperatorError, listing, near
from c2jax.io.nets import Source
from c2jax.io.published import find_model
from c2jax.passes.dataflow import free_blobs
from c2jax.passes.roles import weights
from c2jax.proto import NetDef
from c2jax.runtime.api import as_names, gather
from c2jax.runtime.graph import Graph, link, net_of
from c2jax.runtime.node import Node
from c2jax.runtime.program import Program
from c2jax.runtime.tuning import Predictor
from c2jax.values import Value, admit, release
from c2jax.workspace import State, Workspace, unwrap, wrap


class _Owned(dict[str, Value]):
    """Weights that no workspace shares, so that no donation can take them from a model."""

    @classmethod
    def copy_of(cls, params: Mapping[str, Any]) -> "_Owned":
        return cls(unwrap(Workspace(dict(params))).blobs)


class Model:
    """A predict net and its weights, called like a function. `load_model` makes one from files.

    `Model(net, params)` takes for inputs whatever the net reads and `params` lacks, unless they are named.
    With `tune=False` the net runs as it is written, without the passes.
    """

    def __init__(
        self, net: NetDef, params: Mapping[str, Any], *, inputs: Iterable[str] | None = None, tune: bool = True
    ) -> None:
        self._net = NetDef()
        self._net.CopyFrom(net_of(net))
        blobs = params if isinstance(params, _Owned) else _Owned.copy_of(params)
        self._inputs = [n for n in free_blobs(self._net) if n not in blobs] if inputs is None else as_names(inputs)
        self._params = {name: value for name, value in blobs.items() if name not in self._inputs}
        self._tune = tune
        self._wants_float64 = any(getattr(value, "dtype", None) == np.float64 for value in self._params.values())
        # Each entry may hold a folded copy of the weights.
        self._predictors: LRUCache[Hashable, Sequence[Predictor]] = LRUCache(8)
        self._lock = threading.Lock()

    @property
    def net(self) -> NetDef:
        """A copy of the predict net, as it was in the file."""
        return NetDef.FromString(self._net.SerializeToString())

    @property
    def params(self) -> dict[str, Any]:
        """The weights as they were in the file, in a new dict that suits `as_function` and optax."""
        return {name: release(value) for name, value in self._params.items()}

    @property
    def inputs(self) -> list[str]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[str]:
        """The net's external outputs or, if it declares none, the results that nothing in it reads."""
        # PyTorch's exporter lists Reshape's and Concat's by-products too.
        declared = [name for name in self._net.external_output if not name.startswith("OC2_DUMMY")]
        unread: dict[str, None] = {}
        for op in () if declared else self._net.op:
            for name in op.input:
                unread.pop(name, None)
            unread.update(dict.fromkeys(op.output[:1]))
        return list(dict.fromkeys(declared) or unread)

    def with_params(self, params: Mapping[str, Any]) -> "Model":
        """The same model with some or all weights replaced, say after fine-tuning."""
        if unknown := [str(name) for name in params if str(name) not in self._params]:
            raise MissingBlobError(f"The model has no parameter {unknown[0]!r}{near(unknown[0], self._params)}.")
        merged = _Owned(self._params | _Owned.copy_of(params))
        return Model(self._net, merged, inputs=self._inputs, tune=self._tune)

    def __call__(self, *inputs: Any, outputs: Iterable[str] | None = None) -> Any:
        """Run on one array for each of `self.inputs`, or on a mapping, which may also stand in for weights.

        Any blob can be named in `outputs`. The result is a dict of arrays, except that arrays in, with no
        `outputs` and a model that has just one, give that array.
        """
        by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        if not by_name and len(inputs) != len(self._inputs):
            raise BlobError(
                f"Model {self._net.name!r} takes the inputs {listing(self._inputs)}, but was given {len(inputs)}. "
                f"Pass an array for each, or a dict by name.{self._hint(self._inputs)}"
            )
        given = inputs[0].items() if by_name else zip(self._inputs, inputs, strict=True)
        fed = {str(name): self._admit(str(name), value) for name, value in given}
        names = self.outputs if outputs is None else as_names(outputs)
        values = self._predict(fed, tuple(names))
        if any(isinstance(value, np.ndarray) for value in fed.values()):
            jax.block_until_ready(values)  # the caller may change a lent array once this call returns
        results = dict(zip(names, map(release, values), strict=True))
        return results if by_name or outputs is not None or len(names) != 1 else results[names[0]]

    def __repr__(self) -> str:
        return f"Model({self._net.name!r}, inputs={self._inputs}, outputs={self.outputs})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._net.SerializeToString(), wrap(State(self._params, {}, {})), self._inputs, self._tune)

    def _admit(self, name: str, value: Any) -> Value:
        if hasattr(value, "dtype") and value.dtype in (np.dtype("<f8"), np.dtype(">f8")) and not self._wants_float64:
            value = value.astype(np.float32)
        # The call lends float32 NumPy arrays to XLA as they are: copying an image costs a tenth of a small model.
        return value if type(value) is np.ndarray and value.dtype == np.float32 else admit(name, value)

    def _predict(self, fed: dict[str, Value], outputs: tuple[str, ...]) -> list[Value]:
        key = (frozenset(fed), outputs)
        with self._lock:
            if key not in self._predictors:
                self._predictors[key] = self._prepare(key[0], outputs)
            fastest, *plain = self._predictors[key]
        try:
            return fastest(fed)
        except OperatorError:
            if not plain:
                raise
        return plain[0](fed)  # which fails too, but in terms of the net as the user knows it

    def _prepare(self, fed: frozenset[str], outputs: Sequence[str]) -> list[Predictor]:
        graph = self._graph
        readable = {*self._inputs, *self._params, *self._net.external_input, *(var.name for var in graph.inputs)}
        if stray := sorted(fed - readable):
            raise MissingBlobError(
                f"Model {graph.name!r} has no input {stray[0]!r}{near(stray[0], self._inputs)}. "
                f"Its inputs are {listing(self._inputs)}."
            )
        constants = {name: value for name, value in self._params.items() if name not in fed}
        for name in outputs:
            if name not in fed and name not in constants:
                graph.var(name)
        plain = Predictor.plain(graph, outputs, constants)
        require_safe(plain.program.nodes)
        blobs = [var.name for var, node in plain.program.inputs.items() if var.version == 0 and not node.may_lack(var)]
        if missing := [name for name in blobs if name not in fed and name not in constants]:
            raise MissingBlobError(f"Model {graph.name!r} also needs {listing(missing)}.{self._hint(missing)}")
        nodes = plain.program.nodes
        if not self._tune or not all(node.plain for node in nodes):
            return [plain]
        net = NetDef(name=graph.name, op=[self._net.op[node.site.index] for node in nodes])
        try:
            return [Predictor.tuned(net, outputs, constants), plain]
        except OperatorError:
            return [plain]

    @cached_property
    def _graph(self) -> Graph:
        return link(self._net)

    def _hint(self, missing: Iterable[str]) -> str:
        unfilled = weights(self._net).intersection(missing)
        return f" Weights such as {min(unfilled)!r} come from the model's init net: load that too." if unfilled else ""


def require_safe(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.unsafe:
            raise OperatorError(
                f"{node.site.describe()}: a model may not run code or touch files. "
                "If you trust this net, run it with c2jax.run."
            )


def _unpickle(net: bytes, params: Workspace, inputs: list[str], tune: bool) -> Model:
    return Model(NetDef.FromString(net), params, inputs=inputs, tune=tune)


def load_model(*paths: Source, inputs: Iterable[str] | None = None, tune: bool = True) -> Model:
    """Load a model from a folder, a predictor file, or a predict net and its weights in any order.

    The weights are an init net, a checkpoint or a Detectron pickle. Only a predictor file says which blobs
    are inputs; name them with `inputs` if c2jax infers others.
    """
    if not paths:
        raise TypeError("load_model needs a folder, or an init net and a predict net.")
    inputs = None if inputs is None else as_names(inputs)
    named = inputs or ()
    found = find_model(paths, named)
    net, inits, filled = found.net, found.inits, dict(found.blobs)
    for graph in map(link, inits):
        require_safe(graph.nodes)
        program = Program(graph.nodes, list(graph.final.values()))
        filled |= {var.name: value for var, value in program(gather(program.inputs, State(filled, {}, {}))).items()}
    filled = found.without_stubs(filled)
    inputs = found.real_inputs(filled) if inputs is None else inputs
    readable = [*net.external_input, *free_blobs(net)]
    if stray := [name for name in named if name not in readable]:
        raise MissingBlobError(f"Net {net.name!r} has no input {stray[0]!r}{near(stray[0], readable)}.")
    return Model(net, _Owned(filled), inputs=inputs, tune=tune)
