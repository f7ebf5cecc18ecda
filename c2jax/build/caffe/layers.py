"""Translators of Caffe's layers, other than those with windows."""

from typing import Any

import numpy as np

from c2jax.build.caffe.parts import (
    BaseTranslate,
    Blobs,
    Layer,
    Shape,
    Step,
    Translation,
    chain,
    from_front,
    known,
    make,
    names,
    parameters,
    require,
    trained,
)

__all__ = [
    "TranslateAccuracy",
    "TranslateBatchNorm",
    "TranslateConcat",
    "TranslateData",
    "TranslateDropout",
    "TranslateElementWise",
    "TranslateFlatten",
    "TranslateInnerProduct",
    "TranslateInput",
    "TranslateInstanceNorm",
    "TranslatePRelu",
    "TranslateReduction",
    "TranslateRelu",
    "TranslateReshape",
    "TranslateScale",
    "TranslateSigmoid",
    "TranslateSoftmax",
    "TranslateSoftmaxWithLoss",
    "TranslateTanH",
    "TranslateVideoData",
]


def TranslateInput(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    """The tops of a layer that supplies data become blobs to feed."""
    return [], []


TranslateData = TranslateVideoData = TranslateInput


def TranslateRelu(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    slope = layer.relu_param.negative_slope
    return make("LeakyRelu" if slope else "Relu", layer.bottom, layer.top, alpha=slope or None), []


def TranslatePRelu(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    slopes = parameters(layer, _Slope=trained(layer, pretrained_blobs)[0].ravel())
    return make("PRelu", [*layer.bottom, *names(slopes)], layer.top), slopes


def TranslateTanH(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    return BaseTranslate(layer, "Tanh"), []


def TranslateSigmoid(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    return BaseTranslate(layer, "Sigmoid"), []


def TranslateDropout(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    outputs, ratio = [*layer.top, f"_{layer.top[0]}_mask"], layer.dropout_param.dropout_ratio
    return make("Dropout", layer.bottom, outputs, ratio=ratio, is_test=int(is_test)), []


def TranslateInnerProduct(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    param, (w, *b) = layer.inner_product_param, trained(layer, pretrained_blobs)
    w = w.reshape(-1, w.shape[-1])  # old files give it four axes
    w = w.T if getattr(param, "transpose", False) else w
    weights = parameters(layer, _w=w, _b=b[0].ravel() if b else np.zeros(len(w), np.float32))
    axis = from_front(layer, getattr(param, "axis", 1), shape)
    return make("FC", [*layer.bottom, *names(weights)], layer.top, axis=None if axis == 1 else axis), weights


def TranslateBatchNorm(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    """Caffe stores sums of the statistics, and third the total weight of their terms."""
    param, (means, variances, total) = layer.batch_norm_param, trained(layer, pretrained_blobs, 3)
    mean, var = (x.ravel() / total.item() if total.item() else np.zeros_like(x.ravel()) for x in (means, variances))
    weights = parameters(layer, _scale=np.ones_like(mean), _bias=np.zeros_like(mean), _mean=mean, _var=var)
    frozen = param.use_global_stats if param.HasField("use_global_stats") else is_test
    updates = [] if frozen else [f"{layer.top[0]}_{name}" for name in ("mean", "var", "saved_mean", "saved_var")]
    inputs, outputs = [*layer.bottom, *names(weights)], [*layer.top, *updates]
    return make("SpatialBN", inputs, outputs, is_test=int(frozen), epsilon=param.eps, order="NCHW"), weights


def TranslateInstanceNorm(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    scale, bias = trained(layer, pretrained_blobs, 2)
    weights = parameters(layer, _w=scale.ravel(), _b=bias.ravel())
    return make("InstanceNorm", [*layer.bottom, *names(weights)], layer.top, order="NCHW"), weights


def TranslateScale(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    """The factor is a weight, or else the second bottom."""
    param = layer.scale_param
    suffixes = ["scale_w"] * (len(layer.bottom) == 1) + ["scale_b"] * param.bias_term
    weights = parameters(layer, **dict(zip(suffixes, trained(layer, pretrained_blobs, len(suffixes)), strict=False)))
    along = {"axis": from_front(layer, param.axis, shape), "broadcast": 1}
    operands = zip(["Mul", "Add"], [*layer.bottom[1:], *names(weights)], strict=False)
    ops = chain(layer, *((op_type, [operand], along) for op_type, operand in operands))
    return ops if ops[1:] else ops[0], weights


def TranslateElementWise(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    param = layer.eltwise_param
    if param.operation == param.PROD:
        return chain(layer, *(("Mul", [x], {}) for x in layer.bottom[1:])), []
    if param.operation == param.MAX or set(param.coeff) <= {1}:
        return BaseTranslate(layer, "Max" if param.operation == param.MAX else "Sum"), []
    require(len(param.coeff) == len(layer.bottom), layer, "it needs a coeff for each bottom")
    weights = parameters(layer, **{f"_coeff{i}": np.array([x], np.float32) for i, x in enumerate(param.coeff)})
    pairs = [name for pair in zip(layer.bottom, names(weights), strict=True) for name in pair]
    return make("WeightedSum", pairs, layer.top), weights


def TranslateConcat(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    param = layer.concat_param
    axis = param.concat_dim if param.HasField("concat_dim") else from_front(layer, param.axis, shape)
    return make("Concat", layer.bottom, [*layer.top, f"_{layer.top[0]}_dims"], axis=axis), []


def TranslateReshape(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    param = layer.reshape_param
    start = param.axis if param.axis >= 0 else from_front(layer, param.axis, shape) + 1
    rest = () if param.num_axes == -1 else known(layer, shape)[start + param.num_axes :]
    return chain(layer, _reshape(start, *param.shape.dim, *rest))[0], []


def TranslateFlatten(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    param = layer.flatten_param
    if (param.axis, param.end_axis) == (1, -1):
        return BaseTranslate(layer, "Flatten"), []
    rest = () if param.end_axis == -1 else known(layer, shape)[param.end_axis + 1 :]
    return chain(layer, _reshape(from_front(layer, param.axis, shape), -1, *rest))[0], []


def _reshape(kept: int, *sizes: int) -> Step:
    return "Reshape", [], {"shape": [*[0] * kept, *sizes]}


def TranslateReduction(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    """It reduces every axis from `axis` on."""
    param = layer.reduction_param
    steps = [_reshape(param.axis, -1)] if param.axis >= 0 else []
    if before := {param.ASUM: "Abs", param.SUMSQ: "Sqr"}.get(param.operation):
        steps.append((before, [], {}))
    reducer = "ReduceBackMean" if param.operation == param.MEAN else "ReduceBackSum"
    steps.append((reducer, [], {"num_reduce_dim": max(-param.axis, 1)}))
    if param.coeff != 1:
        steps.append(("Scale", [], {"scale": param.coeff}))
    return chain(layer, *steps), []


def TranslateSoftmax(
    layer: Layer, pretrained_blobs: Blobs, is_test: bool, shape: Shape = None, **kwargs: Any
) -> Translation:
    """Caffe normalizes along one axis, but the operator over all from its axis on. So that one must come last."""
    axis, (x,), (y,) = from_front(layer, layer.softmax_param.axis, shape), layer.bottom, layer.top
    if shape and axis == len(shape) - 1:
        return make("Softmax", [x], [y], axis=None if axis == 1 else axis), []
    swap = {"axes": [*range(axis), axis + 1, axis]}
    steps: list[Step] = [("Transpose", [], swap), ("Softmax", [], {"axis": axis + 1}), ("Transpose", [], swap)]
    return chain(layer, _reshape(axis + 1, -1), *steps, ("ResizeLike", [x], {})), []


def TranslateSoftmaxWithLoss(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    param, (x, labels) = layer.loss_param, layer.bottom
    require(not param.HasField("ignore_label"), layer, "no operator has its ignore_label")
    summed = getattr(param, "normalization", None) == getattr(param, "NONE", -1)
    softmax, losses = f"{x}_translator_autogen_softmax", f"{x}_translator_autogen_xent"
    return [
        make("Softmax", [x], [softmax]),
        make("LabelCrossEntropy", [softmax, labels], [losses]),
        make("SumElements" if summed else "AveragedLoss", [losses], layer.top[:1] or [layer.name]),
    ], []


def TranslateAccuracy(layer: Layer, pretrained_blobs: Blobs, is_test: bool, **kwargs: Any) -> Translation:
    param = layer.accuracy_param
    require(
        not param.HasField("ignore_label") and len(layer.top) == 1, layer, "it must have one top, and no ignore_label"
    )
    return make("Accuracy", layer.bottom, layer.top, top_k=param.top_k), []
