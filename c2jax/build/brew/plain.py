"""Helpers without parameters."""

from collections.abc import Sequence
from typing import Any

from c2jax.build.brew.scoping import Helper, helper
from c2jax.build.core.operators import DeviceOption
from c2jax.build.errors import ModelError
from c2jax.build.execution.branches import add_if_op, add_while_op
from c2jax.build.model_helper import ModelHelper
from c2jax.build.optimizer.builders import reject_if_applied
from c2jax.proto.caffe2_pb2 import PROTO_CPU, TensorProto

__all__ = [
    "accuracy",
    "add_weight_decay",
    "arg_min",
    "average_pool",
    "batch_mat_mul",
    "concat",
    "cond",
    "db_input",
    "depth_concat",
    "dropout",
    "fused_8bit_rowwise_quantized_to_float",
    "image_input",
    "iter",
    "loop",
    "lrn",
    "mat_mul",
    "max_pool",
    "max_pool_with_index",
    "reduce_sum",
    "relu",
    "softmax",
    "sparse_lengths_sum_4bit_rowwise_sparse",
    "sub",
    "sum",
    "tanh",
    "transpose",
    "video_input",
]


def _one_operator(name: str, op_type: str, *, cudnn: bool = False) -> Helper:
    """A helper that adds one operator and returns its output."""

    def add(model: ModelHelper, blob_in: Any, blob_out: Any = None, **kwargs: Any) -> Any:
        if cudnn and kwargs.pop("use_cudnn", False):
            kwargs["engine"] = "CUDNN"
        return getattr(model.net, op_type)(blob_in, blob_out, **kwargs)

    add.__name__ = add.__qualname__ = name
    add.__doc__ = f"Adds a {op_type} operator."
    return helper(add)


arg_min = _one_operator("arg_min", "ArgMin")
average_pool = _one_operator("average_pool", "AveragePool", cudnn=True)
mat_mul = _one_operator("mat_mul", "MatMul")
max_pool = _one_operator("max_pool", "MaxPool", cudnn=True)
reduce_sum = _one_operator("reduce_sum", "ReduceSum")
relu = _one_operator("relu", "Relu", cudnn=True)
softmax = _one_operator("softmax", "Softmax", cudnn=True)
sparse_lengths_sum_4bit_rowwise_sparse = _one_operator(
    "sparse_lengths_sum_4bit_rowwise_sparse", "SparseLengthsSum4BitRowwiseSparse"
)
sub = _one_operator("sub", "Sub")
sum = _one_operator("sum", "Sum")
tanh = _one_operator("tanh", "Tanh", cudnn=True)
transpose = _one_operator("transpose", "Transpose", cudnn=True)
video_input = _one_operator("video_input", "VideoInput")


@helper
def batch_mat_mul(
    model: ModelHelper, blob_in: Any, blob_out: Any, enable_tensor_core: bool = False, **kwargs: Any
) -> Any:
    """Adds a BatchMatMul operator."""
    if enable_tensor_core:
        kwargs["engine"] = "TENSORCORE"
    return model.net.BatchMatMul(blob_in, blob_out, **kwargs)


@helper
def fused_8bit_rowwise_quantized_to_float(model: ModelHelper, blob_in: Any, blob_out: Any) -> Any:
    """The floats that a table of 8-bit rows stands for."""
    return model.net.Fused8BitRowwiseQuantizedToFloat(blob_in, blob_out)


@helper
def max_pool_with_index(model: ModelHelper, blob_in: Any, blob_out: Any, order: str = "NCHW", **kwargs: Any) -> Any:
    """`max_pool`, which also writes the place of each maximum to `<out>_index`."""
    return model.net.MaxPoolWithIndex(blob_in, [blob_out, blob_out + "_index"], order=order, **kwargs)[0]


@helper
def lrn(model: ModelHelper, blob_in: Any, blob_out: Any, use_cudnn: bool = False, **kwargs: Any) -> Any:
    """Local response normalization."""
    return model.net.LRN(blob_in, [blob_out, "_" + blob_out + "_scale"], **kwargs)[0]


@helper
def dropout(model: ModelHelper, blob_in: Any, blob_out: Any, use_cudnn: bool = False, **kwargs: Any) -> Any:
    """Dropout, which must be told `is_test`."""
    if "is_test" not in kwargs:
        raise ModelError("brew.dropout needs is_test=False for training or is_test=True for testing")
    kwargs["engine"] = "CUDNN" if use_cudnn else "DEFAULT"
    return model.net.Dropout(blob_in, [blob_out, "_" + blob_out + "_mask"], **kwargs)[0]


@helper
def concat(model: ModelHelper, blobs_in: Sequence[Any], blob_out: Any, **kwargs: Any) -> Any:
    """Joins blobs along `axis`, or else along the channels."""
    if kwargs.get("axis") is not None:
        kwargs.pop("order", None)
    return model.net.Concat(blobs_in, [blob_out, "_" + blob_out + "_concat_dims"], **kwargs)[0]


depth_concat = concat


@helper
def iter(model: ModelHelper, blob_out: Any, **kwargs: Any) -> Any:
    """A counter of the net's runs."""
    on_cpu = kwargs | {"device_option": DeviceOption(PROTO_CPU)}
    model.param_init_net.ConstantFill([], blob_out, shape=[1], value=0, dtype=TensorProto.INT64, **on_cpu)
    return model.net.Iter(blob_out, blob_out, **kwargs)


@helper
def accuracy(model: ModelHelper, blob_in: Sequence[Any], blob_out: Any, top_k: int = 1, **kwargs: Any) -> Any:
    """The share of `[scores, labels]` rows whose label is among the `top_k` scores."""
    return model.net.Accuracy(blob_in, blob_out, **({} if top_k == 1 else {"top_k": top_k}))


@helper
def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Adds `weight_decay * w` to the gradient of each of `model.weights` under the current name scope."""
    if weight_decay <= 0:
        return
    grads = {w: model.param_to_grad[w] for w in model.GetParams() if w in model.weights and w in model.param_to_grad}
    reject_if_applied(model.net, grads, "weight decay")
    rate = model.param_init_net.ConstantFill([], "wd", shape=[1], value=float(weight_decay))
    one = model.param_init_net.ConstantFill([], "ONE", shape=[1], value=1.0)
    for weight, grad in grads.items():
        model.net.WeightedSum([grad, one, weight, rate], grad)


@helper
def db_input(model: ModelHelper, blobs_out: Sequence[Any], batch_size: int, db: str, db_type: str) -> Any:
    """Reads the next batch of a database of TensorProtos on every run."""
    return ModelHelper.TensorProtosDBInput(model, [], blobs_out, batch_size, db, db_type)


@helper
def image_input(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Sequence[Any],
    order: str = "NCHW",
    use_gpu_transform: bool = False,
    **kwargs: Any,
) -> Any:
    """Reads the next batch of images, in the given order, and their labels on every run. It must be told `is_test`."""
    if "is_test" not in kwargs:
        raise ModelError("brew.image_input needs is_test=False for training or is_test=True for testing")
    if order != "NCHW":
        return model.net.ImageInput(blob_in, blob_out, **kwargs)
    if use_gpu_transform:  # with which the operator itself puts the channels first
        return model.net.ImageInput(blob_in, blob_out, use_gpu_transform=1, **kwargs)
    images, *labels = model.net.ImageInput(blob_in, [blob_out[0] + "_nhwc", *blob_out[1:]], **kwargs)
    return model.net.NHWC2NCHW(images, blob_out[0]), *labels


@helper
def cond(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Sequence[Any],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Runs one model's net or the other's. The branches see and change only `external_blobs`."""
    add_if_op(model.net, cond_blob, external_blobs, then_model.net, else_model.net if else_model else None)


@helper
def loop(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Sequence[Any],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Runs `loop_model`'s net while `cond_blob` holds. `cond_model`'s net runs before each test."""
    add_while_op(model.net, cond_blob, external_blobs, loop_model.net, cond_model.net if cond_model else None)
