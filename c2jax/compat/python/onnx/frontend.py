"""`caffe2.python.onnx.frontend`: from Caffe2's nets to ONNX. Only `ssa_rewrite` changes its arguments."""

from typing import Any

from onnx import GraphProto, ModelProto, TensorProto

from c2jax.build.onnx.ssa import to_ssa
from c2jax.export.onnx import files, nets
from c2jax.ir.netdefs import net_of


def caffe2_net_to_onnx_model(predict_net: Any, init_net: Any = None, value_info: Any = None) -> ModelProto:
    """`value_info` gives each input's ONNX type and shape, as in `{"data": (TensorProto.FLOAT, (1, 3, 224, 224))}`."""
    return nets.to_model(predict_net, init_net, value_info)


def caffe2_net_to_onnx_graph(predict_net: Any, init_net: Any = None, value_info: Any = None) -> GraphProto:
    return nets.to_model(predict_net, init_net, value_info).graph


def caffe2_init_net_to_initializer(init_net: Any) -> list[TensorProto]:
    return nets.initializers(init_net)


def ssa_rewrite(net: Any, init_net: Any = None, value_info: Any = None) -> None:
    """Rename the blobs that `net` overwrites. Its inputs keep their names, so the other two arguments still fit."""
    to_ssa(net_of(net))


class Caffe2Frontend:
    target_opset_version = files.OPSET

    caffe2_net_to_onnx_model = staticmethod(caffe2_net_to_onnx_model)
    caffe2_net_to_onnx_graph = staticmethod(caffe2_net_to_onnx_graph)
    caffe2_init_net_to_initializer = staticmethod(caffe2_init_net_to_initializer)
    ssa_rewrite = _ssa_rewrite = staticmethod(ssa_rewrite)
