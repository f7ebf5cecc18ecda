"""`caffe2.python.core`. Scripts also reach other modules through it, as in `core.C.create_db`."""

# ruff: noqa: F401

from collections.abc import Mapping, Sequence
from typing import Any

from c2jax.build.backward import GradientRegistry, GradientSlice
from c2jax.build.blobs import BlobReference, ScopedBlobReference, ScopedName
from c2jax.build.core.operators import CreateOperator, DeviceOption, IsOperator
from c2jax.build.core.python_ops import CreatePythonOperator
from c2jax.build.core.rewrite import (
    IR,
    OpSSA,
    get_op_ids_in_path,
    get_output_producers,
    get_ssa,
    get_undefined_blobs,
    remap_input,
    rename_arguments,
)
from c2jax.build.deploy.placement import *  # noqa: F403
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


def GetIndexFromGradientList(g_list: Sequence[Any], name: Any) -> int | None:
    """The place of the gradient that is this blob, or that has it for its indices or values."""
    return next((i for i, g in enumerate(g_list) if name in (g if isinstance(g, GradientSlice) else [g])), None)


def control_op_remap(op: OperatorDef, prefix: str, blob_remap: Mapping[str, str]) -> None:
    """Rename the blobs that an operator's arguments name, as `Net.Clone` does by itself."""
    rename_arguments(op, lambda name: str(blob_remap.get(name, name)))


recurrent_network_op_remap = control_op_remap


def add_nets_in_order(step: ExecutionStep, net_list: list[str]) -> None:
    """Append the names of the step's nets that the list lacks."""
    for substep in step.Substeps():
        add_nets_in_order(substep, net_list)
    names = dict.fromkeys([*step.Proto().network, step.Proto().report_net])
    net_list.extend([name for name in names if name and name not in net_list])


def output_to_list(op_output: Any) -> list[BlobReference]:
    return list(op_output) if isinstance(op_output, list | tuple) else [op_output]


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """There is one engine, and operators are known as soon as they are registered."""


RefreshRegisteredOperators = SetEnginePref = SetGlobalEnginePref = SetOpEnginePref = SetPerOpEnginePref = _no_effect
