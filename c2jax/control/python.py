"""The Python operator: a function of this process, called on the host with Caffe2's mutable tensors."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import numpy as np

from c2jax.errors import OperatorError
from c2jax.ir import table
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.traits import Traits
from c2jax.ops.tensors import dtype_of
from c2jax.proto import OperatorDef
from c2jax.runtime.waiting import COPYING
from c2jax.values import Value, admit, is_traced
from c2jax.workspace import read, unwrap

FORWARD, GRADIENT = "Python", "PythonGradient"


class Tensor:
    """An input or output of a Python operator. `data` is a NumPy copy, which may be written in place."""

    def __init__(self, value: Value = None) -> None:
        self.feed(np.zeros(0, np.float32) if value is None else value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def feed(self, value: Any, device_option: Any = None) -> None:
        with COPYING:
            self.data: Any = np.array(value) if isinstance(value, jax.Array | np.ndarray) else value

    def fetch(self) -> Any:
        return deepcopy(self.data)

    def init(self, dims: Sequence[int], data_type: int) -> None:
        self.data = np.zeros(dims, dtype_of(data_type))

    def reshape(self, dims: Sequence[int]) -> None:
        """As in Caffe2, the contents stay if their number does. A new tensor is float32."""
        fits = math.prod(dims) == self.data.size
        self.data = self.data.reshape(dims) if fits else np.zeros(dims, self.data.dtype)


class Blobs(dict[str, Tensor]):
    """The third argument under `pass_workspace`. It copies only the blobs that are asked for."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        super().__init__()
        self._values = values

    def __missing__(self, name: Any) -> Tensor:
        return self.setdefault(str(name), Tensor(read(self._values, str(name))))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._values

    @property
    def blobs(self) -> "Blobs":
        return self

    has_blob = __contains__

    def create_blob(self, name: Any) -> Tensor:
        return self[name] if name in self else self.setdefault(str(name), Tensor())

    def fetch_blob(self, name: Any) -> Any:
        return self[name].fetch()

    def feed_blob(self, name: Any, value: Any) -> None:
        self.create_blob(name).feed(value)


@dataclass(frozen=True)
class Callback:
    """Each function is made anew for each operator, so that it can keep state of its own."""

    forward: Callable[[], Callable[..., Any]]
    gradient: Callable[[], Callable[..., Any]] | None
    pass_workspace: bool


_callbacks: dict[bytes, Callback] = {}


def register(name: str, callback: Callback) -> bytes:
    """The token by which a net names the callback. No other process can mistake it for one of its own."""
    token = f"{name}:{uuid.uuid4().hex}".encode()
    _callbacks[token] = callback
    return token


def callback_of(op: OperatorDef) -> Callback | None:
    return _callbacks.get(next((argument.s for argument in op.arg if argument.name == "token"), b""))


def chosen(op: OperatorDef, name: str, count: int) -> Sequence[int]:
    """The slots in `grad_input_indices` or `grad_output_indices`. None means all."""
    return next((list(argument.ints) for argument in op.arg if argument.name == name and argument.ints), range(count))


class _Instance:
    """One operator's own function, which is made when it first runs."""

    def __init__(self, op: OperatorDef, state: dict[Any, Any]) -> None:
        self._functions = state
        self.callback, self.type, self.inputs, self.outputs = callback_of(op), op.type, (*op.input,), (*op.output,)

    @property
    def function(self) -> Callable[..., Any]:
        make = self.callback and (self.callback.forward if self.type == FORWARD else self.callback.gradient)
        if not make:
            raise OperatorError("A Python operator's function is not stored in its net. Build the net in this process.")
        if self not in self._functions:
            self._functions[self] = make()
        return cast(Callable[..., Any], self._functions[self])

    @property
    def takes_workspace(self) -> bool:
        return bool(self.callback and self.callback.pass_workspace)

    def __call__(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """From the blobs that the operator can see to those that it writes."""
        blobs = Blobs(values)
        tensors = [blobs[name] for name in self.inputs], [blobs.setdefault(name, Tensor()) for name in self.outputs]
        self.function(*tensors, *[blobs] * self.takes_workspace)
        with COPYING:
            changed = [n for n in blobs if self.takes_workspace and not _equal(blobs[n].data, values.get(n))]
            return {name: admit(name, blobs[name].data) for name in (*changed, *self.outputs)}


def _equal(copy: Any, original: Value) -> bool:
    """A blob that was only read is not written back, since another thread may have fed it meanwhile."""
    if not (isinstance(copy, np.ndarray) and isinstance(original, jax.Array | np.ndarray)):
        return copy is original
    return (copy.shape, copy.dtype) == (original.shape, original.dtype) and copy.tobytes() == original.tobytes()


class Python(table.Operator):
    declared = Traits(host=True, unsafe=True, stateful=True, waits=True, transparent=True)

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        arguments = {"instance": _Instance(op, linker.state), "varied": chosen(op, "grad_input_indices", len(op.input))}
        return Node(self, site, linker.read(op.input), linker.write(op.output), arguments)

    def traits(self, node: Node) -> Traits:
        constant = tuple(slot for slot in range(len(node.inputs)) if slot not in node.arguments["varied"])
        return replace(self.declared, constant=constant)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        if is_traced(inputs):
            raise OperatorError(
                f"{node.site.describe()}: it runs on the host, so JAX cannot trace or differentiate it; "
                "use c2jax.run and AddGradientOperators, or write it in JAX with c2jax.operator"
            )
        try:
            written = node.arguments["instance"](dict(zip(node.site.inputs, inputs, strict=True)))
        except Exception as error:  # scripts catch their own exception types
            error.add_note(node.site.describe())
            raise
        return [written[name] for name in node.site.outputs]

    def on_workspace(self, op: OperatorDef) -> table.Action | None:
        instance = _Instance(op, {})
        return (lambda workspace: workspace | instance(unwrap(workspace).blobs)) if instance.takes_workspace else None


table.register(Python(FORWARD), Python(GRADIENT))
