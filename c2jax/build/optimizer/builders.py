"""Applies an optimizer to every parameter of a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from c2jax.build import reruns
from c2jax.build.backward import GradientSlice
from c2jax.build.core.arguments import reject
from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ModelHelper
from c2jax.build.net import Net
from c2jax.build.optimizer.base import Optimizer
from c2jax.build.optimizer.rules import FtrlOptimizer, WeightDecayBuilder, YellowFinOptimizer
from c2jax.build.scopes import DeviceScope, NameScope
from c2jax.proto import DeviceOption

LR_INJECTION = "lr_injection"
"""The blob that scales the learning rate of a model built with `allow_lr_injection`."""


def blob_devices(model: ModelHelper) -> dict[str, DeviceOption]:
    """The device of the operator that writes each blob. A parameter's fill decides for the parameter."""
    ops = (*model.Proto().op, *model.InitProto().op)
    return {name: op.device_option for op in ops for name in op.output}


def get_param_device(
    param_name: Any, grad: Any, param_to_device: Mapping[str, Any] | None = None, default_device: Any = None
) -> Any:
    """The device of a parameter, else that of its gradient, else the default."""
    known = param_to_device or {}
    blobs = (param_name, *(reversed(grad) if isinstance(grad, GradientSlice) else [grad]))
    device = next((known[str(blob)] for blob in blobs if str(blob) in known), default_device)
    if device is None:
        raise ModelError(f"no operator writes {str(param_name)!r} or its gradient, so its device is unknown")
    return device


def optimize(
    model: ModelHelper,
    optimizer: Optimizer,
    weights_only: bool = False,
    use_param_info_optim: bool = True,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
) -> Optimizer:
    """Appends each parameter's update. A parameter that was made under `UseOptimizer` keeps its own optimizer."""
    reruns.edit(model.net)
    model.Validate()
    devices = blob_devices(model)
    infos = [info for info in model.GetOptimizationParamInfo() if not weights_only or info.blob in model.weights]
    if isinstance(optimizer, WeightDecayBuilder):
        reject_if_applied(model.net, {info.blob: info.grad for info in infos}, "weight decay")
    scaled = max_gradient_norm is not None or allow_lr_injection or getattr(optimizer, "policy", "fixed") != "fixed"
    if scaled and isinstance(optimizer, FtrlOptimizer | YellowFinOptimizer):
        reject(
            ModelError(
                f"{type(optimizer).__name__} keeps no learning rate in a blob, so policy, max_gradient_norm and "
                "allow_lr_injection have no effect; leave them out, and clip with GradientClipping"
            )
        )
    scale = None
    if max_gradient_norm is not None and infos:
        scale = _norm_ratio(model, [info.grad for info in infos], max_gradient_norm)
    if allow_lr_injection:
        injected = model.param_init_net.ConstantFill([], LR_INJECTION, shape=[1], value=1.0)
        scale = injected if scale is None else model.net.Mul([scale, injected], "lr_multiplier", broadcast=1)
    optimizer.add_lr_multiplier(scale)
    for info in infos:
        chosen = info.optimizer if use_param_info_optim and info.optimizer else optimizer
        with DeviceScope(get_param_device(info.name, info.grad, devices, DeviceOption())):
            chosen(model.net, model.param_init_net, info)
    return optimizer


def reject_if_applied(net: Net, grads: Mapping[Any, Any], what: str) -> None:
    """A change to a gradient does nothing once an optimizer has used that gradient."""
    pairs = {(str(param), str(grad)) for param, grad in grads.items()}
    for op in net.Proto().op:
        if late := [param for param in op.output for grad in op.input if (param, grad) in pairs]:
            reject(ModelError(f"{what} comes after the update of {late[0]!r}; add it before the optimizer is built"))
            return


def _norm_ratio(model: ModelHelper, grads: Sequence[Any], most: float) -> Any:
    """`most / max(most, norm)`, where the norm is that of all the gradients together."""
    net = model.net
    with NameScope("norm_clipped_grad_update"):
        values = [grad.values if isinstance(grad, GradientSlice) else grad for grad in grads]
        squares = [net.SumSqrElements(value, f"grad_{i}_squared_sum") for i, value in enumerate(values)]
        norm = net.Pow(net.Sum(squares, "grad_squared_full_sum"), "global_norm", exponent=0.5)
        limit = model.param_init_net.ConstantFill([], "clip_norm", shape=[], value=float(most))
        return net.Div([limit, net.Max([norm, limit], "max_norm")], "norm_ratio")


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Adds `weight_decay * w` to the gradient of each of `model.weights`. Call it before building the optimizer."""
    optimize(model, WeightDecayBuilder(weight_decay), weights_only=True, use_param_info_optim=False)


def builder(kind: Callable[..., Optimizer]) -> Callable[..., Optimizer]:
    """The `build_*` function of an optimizer class."""

    def build(
        model: ModelHelper,
        base_learning_rate: float | None = None,
        *,
        max_gradient_norm: float | None = None,
        allow_lr_injection: bool = False,
        parameters: Any = None,  # Caffe2 takes it and ignores it.
        **settings: Any,
    ) -> Optimizer:
        """Makes the optimizer from `settings`, appends its updates to the model, and returns it."""
        optimizer = kind(**settings) if base_learning_rate is None else kind(base_learning_rate, **settings)
        return optimize(model, optimizer, max_gradient_norm=max_gradient_norm, allow_lr_injection=allow_lr_injection)

    return build
