"""Data parallelism as Caffe2 writes it: one replica of the model for each device, all in one net.

The net is an ordinary one. `c2jax.backends.sharded.replicas` finds the replicas again, and gives each a device.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import chain, pairwise
from typing import Any

from c2jax.build import reruns
from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.core import rewrite
from c2jax.build.core.arguments import MakeArgument
from c2jax.build.core.operators import CreateOperator, DeviceOption
from c2jax.build.deploy.extraction import ExtractPredictorNet as _extract
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.scopes import GPU_TYPES, CurrentDeviceScope, DeviceScope, EmptyNameScope, NameScope
from c2jax.proto import OperatorDef
from c2jax.proto.caffe2_pb2 import PROTO_IDEEP

Builder = Callable[..., Any]


def parallelize(
    model: Any,
    inputs: Builder,
    forward: Builder,
    *,
    devices: Sequence[int],
    device_type: int,
    update: Builder | None,
    optimizer: Builder | None,
    post_sync: Builder | None,
    before_gradients: Builder | None,
    transform: Builder | None,
    broadcast_computed_params: bool,
    use_nccl: bool,
    shared_model: bool,
    combine_spatial_bn: bool,
) -> None:
    """`caffe2.python.data_parallel_model.Parallelize` describes the arguments."""
    if update and optimizer:
        raise ModelError("give param_update_builder_fun or optimizer_builder_fun, not both")
    if shared_model and device_type in GPU_TYPES:
        raise ModelError("GPUs cannot share one copy of the parameters; leave out shared_model, or pass cpu_device")
    _assign(model, devices, device_type, shared_model)
    training = bool(update or optimizer)
    losses = _add_forward(model, inputs, forward, combine_spatial_bn)
    if before_gradients:
        before_gradients(model)
    if training:
        model.AddGradientOperators({loss: _seed(model, device, loss) for device, loss in losses})
    _index(model, losses)
    if transform:
        transform(model, len(devices), model._device_prefix, device_type)
    if not training:
        return
    if broadcast_computed_params:
        broadcast(model, model.net, map(stripBlobName, model.GetComputedParams(scope_of(model))), use_nccl)
    _sum_gradients(model, use_nccl)
    shared = _share_parameters(model) if shared_model else set()
    if optimizer:
        model._optimizer = optimizer(model)
    elif update:
        _on_each(model, update, devices[:1] if shared_model else devices)
    broadcast(model, model.param_init_net, [name for name in _state(model) if name not in shared])
    if post_sync:
        _on_each(model, post_sync, devices)


def train_apart(
    model: Any, inputs: Builder, forward: Builder, update: Builder, devices: Sequence[int], device_type: int
) -> None:
    """Replicas that each learn from their own gradients, and so drift apart."""
    _assign(model, devices, device_type, shared_model=False)
    losses = _add_forward(model, inputs, forward, combine=False)
    model.AddGradientOperators({loss: _seed(model, device, loss) for device, loss in losses})
    _index(model, losses, with_gradients=False)
    _on_each(model, update, devices)


def _assign(model: Any, devices: Sequence[int], device_type: int, shared_model: bool) -> None:
    if not devices or len(set(devices)) < len(devices):
        raise ModelError(f"devices must list at least one number, and none twice, but is {list(devices)}")
    reruns.edit(model)
    model._devices, model._device_type, model._device_prefix = list(devices), device_type, _prefix(device_type)
    model._shared_model, model._optimizer = shared_model, None


def _index(model: Any, losses: Sequence[tuple[int, Any]], with_gradients: bool = True) -> None:
    """The tables in which scripts look up a replica's blobs, though their names are private."""
    first, devices = scope_of(model), model._devices
    model._losses_by_gpu = {device: [loss for owner, loss in losses if owner == device] for device in devices}
    model._computed_param_names = list(map(stripBlobName, model.GetComputedParams(first)))
    model._param_names = list(map(stripBlobName, model.GetAllParams(first)))
    params = {name: dict(zip(devices, copies_of(model, name), strict=True)) for name in model._param_names}
    grads = {
        stripBlobName(model.param_to_grad[first + name]): {d: model.param_to_grad.get(p) for d, p in copies.items()}
        for name, copies in params.items()
        if with_gradients and first + name in model.param_to_grad
    }
    model._grad_names, model._device_grouped_blobs = list(grads), params | grads


def _prefix(device_type: int) -> str:
    return "gpu" if device_type in GPU_TYPES else "ideep" if device_type == PROTO_IDEEP else "cpu"


def scope_of(model: Any, device: int | None = None) -> str:
    """The name scope of a replica, by default the first."""
    first = model.GetDevices()[0]
    return f"{model._device_prefix}_{first if device is None else device}/"


def copies_of(model: Any, name: str) -> list[BlobReference]:
    return [BlobReference(scope_of(model, device) + name) for device in model.GetDevices()]


@contextmanager
def replica(model: Any, device: int) -> Iterator[None]:
    with DeviceScope(DeviceOption(model._device_type, device)), NameScope(scope_of(model, device).rstrip("/")):
        yield


def _on_each(model: Any, build: Builder, devices: Iterable[int]) -> None:
    for device in devices:
        with replica(model, device):
            build(model)


def _add_forward(model: Any, inputs: Builder, forward: Builder, combine: bool) -> list[tuple[int, Any]]:
    """All input operators go first: many run on the host, and would cut the replicas into separate programs."""
    start, losses, reads, passes = len(model.Proto().op), [], [], []
    for device in model._devices:
        with replica(model, device):
            first = len(model.Proto().op)
            inputs(model)
            middle = len(model.Proto().op)
            made = forward(model, 1 / len(model._devices))
        losses += [(device, loss) for loss in (made if isinstance(made, list | tuple) else [made]) if loss is not None]
        reads += deepcopy(model.Proto().op[first:middle])
        passes.append(deepcopy(model.Proto().op[middle:]))
    del model.Proto().op[start:]
    model.net.extend_ops([*reads, *(_with_combined_statistics(passes) if combine else chain(*passes))])
    return losses


def _with_combined_statistics(passes: Sequence[Sequence[OperatorDef]]) -> Iterator[OperatorDef]:
    """The replicas' operators, with each SpatialBN taking the sums over all their batches."""

    def trains(op: OperatorDef) -> bool:
        return op.type == "SpatialBN" and not any(arg.name == "is_test" and arg.i for arg in op.arg)

    cuts = [[0, *(i for i, op in enumerate(ops) if trains(op)), len(ops)] for ops in passes]
    if len(set(map(len, cuts))) > 1:
        raise ModelError("combine_spatial_bn needs the same SpatialBN operators in every replica")
    runs = [[ops[a:b] for a, b in pairwise(at)] for ops, at in zip(passes, cuts, strict=True)]
    for index, pieces in enumerate(zip(*runs, strict=True)):
        if index and len(passes) > 1:
            yield from _combine([piece[0] for piece in pieces])
        yield from chain(*pieces)


def _combine(norms: Sequence[OperatorDef]) -> Iterator[OperatorDef]:
    """The operators that sum the statistics over all replicas. Each of `norms` is edited to read those sums."""
    names = [[f"{op.output[0]}_{total}" for total in ("sums", "sumsq")] for op in norms]
    for op, sums in zip(norms, names, strict=True):
        order = [arg for arg in op.arg if arg.name == "order"]
        yield OperatorDef(
            type="ChannelStats", input=op.input[:1], output=sums, arg=order, device_option=op.device_option
        )
        op.input.extend(f"{name}_combined" for name in sums)
        op.arg.append(MakeArgument("num_batches", len(norms)))
    for parts in zip(*names, strict=True):
        outputs = [f"{name}_combined" for name in parts]
        yield OperatorDef(type="NCCLAllreduce", input=parts, output=outputs, device_option=norms[0].device_option)


def _seed(model: Any, device: int, loss: Any) -> BlobReference:
    with replica(model, device):
        return model.net.ConstantFill([BlobReference(loss)], BlobReference(f"{loss}_grad"), value=1.0)


def broadcast(model: Any, net: Net, names: Iterable[str], use_nccl: bool = False) -> None:
    """Copies blobs, named without their scope, from the first replica to the others."""
    for copies in (copies_of(model, name) for name in names):
        if use_nccl and model._device_type in GPU_TYPES and len(copies) > 1:
            _add(model, net, "NCCLBroadcast", copies, copies, root=0)
        else:
            hand_out(model, net, copies[0], copies)


def hand_out(model: Any, net: Net, source: Any, copies: Sequence[Any]) -> None:
    for device, copy in zip(model._devices, copies, strict=True):
        if copy != source:
            _add(model, net, "Copy", [source], [copy], device)


def _add(model: Any, net: Net, kind: str, xs: Any, ys: Any, device: int | None = None, **arguments: Any) -> None:
    option = DeviceOption(model._device_type, model._devices[0] if device is None else device)
    with EmptyNameScope():
        net.extend_ops([CreateOperator(kind, list(xs), list(ys), device_option=option, **arguments)])


def _sum_gradients(model: Any, use_nccl: bool) -> None:
    """Dense gradients are added, and sparse ones joined. Parameters may have a gradient or its indices in common."""
    dense: dict[tuple[Any, ...], None] = {}
    sparse: dict[tuple[Any, ...], None] = {}
    for name in map(stripBlobName, model.GetParams(scope_of(model)) if len(model._devices) > 1 else ()):
        grads = [model.param_to_grad.get(param) for param in copies_of(model, name)]
        if len({type(grad) for grad in grads}) > 1:
            raise ModelError(f"parameter {name!r} must have the same kind of gradient in every replica")
        if isinstance(grads[0], GradientSlice):
            sparse |= dict.fromkeys(zip(*grads, strict=True))
        elif grads[0] is not None:
            dense[tuple(grads)] = None
    for parts in reversed(dense):  # the order in which they become ready
        if use_nccl and model._device_type in GPU_TYPES:
            _add(model, model.net, "NCCLAllreduce", parts, parts)
            continue
        _add(model, model.net, "Sum", parts, parts[:1])
        if not model._shared_model:
            hand_out(model, model.net, parts[0], parts)
    for parts in sparse:
        if len(set(parts)) < len(parts):
            raise ModelError(f"the replicas all look up {str(parts[0])!r}; give each a copy under its own name scope")
        _add(model, model.net, "Concat", parts, [f"{parts[0]}_concat", f"{parts[0]}_splitinfo"], axis=0)
        hand_out(model, model.net, f"{parts[0]}_concat", parts)


def _share_parameters(model: Any) -> set[str]:
    """Makes all replicas read the first one's parameters, and returns the names of those without their scope."""
    names = set(map(stripBlobName, model.GetParams(scope_of(model))))
    first = {str(copy): scope_of(model) + name for name in names for copy in copies_of(model, name)[1:]}
    kept = deepcopy([op for op in model.InitProto().op if first.keys().isdisjoint(op.output)])
    del model.InitProto().op[:]
    model.param_init_net.extend_ops(kept)
    for net in model.InitProto(), model.Proto():
        rewrite.rename(net, lambda name: first.get(name, name))
        net.external_input[:] = dict.fromkeys(net.external_input)
    for params in model.params, model.weights, model.biases:
        params[:] = [param for param in params if param not in first]
    model.param_to_grad = {param: grad for param, grad in model.param_to_grad.items() if param not in first}
    return names


def _state(model: Any) -> list[str]:
    """What the init net makes for every replica, without the scope."""
    made = dict.fromkeys(name for op in model.InitProto().op for name in op.output)
    names = [stripBlobName(name) for name in made if name.startswith(scope_of(model))]
    return [name for name in names if all(copy in made for copy in copies_of(model, name))]


def stripBlobName(param: Any) -> str:
    """A blob's name without its replica's scope."""
    if isinstance(param, GradientSlice):
        return ":".join(map(stripBlobName, param))
    return str(param).partition("/")[2] or str(param)


def GetCheckpointParams(model: Any) -> set[Any]:
    """What training needs in order to resume: the first replica's parameters and state, and the step counters."""
    made = {name for op in model.InitProto().op for name in op.output if name.startswith(scope_of(model))}
    counters = {op.output[0] for op in model.Proto().op if op.type in ("Iter", "AtomicIter")}
    made |= {name for name in counters if not name.startswith(f"{model._device_prefix}_")}
    return set(map(BlobReference, made))


def checkpoint_net(model: Any, blobs: Iterable[Any] | None) -> Net:
    """A net that copies the first replica's state to the other replicas. `blobs` may name any replica's copies."""
    scopes = tuple(scope_of(model, device) for device in model.GetDevices())
    names = _state(model) if blobs is None else [stripBlobName(blob) for blob in blobs if str(blob).startswith(scopes)]
    broadcast(model, net := Net("checkpoint_sync_net"), dict.fromkeys(names))
    return net


def GetLearningRateBlobNames(model: Any) -> list[str]:
    """The blobs that the model's LearningRate operators write."""
    return [op.output[0] for op in model.Proto().op if op.type == "LearningRate"]


def AddBlobSync(model: Any, blobs: Iterable[Any], net: Net | None = None) -> None:
    """On each run, copies these blobs, named without a scope, from the first replica to the others."""
    broadcast(model, model.net if net is None else net, map(str, blobs))


def ConvertNetForDevice(net: Net, device: Any = None) -> Net:
    """A copy of a net for one replica: that of `device`, or else of the current device scope."""
    device = CurrentDeviceScope() if device is None else device
    if device is None:
        raise ModelError("there is no device to convert the net for; pass one, or call this under a DeviceScope")
    proto = deepcopy(net.Proto())
    rewrite.rename(proto, lambda name: f"{_prefix(device.device_type)}_{device.device_id}/{name}")
    for op in proto.op:
        op.device_option.CopyFrom(device)
    return Net(proto, inplace=True)


def ExtractPredictorNet(
    model: Any, inputs: Iterable[Any], outputs: Iterable[Any], device: Any
) -> tuple[Net, list[str]]:
    """The first replica's forward net, whose inputs and outputs have no scope, and the names of its parameters."""
    ins, outs = ({scope_of(model) + str(blob): str(blob) for blob in blobs} for blobs in (inputs, outputs))
    proto = deepcopy(model.Proto())
    del proto.op[:]
    proto.op.extend(op for op in model.Proto().op if any(name.startswith(scope_of(model)) for name in op.output))
    return _extract(proto, ins, outs, device, ins | outs)
