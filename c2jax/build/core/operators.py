"""Making one OperatorDef."""

import inspect
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from c2jax import proto
from c2jax.build.blobs import as_blobs
from c2jax.build.core.arguments import MakeArgument, reject_typos, takes_argument
from c2jax.build.scopes import CurrentDeviceScope
from c2jax.ir import table
from c2jax.proto import Argument, OperatorDef

on_create: ContextVar[Callable[[OperatorDef], None] | None] = ContextVar("on_create", default=None)
"""Called with each new operator. Immediate mode runs it."""


def IsOperator(op_type: str) -> bool:
    return table.find(op_type) is not None


def registered_operators() -> list[str]:
    """Every operator type, but for the gradient operators that are derived from these."""
    return table.types()


def takes_keyword(op_type: str, name: str) -> bool:
    """Whether `CreateOperator(op_type, ...)` has a use for this keyword."""
    return (
        name == "random_seed" or name in inspect.signature(CreateOperator).parameters or takes_argument(op_type, name)
    )


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> proto.DeviceOption:
    """`random_seed` has an effect, and so has the number of a GPU if JAX has GPUs. The rest is only stored."""
    return proto.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: proto.DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> OperatorDef:
    """An operator under the current name and device scopes. Keywords other than None become its arguments."""
    seed = kwargs.pop("random_seed", None)
    arguments = {key: value for key, value in kwargs.items() if value is not None}
    reject_typos(operator_type, arguments)
    op = OperatorDef(
        type=operator_type,
        name=name,
        input=map(str, as_blobs(inputs)),
        output=map(str, as_blobs(outputs)),
        control_input=map(str, as_blobs(control_input or [])),
        device_option=CurrentDeviceScope() if device_option is None else device_option,
        arg=[*(arg or ()), *(MakeArgument(key, value) for key, value in arguments.items())],
        engine=engine,
        debug_info=debug_info,
    )
    if seed is not None:
        op.device_option.random_seed = seed
    if observe := on_create.get():
        observe(op)
    return op
