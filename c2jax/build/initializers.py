"""Initializers write the operators that give a parameter its first value."""

from collections.abc import Mapping, Sequence
from typing import Any

from c2jax.build.blobs import BlobReference, ScopedBlobReference
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.parameters import ParameterInfo
from c2jax.proto.caffe2_pb2 import TensorProto

__all__ = [
    "ExternalInitializer",
    "Initializer",
    "PseudoFP16Initializer",
    "ReversePseudoFP16Initializer",
    "update_initializer",
]

Fill = tuple[str, Mapping[str, Any]]
"""A fill operator's name and its arguments."""


def constant(value: float) -> Fill:
    return "ConstantFill", {"value": float(value)}


def uniform(limit: float) -> Fill:
    return "UniformFill", {"min": -limit, "max": limit}


class Initializer:
    """Fills the parameter with one operator, as in `Initializer("GaussianFill", std=0.01)`."""

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs: Mapping[str, Any] = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        """Chooses the operator of an initializer that was made without one."""
        if self.operator_name is not None:
            raise ModelError(f"this initializer already fills with {self.operator_name}; make a new one")
        self.operator_name, self.operator_kwargs = operator_name, kwargs

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        return ParameterInfo(None, self._fill(param_name, init_net, shape), shape=shape)

    def _fill(self, name: Any, init_net: Net, shape: Sequence[int]) -> Any:
        if self.operator_name is None:
            raise ModelError(f"the initializer of {str(name)!r} has no operator; use Initializer('XavierFill')")
        return getattr(init_net, self.operator_name)([], name, shape=shape, **self.operator_kwargs)


class PseudoFP16Initializer(Initializer):
    """A float16 parameter with a float32 master copy, `<name>_fp32`, for the optimizer to update."""

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        full = self._fill(param_name + "_fp32", init_net, shape)
        half = init_net.FloatToHalf(full, param_name)
        return ParameterInfo(None, half, shape=shape, blob_copy={TensorProto.FLOAT: full})


class ReversePseudoFP16Initializer(Initializer):
    """A float32 parameter with a float16 copy, `<name>_fp16`."""

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        full = self._fill(param_name, init_net, shape)
        half = init_net.FloatToHalf(full, param_name + "_fp16")
        return ParameterInfo(None, full, shape=shape, blob_copy={TensorProto.FLOAT16: half})


class ExternalInitializer:
    """Writes nothing: the value comes from a checkpoint or from another model."""

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        blob = param_name if isinstance(param_name, BlobReference) else ScopedBlobReference(param_name)
        return ParameterInfo(None, BlobReference(str(blob), init_net), shape=shape)


def update_initializer(
    initializer_class: type[Initializer] | None,
    operator_name_and_kwargs: Fill | None,
    default_operator_name_and_kwargs: Fill,
) -> Initializer:
    """An initializer of the given class (or the plain one) for the given fill (or the default one)."""
    name, arguments, *_ = operator_name_and_kwargs or default_operator_name_and_kwargs
    return (initializer_class or Initializer)(name, **arguments)
