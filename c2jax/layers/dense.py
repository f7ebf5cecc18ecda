"""Layers that multiply by a weight or add a bias."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from c2jax.build import schema
from c2jax.build.blobs import BlobReference
from c2jax.build.core.operators import takes_keyword
from c2jax.build.initializers import Fill, constant, uniform
from c2jax.build.net import Net
from c2jax.layers.base import ModelLayer
from c2jax.proto import TensorProto

Bounds = Sequence[float | None] | None


class SamplingTrainableMixin:
    """For a layer that `SamplingTrain` can train on some rows of its parameters.

    It lists those in `param_blobs`, and writes `_add_ops(net, params)` in place of `add_ops`.
    """

    param_blobs: list[BlobReference]
    train_param_blobs: list[BlobReference] | None = None

    def _add_ops(self, net: Net, params: list[BlobReference]) -> None:
        raise NotImplementedError

    def add_ops(self, net: Net) -> None:
        self._add_ops(net, self.param_blobs)

    def add_train_ops(self, net: Net) -> None:
        self._add_ops(net, self.train_param_blobs or self.param_blobs)


class _Affine(ModelLayer):
    """What the fully connected layers share. Each has one or more pairs of a weight and a bias."""

    def _prepare(self, axis: int, clip_param: Bounds) -> tuple[tuple[int, ...], int]:
        """The axes that the output keeps, and the size of the rest."""
        shape = self.input_floats().dtype.shape
        self.require(1 <= axis <= len(shape), f"has rows of shape {shape}, so axis cannot be {axis}", self.input_record)
        self.require(not clip_param or len(clip_param) == 2, "clip_param must be a pair, (min, max)")
        self.axis, self._bounds = axis, [None if bound is None else float(bound) for bound in clip_param or ()]
        return shape[: axis - 1], math.prod(shape[axis - 1 :])

    def _affine(self, net: Net, op_type: str, x: Any, params: Sequence[Any], y: Any, **arguments: Any) -> Any:
        if any(bound is not None for bound in self._bounds):
            params = [net.Clip(param, min=self._bounds[0], max=self._bounds[1]) for param in params]
        return getattr(net, op_type)([x, *params], y, axis=self.axis, **arguments)

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        return [param.parameter for param in self.params[::2]]


class FC(SamplingTrainableMixin, _Affine):
    """`x @ w.T + b`, over the axes from `axis` on. A weight of more than `max_fc_size` numbers is cut in parts."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        weight_init: Fill | None = None,
        bias_init: Fill | None = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        name: str = "fc",
        weight_reg: Any = None,
        bias_reg: Any = None,
        clip_param: Bounds = None,
        max_fc_size: int | None = None,
        axis: int = 1,
        transposed: bool = False,
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        kept, inputs = self._prepare(axis, clip_param)
        self.require(output_dims > 0, f"output_dims must be positive, not {output_dims}")
        most = max_fc_size // inputs if max_fc_size and max_fc_size > 0 else output_dims
        self.require(most, f"max_fc_size must be at least the input's size, {inputs}")
        fill, whole = uniform(math.sqrt(uniform_weight_init_scale_numerator / inputs)), most >= output_dims
        weights, biases = [], []
        for part, start in enumerate(range(0, output_dims, most)):
            size, suffix = min(most, output_dims - start), "" if whole else f"_sub_{part}"
            shape = [inputs, size] if transposed else [size, inputs]
            weights.append(self.create_param("w" + suffix, shape, weight_init or fill, weight_optim, None, weight_reg))
            biases.append(self.create_param("b" + suffix, [size], bias_init or fill, bias_optim, None, bias_reg))
        self.w: Any = weights[0] if whole else weights
        self.b: Any = biases[0] if whole else biases
        self.transposed, self.param_blobs = transposed, weights + biases
        self.output_schema = self.new_output((np.float32, (*kept, output_dims)))

    def _add_ops(self, net: Net, params: list[BlobReference]) -> None:
        op_type, x, y = "FCTransposed" if self.transposed else "FC", self.input_record(), self.output_schema()
        if len(params) == 2:
            self._affine(net, op_type, x, params, y, **self.kwargs)
        else:
            step = len(params) // 2
            parts = [self._affine(net, op_type, x, params[i::step], None, **self.kwargs) for i in range(step)]
            net.Concat(parts, [y, y + "_concat_dims"], axis=self.axis)

    def _passes_on(self, keyword: str) -> bool:
        return takes_keyword("FC", keyword)


class FCWithoutBias(SamplingTrainableMixin, ModelLayer):
    """`x @ w.T`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        weight_init: Fill | None = None,
        weight_optim: Any = None,
        name: str = "fc_without_bias",
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        (inputs,) = self.input_floats(rank=1).dtype.shape
        fill = weight_init or uniform(math.sqrt(uniform_weight_init_scale_numerator / inputs))
        self.w = self.create_param("w", [output_dims, inputs], fill, weight_optim)
        self.param_blobs = [self.w]
        self.output_schema = self.new_output((np.float32, output_dims))

    def _add_ops(self, net: Net, params: list[BlobReference]) -> None:
        net.MatMul([self.input_record(), *params], self.output_schema(), trans_b=1, **self.kwargs)

    def _passes_on(self, keyword: str) -> bool:
        return takes_keyword("MatMul", keyword)


class FCWithBootstrap(_Affine):
    """`num_bootstrap` FCs, each trained on its own draw from the batch. Each gives its `indices` and `preds`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        num_bootstrap: int,
        weight_init: Fill | None = None,
        bias_init: Fill | None = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        name: str = "fc_with_bootstrap",
        weight_reg: Any = None,
        bias_reg: Any = None,
        clip_param: Bounds = None,
        axis: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        kept, inputs = self._prepare(axis, clip_param)
        fill, columns = uniform(math.sqrt(1 / inputs)), []
        for scope in (f"bootstrap_iteration_{i}/" for i in range(num_bootstrap)):
            self.create_param(scope + "w", [output_dims, inputs], weight_init or fill, weight_optim, None, weight_reg)
            self.create_param(scope + "b", [output_dims], bias_init or fill, bias_optim, None, bias_reg)
            for column, dtype in (("indices", np.int32), ("preds", (np.float32, (*kept, output_dims)))):
                columns.append((scope + column, self.new_output(dtype, scope + column)))
        self.output_schema = schema.Struct(*columns)

    def add_ops(self, net: Net, resample: bool = False) -> None:
        x, outputs = self.input_record(), self.output_schema.field_blobs()
        size = net.Gather([net.Shape(x), net.Const([0], dtype=np.int64)])
        first, one = net.Const([0], dtype=np.int32), net.Const([1], dtype=np.int32)
        last = net.Sub([net.Cast(size, to=TensorProto.INT32), one])
        for i in range(0, len(outputs), 2):
            indices = net.UniformIntFill([size, first, last], outputs[i], input_as_shape=1)
            params = [param.parameter for param in self.params[i : i + 2]]
            self._affine(net, "FC", net.Gather([x, indices]) if resample else x, params, outputs[i + 1])

    def add_train_ops(self, net: Net) -> None:
        self.add_ops(net, resample=True)


class AddBias(ModelLayer):
    """`x + b`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        bias_init: Fill | None = None,
        bias_optim: Any = None,
        name: str = "add_bias",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        (size,) = self.input_floats(rank=1).dtype.shape
        self.b = self.create_param("b", [size], bias_init or uniform(math.sqrt(1 / size)), bias_optim)
        self.output_schema = self.new_output(self.input_record.dtype)

    def add_ops(self, net: Net) -> None:
        net.Add([self.input_record(), self.b], self.output_schema(), broadcast=1)


class Conv(ModelLayer):
    """A 2-D convolution. An axis with stride 1 is padded by half the kernel unless its pads are given.

    As in Caffe2, the output's type tells only the number of channels. Give it the full shape with `set_type`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dim: int,
        kernel_h: int,
        kernel_w: int,
        stride_h: int,
        stride_w: int,
        pad_b: int | None = None,
        pad_l: int | None = None,
        pad_r: int | None = None,
        pad_t: int | None = None,
        order: str = "NHWC",
        kernel_init: Fill | None = None,
        bias_init: Fill | None = None,
        kernel_optim: Any = None,
        bias_optim: Any = None,
        name: str = "conv",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.require(order in ("NHWC", "NCHW"), f"order is 'NHWC' or 'NCHW', not {order!r}")
        image = self.input_floats(rank=3).dtype.shape
        window = [kernel_h, kernel_w, image[2]] if order == "NHWC" else [image[0], kernel_h, kernel_w]
        self.kernel = self.create_param(
            "conv_kernel", [output_dim, *window], kernel_init or ("XavierFill", {}), kernel_optim
        )
        self.bias = self.create_param("conv_bias", [output_dim], bias_init or constant(0), bias_optim)
        rows, columns = (
            (size - 1) // 2 if step == 1 else 0 for size, step in ((kernel_h, stride_h), (kernel_w, stride_w))
        )
        pads = {"pad_t": (pad_t, rows), "pad_b": (pad_b, rows), "pad_l": (pad_l, columns), "pad_r": (pad_r, columns)}
        self.arguments: dict[str, Any] = {side: usual if pad is None else pad for side, (pad, usual) in pads.items()}
        self.arguments.update(kernel_h=kernel_h, kernel_w=kernel_w, stride_h=stride_h, stride_w=stride_w, order=order)
        self.output_schema = self.new_output((np.float32, output_dim))

    def add_ops(self, net: Net) -> None:
        net.Conv([self.input_record(), self.kernel, self.bias], self.output_schema(), **self.arguments)
