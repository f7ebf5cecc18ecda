"""`caffe2.python.data_parallel_model`: training with a replica of the model on each device."""

from collections.abc import Iterable
from typing import Any

import jax

from c2jax.build.errors import ModelError
from c2jax.build.models import bmuf, data_parallel
from c2jax.build.models.data_parallel import (
    AddBlobSync,
    Builder,
    ConvertNetForDevice,
    ExtractPredictorNet,
    GetCheckpointParams,
    GetLearningRateBlobNames,
    stripBlobName,
)
from c2jax.build.scopes import CurrentDeviceScope
from c2jax.compat.python import workspace
from c2jax.proto import caffe2_pb2

__all__ = [
    "AddBlobSync",
    "AddDistributedBlobSync",
    "ConvertNetForDevice",
    "CreateNet",
    "ExtractPredictorNet",
    "FinalizeAfterCheckpoint",
    "GetCheckpointParams",
    "GetLearningRateBlobNames",
    "OptimizeGradientMemory",
    "Parallelize",
    "Parallelize_BMUF",
    "Parallelize_CPU",
    "Parallelize_CPU_BMUF",
    "Parallelize_GPU",
    "Parallelize_GPU_BMUF",
    "Parallelize_iDeep",
    "RunInitNet",
    "RunNet",
    "RunWarmup",
    "Synchronize",
    "stripBlobName",
]


def Parallelize(
    model_helper_obj: Any,
    input_builder_fun: Builder,
    forward_pass_builder_fun: Builder,
    param_update_builder_fun: Builder | None = None,
    optimizer_builder_fun: Builder | None = None,
    post_sync_builder_fun: Builder | None = None,
    pre_grad_net_transformer_fun: Builder | None = None,
    net_transformer_fun: Builder | None = None,
    devices: Iterable[int] | None = None,
    rendezvous: Any = None,
    net_type: str = "dag",
    broadcast_computed_params: bool = True,
    optimize_gradient_memory: bool = False,
    dynamic_memory_management: bool = False,
    blobs_to_keep: Any = None,
    use_nccl: bool = False,
    max_concurrent_distributed_ops: int = 16,
    cpu_device: bool = False,
    ideep: bool = False,
    num_threads_per_device: int = 4,
    shared_model: bool = False,
    combine_spatial_bn: bool = False,
    barrier_net_timeout_sec: int = 300,
) -> None:
    """Builds the model once for each of `devices`, under the name scopes `gpu_0/`, `gpu_1/` and so on.

    For each replica it calls `input_builder_fun(model)`, then `forward_pass_builder_fun(model, loss_scale)`, which
    returns the losses. Gradients are summed over the replicas. Then `param_update_builder_fun(model)` is called for
    each replica, or `optimizer_builder_fun(model)` once; with neither, the model only runs forward.

    With `shared_model`, all replicas read the first one's parameters. With `combine_spatial_bn`, batch statistics
    are those of all replicas together. XLA plans memory and threads, so the arguments about them have no effect.
    """
    numbers = _device_numbers(devices, rendezvous)
    data_parallel.parallelize(
        model_helper_obj,
        input_builder_fun,
        forward_pass_builder_fun,
        devices=numbers,
        device_type=_device_type(cpu_device, ideep),
        update=param_update_builder_fun,
        optimizer=optimizer_builder_fun,
        post_sync=post_sync_builder_fun,
        before_gradients=pre_grad_net_transformer_fun,
        transform=net_transformer_fun,
        broadcast_computed_params=broadcast_computed_params,
        use_nccl=use_nccl,
        shared_model=shared_model,
        combine_spatial_bn=combine_spatial_bn,
    )
    proto = model_helper_obj.Proto()
    proto.type, proto.num_workers = net_type, num_threads_per_device * len(numbers)


def _device_numbers(devices: Iterable[int] | None, rendezvous: Any) -> list[int]:
    scope = CurrentDeviceScope()
    if scope is not None and scope.device_type != caffe2_pb2.PROTO_CPU:
        raise ModelError("Parallelize sets each replica's device itself; call it outside the DeviceScope")
    if rendezvous is not None and rendezvous.get("num_shards") != 1:
        raise ModelError(
            "c2jax has no Gloo or MPI rendezvous. For several hosts, call jax.distributed.initialize(), build the "
            "model once without Parallelize, and pass c2jax.run a mesh over jax.devices()"
        )
    return list(range(jax.local_device_count()) if devices is None else devices)


def _device_type(cpu_device: bool, ideep: bool = False) -> Any:
    return caffe2_pb2.PROTO_IDEEP if ideep else caffe2_pb2.PROTO_CPU if cpu_device else workspace.GpuDeviceType


def Parallelize_GPU(*args: Any, **kwargs: Any) -> None:
    kwargs["cpu_device"] = False
    Parallelize(*args, **kwargs)


def Parallelize_CPU(*args: Any, **kwargs: Any) -> None:
    kwargs["cpu_device"] = True
    Parallelize(*args, **kwargs)


def Parallelize_iDeep(*args: Any, **kwargs: Any) -> None:
    kwargs["ideep"] = True
    Parallelize(*args, **kwargs)


def Parallelize_BMUF(
    model_helper_obj: Any,
    input_builder_fun: Builder,
    forward_pass_builder_fun: Builder,
    param_update_builder_fun: Builder,
    block_learning_rate: float = 1.0,
    block_momentum: float | None = None,
    devices: Iterable[int] | None = None,
    rendezvous: Any = None,
    net_type: str = "dag",
    master_device: int | None = None,
    use_nccl: bool = False,
    nesterov: bool = False,
    optimize_gradient_memory: bool = False,
    reset_momentum_sgd: bool = False,
    warmup_iterations: int | None = None,
    max_concurrent_distributed_ops: int = 4,
    add_blobs_to_sync: Iterable[Any] | None = None,
    num_threads_per_device: int = 4,
    cpu_device: bool = False,
    barrier_net_timeout_sec: int = 300,
) -> None:
    """Like `Parallelize`, but the replicas train apart during each `RunNet`, and are merged at its end."""
    model, builders = model_helper_obj, (input_builder_fun, forward_pass_builder_fun, param_update_builder_fun)
    data_parallel.train_apart(model, *builders, _device_numbers(devices, rendezvous), _device_type(cpu_device))
    bmuf.add_block_nets(
        model,
        rate=block_learning_rate,
        momentum=block_momentum,
        master=master_device,
        nesterov=nesterov,
        reset_momentum=reset_momentum_sgd,
        also_sync=add_blobs_to_sync or (),
    )
    model._warmup_iterations, model.Proto().type = warmup_iterations, net_type


def Parallelize_GPU_BMUF(*args: Any, **kwargs: Any) -> None:
    kwargs["cpu_device"] = False
    Parallelize_BMUF(*args, **kwargs)


def Parallelize_CPU_BMUF(*args: Any, **kwargs: Any) -> None:
    kwargs["cpu_device"] = True
    Parallelize_BMUF(*args, **kwargs)


def _in_blocks(model: Any) -> bool:
    return hasattr(model, "_global_model_init_net")


def CreateNet(model: Any, overwrite: bool = False) -> None:
    workspace.CreateNet(model.net, overwrite)
    if _in_blocks(model):
        workspace.CreateNet(model._global_model_param_updates_net, overwrite)


def RunInitNet(model: Any) -> None:
    """Runs the init net, and creates the model's net."""
    workspace.RunNetOnce(model.param_init_net)
    if _in_blocks(model):
        workspace.RunNetOnce(model._global_model_init_net)
    CreateNet(model)


def RunNet(model: Any, num_iterations: int) -> None:
    workspace.RunNet(model.net, num_iterations)
    if _in_blocks(model):
        workspace.RunNet(model._global_model_param_updates_net)


def FinalizeAfterCheckpoint(model: Any, blobs: Iterable[Any] | None = None, cpu_mode: bool = False) -> None:
    """After a checkpoint has been loaded into the first replica, copies it to the others."""
    workspace.RunNetOnce(data_parallel.checkpoint_net(model, blobs))


def RunWarmup(model: Any) -> None:
    """Runs a BMUF model's `warmup_iterations`, and then gives all replicas the first one's parameters."""
    if _in_blocks(model) and model._warmup_iterations:
        workspace.RunNet(model.net, model._warmup_iterations)
        workspace.RunNetOnce(model._warmup_broadcast)


def AddDistributedBlobSync(model: Any, blobs: Iterable[Any]) -> None:
    """Does nothing: there are no other hosts to agree with."""


def Synchronize(model: Any, timeout_sec: int = 300) -> None:
    """Does nothing: there are no other hosts to wait for."""


def OptimizeGradientMemory(model: Any, input_shapes: Any, excluded_blobs: Any, recycle_activations: bool) -> None:
    """Does nothing: XLA plans memory when it compiles the net."""
