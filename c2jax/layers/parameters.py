"""A parameter is a blob with a fill for the nets, and a Flax variable with a value for calls."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from c2jax.build.blobs import BlobReference
from c2jax.errors import BlobError, OperatorError
from c2jax.ops.checks import narrowed
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.run import run
from c2jax.values import Value, is_strings
from c2jax.workspace import Workspace


class Buffer(nnx.Variable):
    """A variable that no optimizer trains: running statistics, a counter, or fixed random weights."""


class LayerPsParam(NamedTuple):
    """How a table is looked up, for a parameter server's planning."""

    sparse_key: Any
    average_length: Any


class _NoOptim:
    """The optimizer of a parameter that is not trained. `nnx.tabulate` would turn a static method into a bound one."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __reduce__(self) -> str:
        return "NoOptim"


NoOptim = _NoOptim()


@dataclass(eq=False)
class LayerParameter:
    """One parameter. Layers that share it hold the same object."""

    parameter: BlobReference
    optimizer: Any = None
    initializer: OperatorDef | None = None
    ps_param: LayerPsParam | None = None
    regularizer: Any = None
    seed: int = 0
    is_int64: bool = field(default=False, init=False)  # whether the blob is: JAX may narrow the variable

    @property
    def shape(self) -> list[int] | None:
        arguments = self.initializer.arg if self.initializer else ()
        return next((list(argument.ints) for argument in arguments if argument.name == "shape"), None)

    @property
    def holds_state(self) -> bool:
        """Whether it gets a Flax variable. A mutex gets none, since it holds nothing."""
        return self.initializer is not None and self.initializer.type != "CreateMutex"

    def _draw(self) -> Value:
        net = NetDef(op=[self.initializer] if self.initializer else [])
        net.op[0].output[:] = ["value"]  # so that equal fills compile once
        with jax.core.eval_context():
            return run(net, Workspace(seed=zlib.crc32(f"{self.seed} {self.parameter}".encode())))["value"]

    @cached_property
    def constant(self) -> Value:
        """The value of a blob that never changes."""
        return self._draw()

    @cached_property
    def variable(self) -> nnx.Variable:
        value = self._draw()
        self.is_int64 = getattr(value, "dtype", None) == np.dtype(np.int64)
        with jax.core.eval_context():
            return (Buffer if self.optimizer is NoOptim else nnx.Param)(as_variable_value(str(self.parameter), value))


def resets(op: OperatorDef, params: Iterable[LayerParameter]) -> bool:
    """Whether all that the operator does is overwrite a trained parameter. The gradient is that of the new value."""
    return any(op.output == [str(param.parameter)] and param.optimizer is not NoOptim for param in params)


def as_variable_value(name: str, value: Value) -> Value:
    """A tensor as a JAX array of the caller's width. Any other blob stays as it is."""
    if not isinstance(value, np.ndarray | jax.Array) or is_strings(value):
        return value
    try:
        return jnp.asarray(narrowed(value, name))
    except OperatorError:
        raise BlobError(f"Variable {name!r} would hold values beyond int32. Turn on jax_enable_x64.") from None


@nnx.register_data_type
@jax.tree_util.register_pytree_with_keys_class
class Variables(Mapping[str, nnx.Variable]):
    """Flax variables by the names of their blobs.

    Each is filled when something first looks at it, so a model that only writes nets holds no second copy of
    its tables.
    """

    def __init__(self, params: list[LayerParameter], made: Mapping[str, Any] | None = None) -> None:
        self._params, self._made = params, made

    def _all(self) -> Mapping[str, Any]:
        if self._made is not None:
            return self._made
        return {str(param.parameter): param.variable for param in self._params if param.holds_state}

    def __getitem__(self, name: Any) -> nnx.Variable:
        return self._all()[str(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def __repr__(self) -> str:
        return repr(self._all())

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        made = self._all()
        return [(jax.tree_util.DictKey(name), made[name]) for name in sorted(made)], tuple(sorted(made))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], variables: Iterable[Any]) -> "Variables":
        return cls([], dict(zip(names, variables, strict=True)))
