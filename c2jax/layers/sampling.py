"""Layers that keep or draw samples, and training on a sample of the classes."""

from typing import Any

import numpy as np

from c2jax.build.blobs import BlobReference
from c2jax.build.net import Net
from c2jax.build.schema import Scalar, Struct
from c2jax.layers.base import ModelLayer, get_layer_class
from c2jax.layers.dense import SamplingTrainableMixin
from c2jax.layers.parameters import NoOptim
from c2jax.proto import TensorProto


class SamplingTrain(ModelLayer):
    """A `prediction_layer`, such as "FC", on the field `input`. Training computes only the outputs in `indices`.

    With `subtract_log_odd`, those lose the logarithm of the field `sampling_prob`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        prediction_layer: str,
        output_dims: int,
        subtract_log_odd: bool = True,
        name: str = "sampling_train",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        kind: Any = get_layer_class(prediction_layer)
        self.require(issubclass(kind, SamplingTrainableMixin), f"a {prediction_layer} cannot be trained on a sample")
        self.indices = self.input_field("indices", Scalar)
        self.chances = self.input_field("sampling_prob", Scalar) if subtract_log_odd else None
        self._prediction_layer = inner = kind(model, self.input_field("input"), output_dims=output_dims, **kwargs)
        inner.train_param_blobs = [model.net.NextBlob(f"{blob}_sampled") for blob in inner.param_blobs]
        self.params.extend(inner.params)
        self.output_schema = inner.output_schema

    def add_ops(self, net: Net) -> None:
        self._prediction_layer.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        inner, y = self._prediction_layer, self.output_schema()
        for param, sampled in zip(inner.param_blobs, inner.train_param_blobs, strict=True):
            net.Gather([param, self.indices()], sampled)
        inner.add_train_ops(net)
        if self.chances is not None:
            net.Sub([y, net.Log(self.chances())], y, broadcast=1)

    def _keywords(self) -> set[str]:
        return super()._keywords() | self._prediction_layer._keywords()

    def _passes_on(self, keyword: str) -> bool:
        return keyword not in self._prediction_layer.kwargs or self._prediction_layer._passes_on(keyword)


class UniformSampling(ModelLayer):
    """`samples`: the given ids, then others below `num_elements` up to `num_samples`. Also their `sampling_prob`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        num_samples: int,
        num_elements: int,
        name: str = "uniform_sampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.require(0 < num_samples < num_elements, "num_samples must be positive and below num_elements")
        self.num_samples, self.num_elements = num_samples, num_elements
        samples = self.new_output(self.input_field(kind=Scalar).dtype.base, "samples")
        self.output_schema = Struct(("samples", samples), ("sampling_prob", self.new_output(name="prob")))

    def add_ops(self, net: Net) -> None:
        given, (samples, chances) = self.input_record(), self.output_schema.field_blobs()
        lacking = net.Sub([net.Const([self.num_samples], dtype=np.int64), net.Shape(given)])
        wide = TensorProto.INT64 if self.input_record.dtype.base == np.int64 else None
        drawn = net.UniqueUniformFill([lacking, given], input_as_shape=1, min=0, max=self.num_elements - 1, dtype=wide)
        net.StopGradient(net.Concat([given, drawn], 2, axis=0)[0], samples)
        net.ConstantFill([], chances, shape=[self.num_samples], value=self.num_samples / self.num_elements)


class _Collector(ModelLayer):
    """Keeps up to `num_to_collect` of the rows that pass through. Its outputs are its own state."""

    def _collects(self, name: str, rows: Scalar, num_to_collect: int) -> None:
        self.require(num_to_collect > 0, f"num_to_collect must be positive, not {num_to_collect}")
        self.rows, self.num_to_collect, self.kept = rows, num_to_collect, self._zeros(name, [0], TensorProto.FLOAT)
        self.mutex = self.create_param("mutex", None, ("CreateMutex",), NoOptim)
        self.num_visited = self._zeros("num_visited", [], TensorProto.INT64)
        self.output_schema = Struct(
            (name, Scalar(rows.dtype, self.kept)), ("num_visited", self.num_visited), ("mutex", self.mutex)
        )

    def _zeros(self, name: str, shape: list[int], dtype: int) -> BlobReference:
        return self.create_param(name, shape, ("ConstantFill", {"dtype": dtype}), NoOptim)


class LastNWindowCollector(_Collector):
    """`last_n`: the latest `num_to_collect` rows that the net has seen."""

    def __init__(
        self, model: Any, input_record: Any, num_to_collect: int, name: str = "last_n_window_collector", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._collects("last_n", self.input_field(kind=Scalar), num_to_collect)
        self.cursor = self._zeros("next", [], TensorProto.INT32)

    def add_ops(self, net: Net) -> None:
        inputs = [self.kept, self.cursor, self.rows(), self.mutex, self.num_visited]
        net.LastNWindowCollector(inputs, [*inputs[:2], self.num_visited], num_to_collect=self.num_to_collect)


class ReservoirSampling(_Collector):
    """`reservoir`: a uniform sample of all rows of `data` that the net has seen, each `object_id` at most once."""

    def __init__(
        self, model: Any, input_record: Any, num_to_collect: int, name: str = "reservoir_sampling", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._collects("reservoir", self.input_field("data", Scalar), num_to_collect)
        self.by_id: list[BlobReference] = []
        if "object_id" in self.input_record:
            places = ("CreateMap", {"key_dtype": TensorProto.INT64, "value_dtype": TensorProto.INT32})
            self.by_id = [
                self.input_field("object_id", Scalar)(),
                self.create_param("object_to_pos", None, places, NoOptim),
                self._zeros("pos_to_object", [0], TensorProto.INT64),
            ]

    def add_ops(self, net: Net) -> None:
        state = [self.kept, self.num_visited]
        inputs = [*state, self.rows(), self.mutex, *self.by_id]
        net.ReservoirSampling(inputs, [*state, *self.by_id[1:]], num_to_collect=self.num_to_collect)
