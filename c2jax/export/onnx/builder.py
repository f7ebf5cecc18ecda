"""What converters write with: `g("Relu", x)` adds a node, and tensors have arithmetic. Nothing here needs onnx."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from c2jax.ops.checks import require
from c2jax.ops.tensors import Order
from c2jax.values import Value

END = np.iinfo(np.int64).max  # where a Slice ends that takes all the rest

Converter: TypeAlias = Callable[..., "Tensor | Sequence[Tensor]"]
"""Takes the builder, the operator's inputs, and those of its bound arguments that it names.

The keyword `outputs` gets what the operator writes, for the dtypes, shapes and number of those. The results are
cast to these dtypes, and nodes that nothing reads are dropped, so a converter may build every output.
"""

_RESULT_TYPES = {
    **dict.fromkeys(["Shape", "Size", "ArgMax", "ArgMin", "NonZero"], np.dtype(np.int64)),
    **dict.fromkeys(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"], np.dtype(bool)),
}
# On constants these are done at once, so that one converter serves for an argument and for an input.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Cast": lambda x, to: x.astype(to),
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Equal": np.equal,
    "Less": np.less,
    "Max": np.maximum,
    "Mod": np.mod,
    "Mul": np.multiply,
    "Reshape": lambda x, dims, allowzero=0: x.reshape(
        [x.shape[i] if n == 0 and i < x.ndim and not allowzero else n for i, n in enumerate(dims)]
    ),
    "Sub": np.subtract,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in the graph. `shape` is that for the example inputs, and is set only for blobs and constants.

    Any length may differ in another run, and may be 0 in this one. So converters rely on ranks and on the shapes of
    weights, and ask for the rest in the graph.
    """

    builder: "Builder"
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    value: np.ndarray | None = None  # of a constant
    scale: float = 1.0  # of a quantized blob
    zero_point: int = 0
    example: Value = None  # c2jax's value of a constant, or of what an operator with subnets reads
    ranked: bool = True  # false after an If whose branches give it different ranks
    flaw: str = ""  # why ONNX cannot hold it, which matters only if it is read

    @property
    def ndim(self) -> int:
        require(self.ranked, "the rank of {!r} depends on which branch an If takes", self.name)
        return len(self.shape)

    def __add__(self, other: Any) -> "Tensor":
        return self.builder("Add", self, other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.builder("Sub", self, other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.builder("Mul", self, other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.builder("Div", self, other)


@dataclass(frozen=True)
class Step:
    """One ONNX node."""

    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def reads(self) -> Iterator[str]:
        """Its inputs, and all that its subgraphs read."""
        yield from self.inputs
        for body in self.attributes.values():
            if isinstance(body, Body):
                yield from (name for step in body.steps for name in step.reads())

    def renamed(self, names: Mapping[str, str]) -> "Step":
        inputs, outputs = (tuple(names.get(name, name) for name in each) for each in (self.inputs, self.outputs))
        bodies = {
            key: replace(body, steps=[step.renamed(names) for step in body.steps])
            for key, body in self.attributes.items()
            if isinstance(body, Body)
        }
        return Step(self.type, inputs, outputs, self.attributes | bodies)


@dataclass(frozen=True)
class Body:
    """A branch of an If, or the body of a Loop. It sees the values around it, and the constants, by name."""

    inputs: Sequence[Tensor]
    steps: Sequence[Step]
    outputs: Sequence[Tensor]


@dataclass
class Builder:
    taken: set[str]
    stem: str = ""  # the blob that is being computed, after which values on the way are named
    steps: list[Step] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def __call__(self, op_type: str, *inputs: Any, dtype: DTypeLike | None = None, **attributes: Any) -> Tensor:
        """Add a node. A Python number takes the dtype of the tensor beside it, a list is int64, None is left out."""
        operands = inputs[1:] if op_type == "Where" else inputs
        like = next((x.dtype for x in operands if hasattr(x, "dtype")), np.dtype(np.int64))
        tensors = [self._operand(x, like) for x in inputs]
        if op_type in _FOLDS and all(x and x.value is not None for x in tensors):
            weight = next((x.name for x in inputs if isinstance(x, Tensor)), self.stem)
            return self.constant(_FOLDS[op_type](*(x and x.value for x in tensors), **attributes), weight)
        return self.with_outputs(op_type, [dtype or _RESULT_TYPES.get(op_type, like)], *tensors, **attributes)[0]

    def with_outputs(self, op_type: str, dtypes: Sequence[DTypeLike], *inputs: Any, **attributes: Any) -> list[Tensor]:
        """Add a node with an output for each of `dtypes`."""
        tensors = [self._operand(x, np.int64) for x in inputs]
        while tensors and tensors[-1] is None:
            tensors.pop()
        made = [self._fresh(op_type, dtype) for dtype in dtypes]
        names = tuple(x.name if x else "" for x in tensors)
        self.steps.append(Step(op_type, names, tuple(y.name for y in made), attributes))
        return made

    def body(self, build: Callable[..., Sequence[Any]], *dtypes: DTypeLike) -> Body:
        """The subgraph whose outputs `build` returns, given an input for each of `dtypes`."""
        inputs = [self._fresh("input", dtype) for dtype in dtypes]
        with self.nested() as steps:
            return self.closed(inputs, steps, build(*inputs))

    @contextmanager
    def nested(self) -> Iterator[list[Step]]:
        """Collect steps apart from the graph's."""
        outer, stem, self.steps = self.steps, self.stem, []
        try:
            yield self.steps
        finally:
            self.steps, self.stem = outer, stem

    def closed(self, inputs: Sequence[Tensor], steps: Sequence[Step], results: Sequence[Any]) -> Body:
        """Nested steps as a subgraph. ONNX wants each of its outputs to be its own, and to appear once."""
        with self.nested() as copies:
            outputs = [self("Identity", y) for y in results]
        return Body(inputs, live_steps([*steps, *copies], outputs), outputs)

    def cond(
        self, flag: Tensor, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]
    ) -> list[Tensor]:
        """ONNX's If: the results of one of two functions, which must agree in number and dtypes."""
        first, second = self.body(then), self.body(otherwise)
        return self.with_outputs("If", [y.dtype for y in first.outputs], flag, then_branch=first, else_branch=second)

    def loop(
        self, trips: Tensor | None, go: Tensor | None, carried: Sequence[Tensor], step: Callable[..., Sequence[Any]]
    ) -> list[Tensor]:
        """ONNX's Loop, for at most `trips` trips and while `go` holds. Each is one element, or None.

        `step(trip, go, *carried)` returns the next `go`, the next `carried`, and any values to collect. The results
        are the last `carried`, then each collected value stacked. After no trips, those have only a first axis of 0
        to rely on.
        """
        body = self.body(step, np.int64, bool, *(x.dtype for x in carried))
        limits = trips and self.scalar(self.cast(trips, np.int64)), self.scalar(go) if go else np.True_
        return self.with_outputs("Loop", [y.dtype for y in body.outputs[1:]], *limits, *carried, body=body)

    def constant(self, value: Any, stem: str | None = None) -> Tensor:
        name = fresh_name(self.taken, f"{(stem or self.stem).partition('#')[0]}#const")
        self.constants[name] = array = np.asarray(value)
        return Tensor(self, name, array.dtype, array.shape, array)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        dtype = np.dtype(dtype)
        return x if x.dtype == dtype else replace(self("Cast", x, dtype=dtype, to=dtype), shape=x.shape)

    def fail_if(self, bad: Tensor, x: Tensor) -> Tensor:
        """x, or a failed run if any of `bad` is true. ONNX has no assertion, but a Gather out of range is an error."""
        if x.value is not None:  # c2jax has checked it, on the example
            return x
        count = self("ReduceSum", self.cast(bad, np.int64), keepdims=0)
        return replace(x, name=(x + self("Gather", np.zeros(1, x.dtype), count)).name)

    def nonnegative(self, x: Tensor) -> Tensor:
        """Indices or lengths as int64. A negative one fails the run, where ONNX would count it from the end."""
        x = self.cast(x, np.int64)
        return self.fail_if(self("Less", x, 0), x)

    def wide(self, x: Tensor) -> Tensor:
        """x as float32 if it is float16, which squares and long sums overflow."""
        return self.cast(x, np.float32) if x.dtype == np.float16 else x

    def integers(self, given: Tensor | None, otherwise: Any = None) -> Tensor:
        """An int64 vector from an input or, failing that, from an argument."""
        if given:
            return self.vector(self.cast(given, np.int64))
        return self.constant(np.array(otherwise, np.int64).ravel())

    def vector(self, x: Tensor) -> Tensor:
        return x if x.ndim == 1 else self("Reshape", x, [-1])

    def scalar(self, x: Tensor) -> Tensor:
        return self("Reshape", x, [])

    def dim(self, x: Tensor, axis: int) -> Tensor:
        """The length of an axis, counted from the front, as a vector of one."""
        return self("Shape", x, start=axis, end=axis + 1)

    def join(self, *parts: Tensor | Sequence[int]) -> Tensor:
        """A shape from its parts."""
        present = [part for part in parts if part]
        return present[0] if len(present) == 1 and isinstance(present[0], Tensor) else self("Concat", *present, axis=0)

    def reshape(self, x: Tensor, *parts: Tensor | Sequence[int]) -> Tensor:
        """x in the shape that has these parts, where 0 is a length like any other."""
        return self("Reshape", x, self.join(*parts), allowzero=1)

    def arange(self, length: Tensor) -> Tensor:
        return self("Range", 0, self.scalar(length), 1)

    def unsqueeze(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        return self("Unsqueeze", x, chosen) if (chosen := list(axes)) else x

    def transpose(self, x: Tensor, order: Iterable[int]) -> Tensor:
        perm = list(order)
        if perm == sorted(perm):
            return x
        y = self("Transpose", x, perm=perm)
        return replace(x, name=y.name, value=y.value, shape=tuple(x.shape[i] for i in perm) if x.shape else ())

    def channels_first(self, x: Tensor, order: Order = "NHWC") -> Tensor:
        return x if order == "NCHW" else self.transpose(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])

    def in_order(self, x: Tensor, order: Order, ndim: int) -> Tensor:
        """The inverse of `channels_first`."""
        return x if order == "NCHW" else self.transpose(x, [0, *range(2, ndim), 1])

    def per_channel(self, values: Tensor, order: Order, ndim: int) -> Tensor:
        """One value for each channel, shaped to broadcast against an image."""
        return self.vector(values) if order == "NHWC" or ndim == 2 else self("Reshape", values, [-1, *[1] * (ndim - 2)])

    def matrix(self, x: Tensor, axis: int) -> Tensor:
        return x if x.ndim == 2 and axis in (1, -1) else self("Flatten", x, axis=axis)

    def _fresh(self, kind: str, dtype: DTypeLike) -> Tensor:
        return Tensor(self, fresh_name(self.taken, f"{self.stem}#{kind}"), np.dtype(dtype))

    def _operand(self, x: Any, like: DTypeLike) -> Tensor | None:
        if isinstance(x, Tensor):
            require(not x.flaw, "{}", x.flaw)
        if x is None or isinstance(x, Tensor):
            return x
        return self.constant(x if hasattr(x, "dtype") else np.array(x, like if np.isscalar(x) else np.int64))


def fresh_name(taken: set[str], stem: str) -> str:
    """`stem`, with a number if it is taken. The result is added to `taken`."""
    name, serial = stem, 1
    while name in taken:
        name, serial = f"{stem}{serial}", serial + 1
    taken.add(name)
    return name


def live_steps(steps: Sequence[Step], outputs: Iterable[Tensor]) -> list[Step]:
    """The steps that the outputs depend on."""
    live, kept = {y.name for y in outputs}, []
    for step in reversed(steps):
        if not live.isdisjoint(step.outputs):
            kept.append(step)
            live.update(step.reads())
    return kept[::-1]


def same(op_type: str) -> Converter:
    """For an operator that ONNX has too, with the same inputs and no attributes."""
    return lambda g, *inputs: g(op_type, *inputs)


def call(convert: Converter, g: Builder, inputs: Sequence[Tensor], arguments: Mapping[str, Any]) -> Sequence[Tensor]:
    """The results of a converter, given those of `arguments` that it takes."""
    parameters = inspect.signature(convert).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    results = convert(g, *inputs, **{name: x for name, x in arguments.items() if takes_all or name in parameters})
    return [results] if isinstance(results, Tensor) else results
