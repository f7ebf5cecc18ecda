"""`caffe2.python.modeling.initializers`."""

from c2jax.build.blobs import BlobReference, ScopedBlobReference
from c2jax.build.initializers import (
    ExternalInitializer,
    Initializer,
    PseudoFP16Initializer,
    ReversePseudoFP16Initializer,
    update_initializer,
)
from c2jax.build.parameters import ParameterInfo
from c2jax.compat.python.core import DataType

__all__ = [
    "BlobReference",
    "DataType",
    "ExternalInitializer",
    "Initializer",
    "ParameterInfo",
    "PseudoFP16Initializer",
    "ReversePseudoFP16Initializer",
    "ScopedBlobReference",
    "update_initializer",
]
