"""`caffe2.python.muji`."""

from c2jax.build.models.collectives import Allreduce, OnCPU, OnGPU

__all__ = [
    "Allreduce",
    "Allreduce2",
    "Allreduce4",
    "Allreduce4Group2",
    "Allreduce8",
    "AllreduceFallback",
    "OnCPU",
    "OnGPU",
]

# These differ in the route that the data takes between GPUs, which XLA chooses.
Allreduce2 = Allreduce4 = Allreduce4Group2 = Allreduce8 = AllreduceFallback = Allreduce
