"""Layers that keep a column's shape: batch and layer normalization, and dropout."""

from dataclasses import dataclass
from typing import Any

from c2jax.build.initializers import constant
from c2jax.build.net import Net
from c2jax.build.schema import Scalar
from c2jax.layers.base import ModelLayer
from c2jax.layers.parameters import NoOptim


class BatchNormalization(ModelLayer):
    """Normalizes vectors or images by the batch's statistics in training, and otherwise by their running means."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_normalization",
        scale_optim: Any = None,
        bias_optim: Any = None,
        momentum: float = 0.9,
        order: str = "NCHW",
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = self.input_floats().dtype.shape
        self.require(len(shape) in (1, 3), f"must hold vectors or images, not rows of shape {shape}", self.input_record)
        self.require(order in ("NHWC", "NCHW"), f"order is 'NHWC' or 'NCHW', not {order!r}")
        self.momentum, self.order, channels = momentum, order, [shape[0 if order == "NCHW" else -1]]
        self.scale = self.create_param("scale", channels, constant(scale_init_value), scale_optim)
        self.bias = self.create_param("bias", channels, constant(0), bias_optim)
        self.rm = self.create_param("running_mean", channels, constant(0), NoOptim)
        self.riv = self.create_param("running_inv_var", channels, constant(1), NoOptim)  # it holds the variance
        self.output_schema = self.new_output(self.input_record.dtype)

    def add_ops(self, net: Net, is_test: bool = True) -> None:
        x, y = self.input_record(), self.output_schema()
        pixels = [] if self.input_record.dtype.ndim == 3 else [2, 3] if self.order == "NCHW" else [1, 2]
        net.SpatialBN(
            [net.ExpandDims(x, dims=pixels) if pixels else x, self.scale, self.bias, self.rm, self.riv],
            [y] if is_test else [y, self.rm, self.riv, "bn_saved_mean", "bn_saved_iv"],
            is_test=is_test,
            momentum=float(self.momentum),
            order=self.order,
        )
        if pixels:
            net.Squeeze(y, y, dims=pixels)

    def add_train_ops(self, net: Net) -> None:
        self.add_ops(net, is_test=False)


class LayerNormalization(ModelLayer):
    """Normalizes each row over the axes from `axis` on, then scales and shifts it along `axis`.

    `use_layer_norm_op` makes no difference, since the net is compiled as a whole.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "layer_normalization",
        scale_optim: Any = None,
        bias_optim: Any = None,
        epsilon: float = 1e-4,
        axis: int = 1,
        use_layer_norm_op: bool = True,
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = self.input_floats().dtype.shape
        self.require(1 <= axis <= len(shape), f"has rows of shape {shape}, so axis cannot be {axis}", self.input_record)
        self.epsilon, self.axis = epsilon, axis
        self.scale = self.create_param("scale", [shape[axis - 1]], constant(scale_init_value), scale_optim)
        self.bias = self.create_param("bias", [shape[axis - 1]], constant(0), bias_optim)
        self.output_schema = self.new_output(self.input_record.dtype)

    def add_ops(self, net: Net) -> None:
        normal, _, _ = net.LayerNorm(self.input_record(), 3, axis=self.axis, epsilon=float(self.epsilon))
        scaled = net.Mul([normal, self.scale], broadcast=1, axis=self.axis)
        net.Add([scaled, self.bias], self.output_schema(), broadcast=1, axis=self.axis)


class Dropout(ModelLayer):
    """Zeroes a random share `ratio` in training, and with `dropout_for_eval` in the other nets too."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "dropout",
        ratio: float = 0.5,
        dropout_for_eval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.require(0 <= ratio < 1, f"ratio must be at least 0 and below 1, not {ratio}")
        self.ratio, self.dropout_for_eval = ratio, dropout_for_eval
        self.output_schema = self.new_output(self.input_field(kind=Scalar).dtype)

    def add_ops(self, net: Net, training: bool = False) -> None:
        is_test = not (training or self.dropout_for_eval)
        net.Dropout(self.input_record(), [self.output_schema(), "d_mask"], ratio=float(self.ratio), is_test=is_test)

    def add_train_ops(self, net: Net) -> None:
        self.add_ops(net, training=True)


class Normalizer:
    """A choice of normalization: `normalizer(model, record)` adds its layer. A subclass writes `_run`."""

    def __call__(self, net: Any, param: Any) -> Any:
        return self._run(net, param)

    def _run(self, net: Any, param: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _run(model, record).")


@dataclass(eq=False)
class BatchNormalizer(Normalizer):
    momentum: float
    scale_init_value: float = 1.0

    def _run(self, net: Any, param: Any) -> Any:
        return net.BatchNormalization(param, **vars(self))


@dataclass(eq=False)
class LayerNormalizer(Normalizer):
    epsilon: float
    use_layer_norm_op: bool = True
    scale_init_value: float = 1.0

    def _run(self, net: Any, param: Any) -> Any:
        return net.LayerNormalization(param, **vars(self))
