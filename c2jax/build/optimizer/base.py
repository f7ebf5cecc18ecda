"""What all optimizers share: a learning rate, named state, and one update for each parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from c2jax.build import reruns
from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.core.arguments import argument_hint, reject_unknown
from c2jax.build.core.iteration import BuildUniqueMutexIter
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.parameters import ParameterInfo
from c2jax.build.scopes import GPU_TYPES, CurrentDeviceScope
from c2jax.proto import DeviceOption

Kind = TypeVar("Kind", bound=type["Optimizer"])

_of_any_optimizer: set[str] = set()  # the names of their settings
_ALSO_OF_LEARNING_RATE = {"decay", "engine"}


class AuxOptimizerParams(NamedTuple):
    """An optimizer's blobs: the state of single parameters, and what all of them use."""

    local: list[Any]
    shared: list[Any]


class Optimizer:
    """Calling one appends a parameter's update to a net. A subclass writes the update in `_run`."""

    rate_name = "alpha"
    """The attribute that holds the base learning rate."""

    _settings: tuple[str, ...] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kind, names = type(self).__name__, self._settings
        if len(args) > len(names) or set(names[: len(args)]) & set(kwargs):
            raise TypeError(f"{kind} takes each of these once: {', '.join(names)}")
        given = dict(zip(names, args, strict=False)) | kwargs
        vars(self).update({name: given.pop(name, getattr(self, name)) for name in names})
        for name in given:
            if name.endswith("_options") and given[name]:
                raise ModelError(f"{kind} does not support {name}; leave it out")
            if (hint := argument_hint(name, names)) or name in _of_any_optimizer - _ALSO_OF_LEARNING_RATE:
                reject_unknown(f"{kind} has no setting {name!r}{hint}.")
        self.init_kwargs = {name: value for name, value in given.items() if not name.endswith("_options")}
        self._aux_params = AuxOptimizerParams([], [])
        self._instance_num: int | None = None
        self._lr_multiplier: Any = None
        self._local_lr_multiplier: Any = None

    def __call__(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> None:
        """`param` is a `ParameterInfo` that has its gradient, or a blob whose gradient is `grad`."""
        if grad is not None:
            param = ParameterInfo(None, BlobReference(param), grad=grad)
        if not isinstance(param, ParameterInfo) or param.grad is None:
            raise ModelError(f"parameter {str(param)!r} has no gradient; pass one, or call AddGradientOperators first")
        reruns.edit(net)
        if self._instance_num is None:
            self._instance_num = self._free_number(net)
        self._run(net, param_init_net, param)

    def _free_number(self, net: Net) -> int:
        """The first number that no other optimizer of this class has put in the names of the net's blobs."""
        names = net.UsedBlobNames()
        return next(n for n in count() if not any(f"/{type(self).__name__}_{n}_" in f"/{name}" for name in names))

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        if getattr(self, self.rate_name) < 0:
            raise ModelError(f"{self.rate_name} is {getattr(self, self.rate_name)}; optimizers take a positive rate")
        if getattr(self, self.rate_name) > 0:
            grad = self.dedup(net, getattr(self, "sparse_dedup_aggregator", None), param_info.grad)
            self._update(Step(self, net, param_init_net, param_info, grad))

    def _update(self, step: "Step") -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _run(net, param_init_net, param_info)")

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_instance_num"}

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        return self._aux_params

    def scale_learning_rate(self, scale: float) -> None:
        """Scales the rate of the updates that are added from now on."""
        setattr(self, self.rate_name, getattr(self, self.rate_name) * scale)

    def add_lr_multiplier(self, lr_multiplier: Any) -> None:
        """Multiplies the learning rate by this blob on every step."""
        self._lr_multiplier = lr_multiplier

    def _add_local_lr_multiplier(self, local_lr_multiplier: Any, is_gpu_blob: bool = False) -> None:
        """The same for one parameter's update. Users' optimizers call these two, though they are private."""
        self._local_lr_multiplier = local_lr_multiplier

    def _clear_local_lr_multiplier(self) -> None:
        self._local_lr_multiplier = None

    def create_lars_inputs(self, param_init_net: Net, weight_decay: float, trust: float, lr_max: float) -> list[Any]:
        """The constants that a Lars operator reads after the parameter and its gradient."""
        values = {"weight_decay": weight_decay, "trust": trust, "lr_max": lr_max}
        return [param_init_net.ConstantFill([], name, shape=[1], value=float(value)) for name, value in values.items()]

    def get_cpu_blob_name(self, base_str: str, node_name: str = "") -> str:
        return f"{type(self).__name__}_{self._instance_num or 0}_{base_str}{node_name}_cpu"

    def get_gpu_blob_name(self, base_str: str, gpu_id: int, node_name: str) -> str:
        return f"{type(self).__name__}_{self._instance_num or 0}_{base_str}{node_name}_gpu{gpu_id}"

    def make_unique_blob_name(self, base_str: str) -> str:
        """A name that belongs to this optimizer and to the current device."""
        device = CurrentDeviceScope() or DeviceOption()
        if device.device_type in GPU_TYPES:
            return self.get_gpu_blob_name(base_str, device.device_id, device.node_name)
        return self.get_cpu_blob_name(base_str, device.node_name)

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: Any = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        """The blobs of the learning rate and the iteration. The rate is `-base_learning_rate` times the policy."""
        name = self.make_unique_blob_name("lr") if learning_rate_blob is None else learning_rate_blob
        iteration = BuildUniqueMutexIter(param_init_net, net, iter_val=iter_val)
        if net.BlobIsDefined(name):
            lr = net.GetBlobRef(name)
        else:
            lr = net.LearningRate([iteration], name, base_lr=-float(base_learning_rate), policy=policy, **kwargs)
        for factor, scaled in ((self._lr_multiplier, "scaled_lr"), (self._local_lr_multiplier, "local_scaled_lr")):
            if factor is not None:
                lr = net.Mul([lr, factor], self.make_unique_blob_name(scaled), broadcast=1)
        return lr, iteration

    @staticmethod
    def dedup(net: Net, sparse_dedup_aggregator: str | None, grad: Any) -> Any:
        """A sparse gradient whose repeated indices are merged by "sum" or "mean". Any other is left as it is."""
        if sparse_dedup_aggregator and isinstance(grad, GradientSlice):
            return net.DeduplicateGradientSlices(grad, aggregator=sparse_dedup_aggregator)
        return grad


def settings(kind: Kind) -> Kind:
    """Makes an optimizer's annotated attributes its arguments. Other arguments go to the LearningRate operator."""
    kind._settings = tuple(kind.__annotations__)
    _of_any_optimizer.update(kind._settings)
    return kind


@dataclass(frozen=True)
class Step:
    """One parameter's update while it is being written."""

    optimizer: Any
    net: Net
    init: Net
    info: ParameterInfo
    grad: Any

    @property
    def param(self) -> BlobReference:
        return self.info.blob

    @property
    def sparse(self) -> bool:
        return isinstance(self.grad, GradientSlice)

    @property
    def grads(self) -> list[Any]:
        """The gradient as operator inputs: itself, or its indices and values."""
        return list(self.grad) if self.sparse else [self.grad]

    @property
    def shape(self) -> Sequence[int] | None:
        """The parameter's shape, where its record or its fill tells."""
        fills = (op for op in self.init.Proto().op if self.info.name in op.output)
        return self.info.shape or next((list(a.ints) for op in fills for a in op.arg if a.name == "shape"), None)

    def require(self, *, sparse: bool, what: str = "") -> None:
        if self.sparse != sparse:
            needs, has = ("sparse", "dense") if sparse else ("dense", "sparse")
            raise ModelError(
                f"{what or type(self.optimizer).__name__} needs {needs} gradients, and {self.info.name!r} has a {has} "
                "one; give that parameter another optimizer with UseOptimizer"
            )

    def name(self, suffix: str) -> Any:
        """The name of a blob that goes with the parameter.

        Most of Caffe2's optimizers apply the current name scope to it a second time. Checkpoints hold those names.
        """
        name = self.param + suffix
        return name if getattr(self.optimizer, "scoped_once", False) else str(name)

    def state(self, suffix: str, shape: Sequence[int] | None = None, like: Any = None, **fill: Any) -> Any:
        """A blob of optimizer state, by default zeros in the shape of the parameter."""
        inputs = [like or self.param] if shape is None else []
        sized = {} if shape is None else {"shape": shape}
        blob = self.init.ConstantFill(inputs, self.name(suffix), **sized, **{"value": 0.0} | fill)
        self.optimizer._aux_params.local.append(blob)
        return blob

    def row_state(self, suffix: str, **fill: Any) -> Any:
        """State with one number for each of the parameter's rows."""
        if shape := self.shape:
            return self.state(suffix, shape[:1], **fill)
        rows = self.init.Shape(self.param, self.name("_numrows"), axes=[0])
        return self.state(suffix, like=rows, input_as_shape=1, **fill)

    def constant(self, name: str, value: float) -> Any:
        """One number, named for the current device."""
        device = CurrentDeviceScope() or DeviceOption()
        name = f"{name}_{device.device_type}_{device.device_id}{device.node_name}"
        return self.init.ConstantFill([], name, shape=[1], value=float(value))

    def shared(self, blob: Any) -> Any:
        self.optimizer._aux_params.shared.append(blob)
        return blob

    def rate(self, sign: int = -1) -> tuple[Any, Any]:
        """The learning rate, with this sign and scaled by LARS if that is on, and the iteration."""
        optimizer = self.optimizer
        optimizer._add_local_lr_multiplier(self._lars())
        base = -sign * getattr(optimizer, optimizer.rate_name)
        return optimizer.build_lr(self.net, self.init, base, policy=optimizer.policy, **optimizer.init_kwargs)

    def _lars(self) -> Any:
        offset = getattr(self.optimizer, "lars", None)
        if offset is None or self.sparse:
            return None
        if offset < 0:
            raise ModelError(f"lars is {offset}; it cannot be negative")
        constants = self.optimizer.create_lars_inputs(self.init, 0, 1, np.finfo(np.float32).max)
        scale = self.optimizer.make_unique_blob_name(f"{self.param}_lars")
        return self.net.Lars([self.param, self.grad, *constants], scale, offset=float(offset), lr_min=0.0)

    def apply(
        self, op_type: str, state: Sequence[Any], inputs: Sequence[Any], extra: Sequence[Any] = (), **arguments: Any
    ) -> Any:
        """Adds `op_type(param, *state, *inputs)`, which writes the parameter, its state and the `extra` blobs."""
        return getattr(self.net, op_type)([self.param, *state, *inputs], [self.param, *state, *extra], **arguments)

    def kind(self, dense: str) -> str:
        """The name of an operator, or of its sparse variant if the gradient is sparse."""
        return "Sparse" + dense if self.sparse else dense
