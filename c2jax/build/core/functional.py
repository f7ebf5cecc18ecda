"""`Functional.Relu(x)`: an operator applied to arrays at once, by its Caffe2 name."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from c2jax.build.blobs import BlobReference
from c2jax.build.core.operators import CreateOperator, IsOperator
from c2jax.build.errors import ArgumentError, NoSuchOperatorError
from c2jax.errors import near
from c2jax.ir.interpret import apply
from c2jax.ir.link import link
from c2jax.ir.table import OPERATORS
from c2jax.ops.registry import function_for
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.run import run
from c2jax.values import outermost
from c2jax.workspace import Workspace, unwrap


class Outputs(tuple[Any, ...]):
    """A tuple whose members are also `outputs["output_0"]` and `outputs.output_0`."""

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        by_name = {f"output_{i}": value for i, value in enumerate(self)}
        if name not in by_name:
            raise AttributeError(f"There is no {name!r} among {len(self)} outputs.")
        return by_name[name]


class _Functional:
    def __getattr__(self, op_type: str) -> Callable[..., Outputs]:
        if not IsOperator(op_type):
            raise NoSuchOperatorError(f"{op_type} is not a registered operator{near(op_type, OPERATORS)}.")
        return partial(_apply, op_type)


def _apply(op_type: str, *inputs: Any, num_output: int | None = None, **arguments: Any) -> Outputs:
    """All the operator's outputs as NumPy, or the first `num_output`."""
    blobs = Workspace({f"input_{i}": x for i, x in enumerate(inputs)})
    op = CreateOperator(op_type, list(map(BlobReference, blobs)), [], **arguments)
    if not op.device_option.HasField("random_seed") and op_type in OPERATORS and OPERATORS[op_type].declared.random:
        op.device_option.random_seed = secrets.randbits(32)
    op.output.extend(f"output_{i}" for i in range(_count(op, blobs) if num_output is None else num_output))
    return Outputs(map(run(NetDef(name="Functional", op=[op]), blobs).fetch, op.output))


def _count(op: OperatorDef, blobs: Workspace) -> int:
    """How many outputs the operator has, which may depend on its arguments."""
    if not (operator := function_for(op.type)) or "num_outputs" in operator.signature.supplied:
        raise ArgumentError(f"{op.type} can have any number of outputs. Say how many with num_output.")
    (node,) = link(NetDef(name="Functional", op=[op])).nodes
    key = {"key": jax.random.key(0)} if "key" in operator.signature.supplied else {}
    function = partial(operator.function, **node.arguments, **key)
    with outermost():
        inputs = [unwrap(blobs).blobs.get(var.name) for var in node.inputs]
        results = apply(node, inputs, lambda _, *values: function(*values[: len(op.input)]))
    return len(results) if isinstance(results, tuple | list) else 1


Functional = _Functional()
