"""`caffe2.python.core`. Scripts also reach other modules through it, as in `core.C.create_db`."""

# ruff: noqa: F401

from collections.abc import Sequence
from typing import Any

from c2jax.build.backward import GradientRegistry, GradientSlice
from c2jax.build.blobs import BlobReference, ScopedBlobReference, ScopedName
from c2jax.build.core.operators import CreateOperator, DeviceOption, IsOperator
from c2jax.build.core.python_ops import CreatePythonOperator
from c2jax.build.core.rewrite import get_op_ids_in_path, get_output_producers, get_ssa, get_undefined_blobs, remap_input
from c2jax.build.execution.plans import ExecutionStep, Plan, execution_step, scoped_execution_step, to_execution_step
from c2jax.build.net import Net, clone_and_bind_net
from c2jax.build.scopes import GPU_TYPES, DeviceScope, NameScope
from c2jax.compat.protos import net_name as get_net_name
from c2jax.compat.python import _import_c_extension as C
from c2jax.compat.python import scope, utils, workspace
from c2jax.ir.table import OPERATORS as _REGISTERED_OPERATORS
from c2jax.proto import OperatorDef, TensorProto, caffe2_pb2

DataType = type("DataType", (), dict(TensorProto.DataType.items()))

_init_args: list[str] = []


def GlobalInit(args: Sequence[str]) -> None:
    """Caffe2's flags set up its logging and allocators, so they are only remembered."""
    _init_args.extend(args[1:])


def GetGlobalInitArgs() -> list[str]:
    return list(_init_args)


def IsOperatorWithEngine(op_type: str, engine: str) -> bool:
    """There is one engine. An operator that names another runs on it all the same."""
    return IsOperator(op_type) and engine in ("", "DEFAULT")


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in GPU_TYPES


def device_option_equal(opt1: Any, opt2: Any, ignore_node_name: bool = True, ignore_random_seed: bool = True) -> bool:
    def essence(option: Any) -> tuple[Any, ...]:
        return (
            option.device_type,
            option.device_type != caffe2_pb2.PROTO_CPU and option.device_id,
            ignore_node_name or option.node_name,
            ignore_random_seed or option.random_seed,
        )

    return opt1 is opt2 if opt1 is None or opt2 is None else essence(opt1) == essence(opt2)


def InferOpBlobDevices(op: OperatorDef) -> tuple[list[Any], list[Any]]:
    """The device options of the inputs and of the outputs. JAX moves arrays itself, so all are the operator's."""
    return [op.device_option] * len(op.input), [op.device_option] * len(op.output)


def InferOpBlobDevicesAsDict(op: OperatorDef) -> tuple[dict[str, Any], dict[str, Any]]:
    return dict.fromkeys(op.input, op.device_option), dict.fromkeys(op.output, op.device_option)


def InferBlobDevices(net: Net) -> dict[str, Any]:
    """The device option of the operator that last writes each blob."""
    return {name: op.device_option for op in net.Proto().op for name in op.output}


def output_to_list(op_output: Any) -> list[BlobReference]:
    return list(op_output) if isinstance(op_output, list | tuple) else [op_output]


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """There is one engine, and operators are known as soon as they are registered."""


RefreshRegisteredOperators = SetEnginePref = SetGlobalEnginePref = SetOpEnginePref = SetPerOpEnginePref = _no_effect
