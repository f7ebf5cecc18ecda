"""Helpers that make parameters. Their blob names are Caffe2's, because checkpoints hold them."""

from collections.abc import Callable, Sequence
from typing import Any

from c2jax.build.brew.scoping import helper
from c2jax.build.errors import ModelError
from c2jax.build.initializers import ExternalInitializer, Fill, Initializer, constant, update_initializer
from c2jax.build.model_helper import ModelHelper, Tags
from c2jax.build.parameters import ParameterTags

__all__ = [
    "conv",
    "conv_nd",
    "conv_transpose",
    "elementwise_linear",
    "fc",
    "fc_decomp",
    "group_conv",
    "group_conv_deprecated",
    "instance_norm",
    "layer_norm",
    "moments_with_running_stats",
    "packed_fc",
    "prelu",
    "spatial_bn",
    "spatial_gn",
]

Kind = type[Initializer] | None
WEIGHT, BIAS, COMPUTED = ParameterTags.WEIGHT, ParameterTags.BIAS, ParameterTags.COMPUTED_PARAM
XAVIER: Fill = ("XavierFill", {})
ZERO: Fill = ("ConstantFill", {})


def _param(model: ModelHelper, name: Any, shape: Sequence[int], tags: Tags, fill: Fill, kind: Kind = None) -> Any:
    initializer = update_initializer(kind, None, fill) if model.init_params else ExternalInitializer()
    return model.create_param(name, shape, initializer, tags)


@helper
def fc(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: Kind = None,
    BiasInitializer: Kind = None,
    enable_tensor_core: bool = False,
    freeze_bias: bool = False,
    **kwargs: Any,
) -> Any:
    """A fully connected layer, with parameters `<out>_w` and `<out>_b`. A frozen bias is saved but not trained."""
    out = blob_out or model.net.NextName()
    w = _param(model, out + "_w", [dim_out, dim_in], WEIGHT, weight_init or XAVIER, WeightInitializer)
    b = _param(
        model, out + "_b", [dim_out], (BIAS, COMPUTED) if freeze_bias else BIAS, bias_init or ZERO, BiasInitializer
    )
    if enable_tensor_core:
        kwargs["engine"] = "TENSORCORE"
    return model.net.FC([blob_in, w, b], out, **kwargs)


@helper
def packed_fc(model: ModelHelper, *args: Any, **kwargs: Any) -> Any:
    """`fc`. Its weights are packed for the processor whenever they are constant."""
    return fc.__wrapped__(model, *args, **kwargs)  # type: ignore[attr-defined]


@helper
def fc_decomp(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    rank_approx: int = 5,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: Kind = None,
    BiasInitializer: Kind = None,
    **kwargs: Any,
) -> Any:
    """A fully connected layer of low rank, `x @ v @ u.T + b`, with parameters `<out>_u`, `_v` and `_b`."""
    out = blob_out or model.net.NextName()
    u = _param(model, out + "_u", [dim_out, rank_approx], None, weight_init or XAVIER, WeightInitializer)
    v = _param(model, out + "_v", [dim_in, rank_approx], None, weight_init or XAVIER, WeightInitializer)
    b = _param(model, out + "_b", [dim_out], None, bias_init or ZERO, BiasInitializer)
    narrow = model.net.MatMul([blob_in, v], out + "_narrow", axis_a=kwargs.get("axis"))
    return model.net.FC([narrow, u, b], out, **kwargs)


def _engine(
    use_cudnn: bool = False, cudnn_exhaustive_search: bool = False, ws_nbytes_limit: int | None = None, **kwargs: Any
) -> dict[str, Any]:
    """A convolution's arguments, with the model's cuDNN settings under the names that the operator has for them."""
    if not use_cudnn:
        return kwargs
    limit = {"ws_nbytes_limit": ws_nbytes_limit} if ws_nbytes_limit else {}
    return {"engine": "CUDNN", "exhaustive_search": cudnn_exhaustive_search, **limit, **kwargs}


def _convolution(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    window: Sequence[int],
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: Kind = None,
    BiasInitializer: Kind = None,
    group: int = 1,
    transform_inputs: Callable[[ModelHelper, Any, list[Any]], None] | None = None,
    order: str = "NCHW",
    no_bias: bool = False,
    **kwargs: Any,
) -> Any:
    out = blob_out or model.net.NextName()
    if dim_in % group or dim_out % group:
        raise ModelError(f"{str(out)!r}: {group} groups do not divide {dim_in} input and {dim_out} output channels")
    use_cudnn = bool(kwargs.get("use_cudnn"))
    if "engine" in kwargs and (kwargs["engine"] == "CUDNN") != use_cudnn:
        raise ModelError(
            f"{str(out)!r}: engine={kwargs['engine']!r} contradicts use_cudnn={use_cudnn}; "
            f"leave the engine out, or pass use_cudnn={not use_cudnn}"
        )
    depth = int(dim_in // group)  # code from Python 2 computes floats for both
    shape = [dim_out, depth, *window] if order == "NCHW" else [dim_out, *window, depth]
    inputs = [blob_in, _param(model, out + "_w", shape, WEIGHT, weight_init or XAVIER, WeightInitializer)]
    if not no_bias:
        inputs.append(_param(model, out + "_b", [dim_out], BIAS, bias_init or ZERO, BiasInitializer))
    if transform_inputs is not None:
        transform_inputs(model, out, inputs)
    if group != 1:
        kwargs["group"] = group
    return model.net.Conv(inputs, out, order=order, **_engine(**kwargs))


@helper
def conv(
    model: ModelHelper, blob_in: Any, blob_out: Any, dim_in: int, dim_out: int, kernel: Any, *args: Any, **kwargs: Any
) -> Any:
    """A 2-D convolution, with parameters `<out>_w` and, unless `no_bias`, `<out>_b`. `kernel` is a size or a pair.

    It takes `fc`'s four initializer arguments, then `group` and `transform_inputs(model, blob_out, inputs)`.
    """
    if not isinstance(kernel, list | tuple):
        return _convolution(model, blob_in, blob_out, dim_in, dim_out, [kernel, kernel], *args, kernel=kernel, **kwargs)
    if len(kernel) != 2:
        raise ModelError(f"brew.conv takes a kernel of one size or two, not {kernel}; use brew.conv_nd")
    kwargs |= {"kernel_h": kernel[0], "kernel_w": kernel[1]}
    return _convolution(model, blob_in, blob_out, dim_in, dim_out, kernel, *args, **kwargs)


@helper
def conv_nd(
    model: ModelHelper, blob_in: Any, blob_out: Any, dim_in: int, dim_out: int, kernel: Any, *args: Any, **kwargs: Any
) -> Any:
    """`conv` over as many axes as `kernel` has sizes."""
    window = list(kernel) if isinstance(kernel, list | tuple) else [kernel]
    return _convolution(model, blob_in, blob_out, dim_in, dim_out, window, *args, kernels=window, **kwargs)


@helper
def group_conv(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    kernel: Any,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    group: int = 1,
    **kwargs: Any,
) -> Any:
    """`conv` with `group`. An `arg_scope` for `conv` does not reach it."""
    plain = conv.__wrapped__  # type: ignore[attr-defined]
    return plain(model, blob_in, blob_out, dim_in, dim_out, kernel, weight_init, bias_init, group=group, **kwargs)


@helper
def group_conv_deprecated(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    kernel: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    group: int = 1,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """A grouped convolution as one `conv` for each group, with parameters `<out>_gconv_<i>_w` and `_b`."""
    if dim_in % group or dim_out % group:
        raise ModelError(f"{str(blob_out)!r}: {group} groups do not divide {dim_in} and {dim_out} channels")
    parts = ["_" + blob_out + f"_gconv_split_{i}" for i in range(group)]
    model.net.DepthSplit(blob_in, parts, dimensions=[dim_in // group] * group, order=order)
    sizes = (dim_in // group, dim_out // group, [kernel, kernel])
    kwargs |= {"kernel": kernel, "order": order}
    results = [
        _convolution(model, part, blob_out + f"_gconv_{i}", *sizes, weight_init, bias_init, **kwargs)
        for i, part in enumerate(parts)
    ]
    return model.net.Concat(results, [blob_out, "_" + blob_out + "_concat_dims"], order=order)[0]


@helper
def conv_transpose(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    kernel: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """A transposed convolution, with parameters `<out>_w` and `<out>_b`."""
    out = blob_out or model.net.NextName()
    shape = [dim_in, dim_out, kernel, kernel] if order == "NCHW" else [dim_in, kernel, kernel, dim_out]
    w = _param(model, out + "_w", shape, WEIGHT, weight_init or XAVIER)
    b = _param(model, out + "_b", [dim_out], BIAS, bias_init or ZERO)
    return model.net.ConvTranspose([blob_in, w, b], out, kernel=kernel, order=order, **_engine(use_cudnn, **kwargs))


@helper
def elementwise_linear(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    **kwargs: Any,
) -> Any:
    """Scales and shifts each column, with parameters `<out>_w` and `<out>_b`."""
    out = blob_out or model.net.NextName()
    w = _param(model, out + "_w", [dim], WEIGHT, weight_init or constant(1))
    b = _param(model, out + "_b", [dim], BIAS, bias_init or constant(0))
    return model.net.ElementwiseLinear([blob_in, w, b], out, **kwargs)


@helper
def prelu(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    num_channels: int = 1,
    slope_init: Fill | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """A leaky Relu whose slope, `<out>_slope`, is learned."""
    slope = _param(model, blob_out + "_slope", [num_channels], None, slope_init or constant(0.25))
    return model.net.PRelu([blob_in, slope], blob_out, **({} if order == "NCHW" else {"order": order}))


def _affine(
    model: ModelHelper, out: Any, size: int, scale: float = 1, bias: float = 0, kinds: tuple[Kind, Kind] = (None, None)
) -> list[Any]:
    return [
        _param(model, out + "_s", [size], WEIGHT, constant(scale), kinds[0]),
        _param(model, out + "_b", [size], BIAS, constant(bias), kinds[1]),
    ]


def _running(model: ModelHelper, out: Any, size: int, kinds: tuple[Kind, Kind]) -> list[Any]:
    # Despite its name, `_riv` holds the running variance and not its inverse.
    return [
        _param(model, out + "_rm", [size], COMPUTED, constant(0), kinds[0]),
        _param(model, out + "_riv", [size], COMPUTED, constant(1), kinds[1]),
    ]


@helper
def spatial_bn(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: Kind = None,
    BiasInitializer: Kind = None,
    RunningMeanInitializer: Kind = None,
    RunningVarianceInitializer: Kind = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """Batch normalization, with parameters `<out>_s` and `_b`, and running statistics `<out>_rm` and `_riv`."""
    out = blob_out or model.net.NextName()
    affine = _affine(model, out, dim_in, init_scale, init_bias, (ScaleInitializer, BiasInitializer))
    running = _running(model, out, dim_in, (RunningMeanInitializer, RunningVarianceInitializer))
    inputs = [blob_in, *affine, *running]
    if kwargs.get("is_test"):
        return model.net.SpatialBN(inputs, out, order=order, **kwargs)
    return model.net.SpatialBN(inputs, [out, *running, out + "_sm", out + "_siv"], order=order, **kwargs)[0]


@helper
def moments_with_running_stats(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    RunningMeanInitializer: Kind = None,
    RunningVarianceInitializer: Kind = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """Each channel's mean and variance, `<out>_sm` and `_sv`. It makes `<out>_rm` and `_riv` for you to update."""
    out = blob_out or model.net.NextName()
    _running(model, out, dim_in, (RunningMeanInitializer, RunningVarianceInitializer))
    axes = [0, 2, 3] if order == "NCHW" else [0, 1, 2]
    return model.net.Moments(blob_in, [out + "_sm", out + "_sv"], axes=axes, keepdims=False, order=order, **kwargs)


@helper
def spatial_gn(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: Kind = None,
    BiasInitializer: Kind = None,
    RunningMeanInitializer: Kind = None,
    RunningVarianceInitializer: Kind = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """Group normalization, with parameters `<out>_s` and `<out>_b`."""
    out = blob_out or model.net.NextName()
    affine = _affine(model, out, dim_in, init_scale, init_bias, (ScaleInitializer, BiasInitializer))
    if order != "NCHW":
        kwargs["order"] = order
    return model.net.GroupNorm([blob_in, *affine], [out, out + "_mean", out + "_std"], **kwargs)[0]


@helper
def instance_norm(
    model: ModelHelper, blob_in: Any, blob_out: Any, dim_in: int, order: str = "NCHW", **kwargs: Any
) -> Any:
    """Instance normalization, with parameters `<out>_s` and `<out>_b`."""
    out = blob_out or model.net.NextName()
    inputs = [blob_in, *_affine(model, out, dim_in)]
    if kwargs.get("is_test"):
        return model.net.InstanceNorm(inputs, out, order=order, **kwargs)
    return model.net.InstanceNorm(inputs, [out, out + "_sm", out + "_siv"], order=order, **kwargs)[0]


@helper
def layer_norm(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int | Sequence[int],
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> Any:
    """Layer normalization, with parameters `<out>_scale` and `<out>_bias`. Returns the result, mean and deviation."""
    shape = list(dim_in) if isinstance(dim_in, Sequence) else [dim_in]
    scale = _param(model, blob_out + "_scale", shape, WEIGHT, constant(initial_scale))
    bias = _param(model, blob_out + "_bias", shape, BIAS, constant(initial_bias))
    outputs = [blob_out, blob_out + "_mean", blob_out + "_std"]
    return model.net.LayerNorm([blob_in, scale, bias], outputs, axis=axis, epsilon=epsilon, elementwise_affine=True)
