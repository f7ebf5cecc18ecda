"""Blockwise model-update filtering: replicas train apart for a block of steps, and are then merged.

Their mean, less the weights that the block began with, is one step of a momentum optimizer on those weights.
"""

from collections.abc import Iterable
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.errors import ModelError
from c2jax.build.models.data_parallel import broadcast, copies_of, hand_out, replica, scope_of, stripBlobName
from c2jax.build.net import Net


def add_block_nets(
    model: Any,
    *,
    rate: float,
    momentum: float | None,
    master: int | None,
    nesterov: bool,
    reset_momentum: bool,
    also_sync: Iterable[Any],
) -> None:
    """Gives the model the nets that start the shared state, that end a block, and that end a warm-up.

    Beside each of its parameters, the master replica keeps the shared weights as `_g` and their velocity as `_v`.
    """
    devices = model.GetDevices()
    master = devices[0] if master is None else master
    if master not in devices:
        raise ModelError(f"master_device is {master}, which is not among the devices {devices}")
    momentum = 1 - 1 / len(devices) if momentum is None else float(momentum)
    init, merge, warm = Net("global_model_init"), Net("global_model"), Net("warmup-broadcast")
    for name in map(stripBlobName, model.GetParams(scope_of(model))):
        copies, own = copies_of(model, name), BlobReference(scope_of(model, master) + name)
        broadcast(model, warm, [name])
        with replica(model, master):
            shared, velocity = init.Copy(own, own + "_g"), init.ConstantFill(own, own + "_v", value=0.0)
            warm.Copy(own, shared)
            step = merge.Scale(merge.Sub([merge.Mean(copies, own), shared], own), own, scale=float(rate))
            merge.Add([merge.Scale(velocity, velocity, scale=momentum), step], velocity)
            merge.Add([shared, velocity], shared)
            if nesterov:
                previous = init.ConstantFill(own, own + "_prev", value=0.0)
                change = merge.Scale(merge.Sub([velocity, previous], previous), previous, scale=momentum)
                merge.Sub([shared, change], shared)
                merge.Copy(velocity, previous)
            merge.Copy(shared, own)
        hand_out(model, merge, own, copies)
    broadcast(model, merge, map(str, also_sync))
    for op in model.Proto().op if reset_momentum else ():
        if op.type == "MomentumSGDUpdate":
            state = BlobReference(op.input[1])
            merge.ConstantFill(state, state, value=0.0, device_option=op.device_option)
    model._global_model_init_net, model._global_model_param_updates_net, model._warmup_broadcast = init, merge, warm
