"""The older way to write `brew` calls: `model.Conv(...)` for `brew.conv(model, ...)`."""

from typing import Any

from c2jax.build import brew
from c2jax.build.errors import ModelError
from c2jax.build.initializers import Fill
from c2jax.build.model_helper import ModelHelper
from c2jax.proto.caffe2_pb2 import PROTO_CPU, PROTO_CUDA, DeviceOption

__all__ = ["CNNModelHelper"]


def _setting(name: str) -> property:
    """An attribute that is kept in the model's `arg_scope`, where the helpers find it."""

    def settings(model: ModelHelper) -> dict[str, Any]:
        return vars(model).setdefault("_arg_scope", {})  # a subclass may set one before it calls `__init__`

    return property(lambda model: settings(model).get(name), lambda model, value: settings(model).update({name: value}))


class CNNModelHelper(ModelHelper):
    """A `ModelHelper` with `brew`'s helpers as methods."""

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise ModelError(f"order is 'NCHW' or 'NHWC', not {order!r}")
        settings = {"order": order, "use_cudnn": use_cudnn, "cudnn_exhaustive_search": cudnn_exhaustive_search}
        if ws_nbytes_limit:
            settings["ws_nbytes_limit"] = ws_nbytes_limit
        super().__init__(name or "CNN", init_params, True, skip_sparse_optim, param_model, settings)

    order = _setting("order")
    use_cudnn = _setting("use_cudnn")
    cudnn_exhaustive_search = _setting("cudnn_exhaustive_search")
    ws_nbytes_limit = _setting("ws_nbytes_limit")

    Accuracy = brew.accuracy
    AddWeightDecay = brew.add_weight_decay
    AveragePool = brew.average_pool
    Concat = DepthConcat = brew.concat
    Conv = brew.conv
    ConvNd = brew.conv_nd
    ConvTranspose = brew.conv_transpose
    Dropout = brew.dropout
    FC = brew.fc
    FC_Decomp = brew.fc_decomp
    GroupConv = brew.group_conv
    GroupConv_Deprecated = brew.group_conv_deprecated
    ImageInput = brew.image_input
    InstanceNorm = brew.instance_norm
    Iter = brew.iter
    LRN = brew.lrn
    MaxPool = brew.max_pool
    MaxPoolWithIndex = brew.max_pool_with_index
    PackedFC = brew.packed_fc
    PRelu = brew.prelu
    Relu = brew.relu
    Softmax = brew.softmax
    SpatialBN = brew.spatial_bn
    SpatialGN = brew.spatial_gn
    Sum = brew.sum
    Transpose = brew.transpose
    VideoInput = brew.video_input

    XavierInit = property(lambda self: ("XavierFill", {}))
    MSRAInit = property(lambda self: ("MSRAFill", {}))
    ZeroInit = property(lambda self: ("ConstantFill", {}))
    CPU = property(lambda self: DeviceOption(device_type=PROTO_CPU))
    GPU = property(lambda self: DeviceOption(device_type=PROTO_CUDA, device_id=0))

    def ConstantInit(self, value: Any) -> Fill:
        return "ConstantFill", {"value": value}
