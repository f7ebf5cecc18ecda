"""The Python operator: a function of this process, called on the host with Caffe2's mutable tensors."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from c2jax.errors import OperatorError
from c2jax.ops.tensors import dtype_of
from c2jax.proto import OperatorDef
from c2jax.runtime.graph import RULE_FINDERS, Linker
from c2jax.runtime.node import Node, Site
from c2jax.runtime.pieces import WORKSPACE_OPERATORS, Action
from c2jax.values import Value, admit, is_traced
from c2jax.workspace import Workspace, read, unwrap

FORWARD, GRADIENT = "Python", "PythonGradient"


class Tensor:
    """An input or output of a Python operator. `data` is a NumPy copy, which may be written in place."""

    def __init__(self, value: Value = None) -> None:
        self.feed(np.zeros(0, np.float32) if value is None else value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def feed(self, value: Any, device_option: Any = None) -> None:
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

# The functions made for the running net's operators. Equal nets are linked once, yet must not share their state.
FUNCTIONS: ContextVar[dict[Any, Callable[..., Any]]] = ContextVar("functions")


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


def _caller(op: OperatorDef) -> Callable[[Mapping[str, Value]], dict[str, Value]]:
    """A function from the blobs that the operator can see to those that it writes."""
    callback, inputs, outputs = callback_of(op), tuple(op.input), tuple(op.output)
    make = callback and (callback.forward if op.type == FORWARD else callback.gradient)
    unowned: dict[Any, Callable[..., Any]] = {}  # for `c2jax.run`, which keeps no net between calls

    def call(values: Mapping[str, Value]) -> dict[str, Value]:
        if not callback or not make:
            raise OperatorError("A Python operator's function is not stored in its net. Build the net in this process.")
        blobs = Blobs(values)
        tensors = [blobs[name] for name in inputs], [blobs.setdefault(name, Tensor()) for name in outputs]
        functions = FUNCTIONS.get(unowned)
        if call not in functions:
            functions[call] = make()
        functions[call](*tensors, *[blobs] * callback.pass_workspace)
        return {name: admit(name, blobs[name].data) for name in (blobs if callback.pass_workspace else outputs)}

    return call


def _link(linker: Linker, site: Site, op: OperatorDef) -> Node:
    caller = _caller(op)

    def call(*inputs: Value, count: Any = None) -> list[Value]:
        if is_traced(inputs):
            raise OperatorError(
                f"{site.describe()}: it runs on the host, so JAX cannot trace or differentiate it; "
                "use c2jax.run and AddGradientOperators, or write it in JAX with c2jax.operator"
            )
        try:
            written = caller(dict(zip(site.inputs, inputs, strict=True)))
        except Exception as error:  # scripts catch their own exception types
            error.add_note(site.describe())
            raise
        return [written[name] for name in site.outputs]

    varied = chosen(op, "grad_input_indices", len(op.input))
    return Node(
        site,
        call,
        inputs=tuple(map(linker.read, op.input)),
        outputs=tuple(map(linker.write, op.output)),
        host=True,
        unsafe=True,
        composite=True,
        differentiable=True,
        constant=tuple(slot for slot in range(len(op.input)) if slot not in varied),
    )


def _action(op: OperatorDef) -> Action | None:
    callback = callback_of(op)
    return partial(_on_workspace, _caller(op)) if callback and callback.pass_workspace else None


def _on_workspace(caller: Callable[[Mapping[str, Value]], dict[str, Value]], workspace: Workspace) -> Workspace:
    return workspace | caller(unwrap(workspace).blobs)


RULE_FINDERS.append({FORWARD: _link, GRADIENT: _link}.get)
WORKSPACE_OPERATORS.update({FORWARD: _action, GRADIENT: _action})
