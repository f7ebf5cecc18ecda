"""Layers that join, cut and choose among columns."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from c2jax.build import schema
from c2jax.build.blobs import BlobReference
from c2jax.build.net import Net
from c2jax.build.schema import Field, Scalar, Struct
from c2jax.errors import listing
from c2jax.layers.base import ModelLayer
from c2jax.layers.records import specs_of, update_specs
from c2jax.layers.tags import InstantiationContext
from c2jax.proto import TensorProto


def get_concatenated_feature_to_index(blobs_to_concat: Sequence[Scalar]) -> dict[Any, list[int]] | None:
    """Where each feature lies once the columns are side by side."""
    places: dict[Any, list[int]] = defaultdict(list)
    start = 0
    for column in blobs_to_concat:
        for feature, indices in (specs_of(column).feature_to_index or {}).items():
            places[feature] += [start + index for index in np.ravel(indices).tolist()]
        start += math.prod(column.dtype.shape[:1])
    return dict(places) or None


class Concat(ModelLayer):
    """Joins a struct's columns along `axis`, where 0 is the batch. With `add_axis` it stacks them on a new one."""

    def __init__(
        self, model: Any, input_record: Any, axis: int = 1, add_axis: int = 0, name: str = "concat", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.axis, self.add_axis, columns = axis, add_axis, self.input_scalars()
        shapes = [[1, *column.dtype.shape] for column in columns]
        for column, shape in zip(columns, shapes, strict=True):
            if add_axis:
                shape.insert(axis, 1)
            fits = 0 <= axis < len(shape) and np.array_equal(np.delete(shape, axis), np.delete(shapes[0], axis))
            self.require(fits, f"has rows of shape {column.dtype.shape}, which do not join on axis {axis}", column)
            base = columns[0].dtype.base
            self.require(column.dtype.base == base, f"holds {column.dtype.base}, but the first holds {base}", column)
        shapes[0][axis] = sum(shape[axis] for shape in shapes)
        self.require(axis or not add_axis, "add_axis cannot put an axis before the batch")
        self.output_schema = self.new_output((base, tuple(shapes[0][1:])))
        if places := get_concatenated_feature_to_index(columns):
            update_specs(self.output_schema, feature_to_index=places)

    def add_ops(self, net: Net) -> None:
        y = self.output_schema()
        net.Concat(self.input_record.field_blobs(), [y, y + "_concat_dims"], axis=self.axis, add_axis=self.add_axis)


class Split(ModelLayer):
    """Cuts a column along `axis`, into `num_splits` equal parts or into parts of the sizes in `split`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        num_splits: int = 1,
        axis: int = 1,
        name: str = "split",
        split: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        x = self.input_field(kind=Scalar)
        shape, self.axis, self.split = x.dtype.shape, axis, split
        self.require(1 <= axis <= len(shape), f"has rows of shape {shape}, so axis cannot be {axis}", x)
        self.require(split or num_splits > 0, f"num_splits must be positive, not {num_splits}")
        sizes = split or [shape[axis - 1] // num_splits] * num_splits
        self.require(sum(sizes) == shape[axis - 1], f"has {shape[axis - 1]} on axis {axis}, not {sum(sizes)}", x)
        types = [(x.dtype.base, (*shape[: axis - 1], size, *shape[axis:])) for size in sizes]
        self.output_schema = schema.Tuple(*(self.new_output(dtype, f"output_{i}") for i, dtype in enumerate(types)))

    def add_ops(self, net: Net) -> None:
        net.Split(self.input_record(), self.output_schema.field_blobs(), axis=self.axis, split=self.split)


class PairwiseSimilarity(ModelLayer):
    """The dot products of `x_embeddings` with `y_embeddings`, or of `all_embeddings` with themselves, flattened.

    A field `indices_to_gather` picks some of them.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dim: int,
        pairwise_similarity_func: str = "dot",
        name: str = "pairwise_similarity",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        known = ("dot", "cosine_similarity")
        self.require(pairwise_similarity_func in known, f"pairwise_similarity_func is one of {listing(known)}")
        record, self.pairwise_similarity_func = self.input_field(kind=Struct), pairwise_similarity_func
        sides = ["all_embeddings"] * 2 if "all_embeddings" in record else ["x_embeddings", "y_embeddings"]
        self.sides = [self.input_floats(side, rank=2) for side in sides]
        widths = [side.dtype.shape[1] for side in self.sides]
        self.require(widths[0] == widths[1], f"has vectors of {widths[1]}, and not of {widths[0]}", self.sides[1])
        self.chosen = self.input_field("indices_to_gather", Scalar) if "indices_to_gather" in record else None
        self.output_schema = self.new_output((self.sides[0].dtype.base, output_dim))

    def add_ops(self, net: Net) -> None:
        sides = [side() for side in self.sides]
        if self.pairwise_similarity_func == "cosine_similarity":
            sides = [net.Normalize(side, axis=1) for side in sides]  # across the embeddings, as Caffe2 has it
        products = net.BatchMatMul(sides, trans_b=1)
        if self.chosen is None:
            net.Flatten(products, self.output_schema())
        else:
            net.BatchGather([net.Flatten(products), self.chosen()], self.output_schema())


class GatherRecord(ModelLayer):
    """The rows of `record`, lists and all, that `indices` names."""

    def __init__(self, model: Any, input_record: Any, name: str = "gather_record", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.input_field("indices", Scalar)
        self.output_schema = schema.NewRecord(model.net, self.input_field("record"))

    def add_ops(self, net: Net) -> None:
        self._gather(net, self.input_record.record, self.output_schema, [])

    def _gather(self, net: Net, source: Field, target: Field, rows: list[BlobReference]) -> None:
        """Inside a list, `rows` holds the blob that says how many rows of `source` each record has."""
        if isinstance(source, Scalar):
            (net.LengthsGather if rows else net.Gather)(
                [source(), *rows, self.input_record.indices()], target.field_blobs()
            )
            return
        for name, child in source._children().items():
            inner = rows
            if isinstance(source, schema.List) and name == "values":
                inner = [_sums(net, source.lengths(), rows[0]) if rows else source.lengths()]
            self._gather(net, child, target._children()[name], inner)


def _sums(net: Net, counts: BlobReference, lengths: BlobReference) -> BlobReference:
    """LengthsSum takes only floats."""
    return net.Cast(net.LengthsSum([net.Cast(counts, to=TensorProto.FLOAT), lengths]), to=TensorProto.INT32)


class SelectRecordByContext(ModelLayer):
    """The field that is named for the net's `InstantiationContext`, or else `default_output_record_field`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "select_record_by_context",
        check_field_metas: bool = True,
        use_copy: bool = False,
        default_output_record_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        choices = list(self.input_field(kind=Struct))
        self.require(len(choices) > 1, "needs a field for each of two or more contexts", self.input_record)
        for choice in choices:
            same = schema.equal_schemas(choice, choices[0], check_field_metas=check_field_metas)
            self.require(same, "has another schema than the first field", choice)
        self.use_copy, self.default = use_copy, default_output_record_field
        self.output_schema = schema.NewRecord(model.net, self.input_field(self.default) if self.default else choices[0])

    def add_ops(self, net: Net, context: str = InstantiationContext.PREDICTION) -> None:
        chosen = self.input_field(context if context in self.input_record else self.default or context)
        for source, target in zip(chosen.field_blobs(), self.output_schema.field_blobs(), strict=True):
            (net.Copy if self.use_copy else net.Alias)(source, target)

    def add_eval_ops(self, net: Net) -> None:
        self.add_ops(net, InstantiationContext.EVAL)

    def add_train_ops(self, net: Net) -> None:
        self.add_ops(net, InstantiationContext.TRAINING)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        self.add_ops(net, InstantiationContext.ACCUMULATE_PRED)
