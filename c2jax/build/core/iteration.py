"""The step counter that a model's optimizers share."""

from typing import Any

from c2jax.build.blobs import BlobReference, ScopedName
from c2jax.build.core.arguments import in_script
from c2jax.build.core.operators import DeviceOption
from c2jax.build.net import Net
from c2jax.build.scopes import DeviceScope
from c2jax.proto import TensorProto, caffe2_pb2

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"


def BuildUniqueMutexIter(
    init_net: Net, net: Net, iter: Any = None, iter_mutex: Any = None, iter_val: int = 0
) -> BlobReference:
    """A counter that starts at `iter_val` and goes up by one on each run of `net`. It is made only once."""
    name = OPTIMIZER_ITERATION_NAME if iter is None else iter
    if init_net.BlobIsDefined(name):
        return init_net.GetBlobRef(name)
    # Under a name scope Caffe2 misses its own counter, and so advances it once for each parameter.
    if not in_script() and init_net.BlobIsDefined(scoped := ScopedName(str(name))):
        return init_net.GetBlobRef(scoped)
    with DeviceScope(DeviceOption(caffe2_pb2.PROTO_CPU, extra_info=["device_type_override:cpu"])):
        counter = init_net.ConstantFill([], name, shape=[1], value=iter_val, dtype=TensorProto.INT64)
        mutex = init_net.CreateMutex([], ITERATION_MUTEX_NAME if iter_mutex is None else iter_mutex)
        net.AtomicIter([mutex, counter], counter)
    return counter
