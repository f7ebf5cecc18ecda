"""Clips each parameter's gradient by itself. For one norm over all of them, see `max_gradient_norm` in `build_*`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.optimizer.builders import get_param_device, reject_if_applied
from c2jax.build.scopes import DeviceScope
from c2jax.errors import listing
from c2jax.proto import DeviceOption, caffe2_pb2

__all__ = ["GradientClipping", "NetModifier"]


class NetModifier(ABC):
    """Calling one appends operators to a net. A subclass writes them in `modify_net`."""

    @abstractmethod
    def modify_net(self, net: Net, *args: Any, **kwargs: Any) -> None: ...

    def __call__(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, DeviceOption] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        self.modify_net(
            net,
            init_net=init_net,
            grad_map=grad_map,
            blob_to_device=blob_to_device,
            modify_output_record=modify_output_record,
        )


@dataclass
class GradientClipping(NetModifier):
    """`GradientClipping("by_norm", clip_threshold=1.0)(model.net, grad_map=model.param_to_grad)`.

    "by_norm" scales a gradient down to the threshold, times the parameter's norm with `use_parameter_norm`.
    "by_value" clamps each element. Sparse gradients are left as they are.
    """

    L1_NORM: ClassVar = "l1_norm"
    L2_NORM: ClassVar = "l2_norm"
    BY_NORM: ClassVar = "by_norm"
    BY_VALUE: ClassVar = "by_value"

    grad_clip_method: str
    clip_norm_type: str = "l2_norm"
    clip_threshold: float = 0.1
    use_parameter_norm: bool = False
    compute_norm_ratio: bool = False
    clip_max: float = 1
    clip_min: float = -1
    blobs_to_include: Collection[Any] | None = None
    blobs_to_exclude: Collection[Any] | None = None

    def __post_init__(self) -> None:
        if self.grad_clip_method not in (self.BY_NORM, self.BY_VALUE):
            raise ModelError(f"grad_clip_method is 'by_norm' or 'by_value', not {self.grad_clip_method!r}")
        if self.clip_norm_type not in (None, self.L1_NORM, self.L2_NORM):
            raise ModelError(f"clip_norm_type is 'l1_norm' or 'l2_norm', not {self.clip_norm_type!r}")

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, DeviceOption] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        if grad_map is None:
            raise ModelError("gradient clipping needs grad_map; pass model.param_to_grad")
        params = list(grad_map if self.blobs_to_include is None else self.blobs_to_include)
        if missing := [str(param) for param in params if param not in grad_map]:
            raise ModelError(f"cannot clip {listing(missing)}: grad_map has only {listing(map(str, grad_map))}")
        reject_if_applied(net, {param: grad_map[param] for param in params}, "gradient clipping")
        cpu = DeviceOption(device_type=caffe2_pb2.PROTO_CPU)
        for param in params:
            grad = grad_map[param]
            if isinstance(grad, GradientSlice) or param in (self.blobs_to_exclude or ()):
                continue
            with DeviceScope(get_param_device(param, grad, blob_to_device, cpu)):
                if self.grad_clip_method == self.BY_VALUE:
                    net.Clip(grad, grad, min=float(self.clip_min), max=float(self.clip_max))
                else:
                    self._clip_norm(net, BlobReference(param), grad)

    def _clip_norm(self, net: Net, param: BlobReference, grad: Any) -> None:
        norms = [self._norm(net, blob) for blob in ([grad, param] if self.use_parameter_norm else [grad])]
        if self.use_parameter_norm and self.compute_norm_ratio:
            net.Div(norms, net.NextScopedBlob(f"{param}_norm_ratio"))
        net.ClipTensorByScaling([grad, *norms], grad, threshold=float(self.clip_threshold))

    def _norm(self, net: Net, blob: Any) -> Any:
        p = 1 if self.clip_norm_type == self.L1_NORM else 2
        total = net.LpNorm(blob, net.NextScopedBlob(f"{blob}_l{p}_norm"), p=p)
        return total if p == 1 else net.Pow(total, exponent=0.5)
