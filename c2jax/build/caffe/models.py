"""A Caffe model as a net and its parameters, layer by layer."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.build.caffe import layers, windows
from c2jax.build.caffe.parts import Blobs, Layer, Translation, make
from c2jax.build.core.rewrite import rename_operator
from c2jax.build.errors import ArgumentError
from c2jax.errors import Error
from c2jax.io.messages import Caffe2TensorToNumpyArray, CaffeBlobToNumpyArray
from c2jax.io.predictors import given_fill
from c2jax.ir.shapes import infer_shapes
from c2jax.proto import NetDef, OperatorDef, TensorProto
from c2jax.proto.caffe2_pb2 import TensorProtos

Translator = Callable[..., Translation]
_TEST = 1


class UnknownLayerError(Error, KeyError):
    """A layer's type has no translator."""

    __str__ = RuntimeError.__str__


class TranslatorRegistry:
    registry_: ClassVar[dict[str, Translator]] = {
        "Accuracy": layers.TranslateAccuracy,
        "BatchNorm": layers.TranslateBatchNorm,
        "Concat": layers.TranslateConcat,
        "Convolution": windows.TranslateConv,
        "Convolution3D": windows.TranslateConvNd,
        "Crop": windows.TranslateCrop,
        "Data": layers.TranslateData,
        "Deconvolution": windows.TranslateDeconv,
        "Dropout": layers.TranslateDropout,
        "Eltwise": layers.TranslateElementWise,
        "Flatten": layers.TranslateFlatten,
        "InnerProduct": layers.TranslateInnerProduct,
        "Input": layers.TranslateInput,
        "InstanceNorm": layers.TranslateInstanceNorm,
        "LRN": windows.TranslateLRN,
        "PReLU": layers.TranslatePRelu,
        "Pooling": windows.TranslatePool,
        "Pooling3D": windows.TranslatePool3D,
        "ROIPooling": windows.TranslateROIPooling,
        "ReLU": layers.TranslateRelu,
        "Reduction": layers.TranslateReduction,
        "Reshape": layers.TranslateReshape,
        "Scale": layers.TranslateScale,
        "Sigmoid": layers.TranslateSigmoid,
        "Softmax": layers.TranslateSoftmax,
        "SoftmaxWithLoss": layers.TranslateSoftmaxWithLoss,
        "TanH": layers.TranslateTanH,
        "VideoData": layers.TranslateVideoData,
    }

    @classmethod
    def Register(cls, op_name: str) -> Callable[[Translator], Translator]:
        """A decorator for `function(layer, pretrained_blobs, is_test, **kwargs)`, which translates that type."""

        def register(translator: Translator) -> Translator:
            cls.registry_[op_name] = translator
            return translator

        return register

    @classmethod
    def TranslateLayer(
        cls, layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any
    ) -> tuple[list[OperatorDef], list[TensorProto]]:
        if layer.type not in cls.registry_:
            raise UnknownLayerError(
                f"Layer {layer.name!r} has the type {layer.type!r}, which has no translator. "
                f"Write one, and decorate it with TranslatorRegistry.Register({layer.type!r})."
            )
        ops, weights = cls.registry_[layer.type](layer, pretrained_blobs, is_test, **kwargs)
        return [ops] if isinstance(ops, OperatorDef) else list(ops or ()), weights

    @classmethod
    def TranslateModel(
        cls,
        caffe_net: Any,
        pretrained_net: Any,
        is_test: bool = False,
        net_state: Any = None,
        remove_legacy_pad: bool = False,
        input_dims: Sequence[int] | None = None,
    ) -> tuple[NetDef, TensorProtos]:
        """The net that a prototxt describes, and the parameters for it from a caffemodel. Both are `NetParameter`s.

        `net_state` chooses the layers, by default those of the TEST phase. `input_dims` is the first input's shape.
        """
        if caffe_net.layers:
            raise ArgumentError("The net has Caffe's old `layers`. Convert it with Caffe's upgrade_net_proto_text.")
        stored = {layer.name: layer.blobs for layer in (*pretrained_net.layers, *pretrained_net.layer)}
        chosen = [layer for layer in caffe_net.layer if _is_included(layer, net_state)]
        known: dict[str, Any] = _input_shapes(caffe_net, chosen, input_dims)
        net, parameters = NetDef(name=caffe_net.name), TensorProtos()
        for layer in chosen:
            blobs = [CaffeBlobToNumpyArray(blob) for blob in stored.get(layer.name, ())]
            shape = getattr(known.get(layer.bottom[0]), "shape", None) if layer.bottom else None
            ops, weights = cls.TranslateLayer(layer, blobs, is_test, shape=shape, remove_legacy_pad=remove_legacy_pad)
            _rename_taken(ops, weights, {each.name for each in parameters.protos}, layer.name)
            values = {each.name: Caffe2TensorToNumpyArray(each) for each in weights}
            for inferred in infer_shapes(NetDef(op=ops), known | values):
                known.update(zip(inferred.site.outputs, inferred.outputs, strict=True))
            net.op.extend(ops)
            parameters.protos.extend(weights)
        return net, parameters


TranslateModel = TranslatorRegistry.TranslateModel


def _is_included(layer: Layer, state: Any) -> bool:
    phase, level, stages = (_TEST, 0, set()) if state is None else (state.phase, state.level, set(state.stage))

    def holds(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or rule.min_level <= level)
            and (not rule.HasField("max_level") or rule.max_level >= level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def _input_shapes(net: Any, chosen: Sequence[Layer], first: Sequence[int] | None) -> dict[str, Any]:
    """Caffe has had three ways to state them."""
    inputs = [*net.input, *(top for layer in chosen if not layer.bottom for top in layer.top)]
    stated = [shape.dim for shape in getattr(net, "input_shape", ())] or np.reshape(net.input_dim, (-1, 4)).tolist()
    shapes = dict(zip(net.input, stated, strict=False))
    for layer in chosen:
        if layer.type == "Input":  # one shape may serve all of its tops
            shapes.update(zip(layer.top, [each.dim for each in layer.input_param.shape] * len(layer.top), strict=False))
    if first and inputs:
        shapes[inputs[0]] = first
    return {name: ShapeDtypeStruct(tuple(shape), np.float32) for name, shape in shapes.items()}


def _rename_taken(ops: Sequence[OperatorDef], weights: Sequence[TensorProto], taken: set[str], layer: str) -> None:
    """Parameters are named after their layer's top, which layers that work in place share."""
    renamed = {each.name: f"{layer}_{each.name}" for each in weights if each.name in taken}
    for each in weights:
        each.name = renamed.get(each.name, each.name)
    for op in ops:
        rename_operator(op, lambda name: renamed.get(name, name))


def ConvertTensorProtosToInitNet(net_params: TensorProtos, input_name: str) -> NetDef:
    """A net that fills the parameters, and makes a placeholder for the input."""
    fills = [given_fill(tensor.name, Caffe2TensorToNumpyArray(tensor)) for tensor in net_params.protos]
    return NetDef(op=[*fills, make("ConstantFill", [], [input_name], shape=[1])])
