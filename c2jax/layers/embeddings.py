"""Tables that lists of ids look up."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from c2jax.build.blobs import BlobReference
from c2jax.build.initializers import Fill, constant, uniform
from c2jax.build.net import Net
from c2jax.build.schema import ListWithEvicted, Scalar, Struct
from c2jax.errors import listing, near
from c2jax.layers.base import ModelLayer
from c2jax.layers.parameters import LayerPsParam, NoOptim
from c2jax.layers.records import get_avg_length, get_key, has_scores, metadata_of
from c2jax.layers.tags import Tags
from c2jax.proto import TensorProto

_BY_LEARNED_SCORES = ("PositionWeighted", "RecencyWeighted")
_REDUCERS = ("Sum", "Mean", "Sqrt", "Max", "LogSumExp", "LogMeanExp", "None", "WeightedSum", "WeightedMean")


class _Table(ModelLayer):
    def _rows(self, column: Scalar) -> int:
        limit = metadata_of(column).categorical_limit
        self.require(limit, "has no size; give it metadata=Metadata(categorical_limit=...)", column)
        return int(limit or 0)

    def get_memory_usage(self) -> int:
        return 4 * math.prod(self.params[0].shape or ())


class SparseLookup(_Table):
    """An embedding of `inner_shape` for each id, and the `reducer` of each list's embeddings.

    "Sqrt" divides the sum by the root of the length, and "None" keeps a row for each id. The weighted reducers
    multiply by the scores of an `IdScoreList`. In training, the rows of evicted ids start anew.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        inner_shape: int | Sequence[int],
        reducer: str,
        weight_init: Fill | None = None,
        weight_optim: Any = None,
        name: str = "sparse_lookup",
        regularizer: Any = None,
        use_external_weights: bool = False,
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        record, known = self.input_ids(), (*_REDUCERS, *_BY_LEARNED_SCORES)
        self.require(
            reducer in known, f"it has no reducer {reducer!r}{near(reducer, known)}, only {listing(known, 99)}"
        )
        self.require(reducer == "Sum" or not use_external_weights, "use_external_weights goes only with 'Sum'")
        self.learns_scores = use_external_weights or reducer in _BY_LEARNED_SCORES
        self.require(has_scores(record) or not self.learns_scores, f"has no scores for {reducer!r} to weigh by", record)
        inner, rows = np.ravel(inner_shape).tolist(), self._rows(get_key(record))
        fill = weight_init or uniform(math.sqrt(uniform_weight_init_scale_numerator / rows))
        self.reducer, self.sparse_key, self.shape = reducer, get_key(record)(), [rows, *inner]
        planning = LayerPsParam(self.sparse_key, get_avg_length(record))
        self.w = self.create_param("w", self.shape, fill, weight_optim, planning, regularizer)
        if isinstance(record, ListWithEvicted):
            self.reinit_vec = self.create_param("reinit_vec", inner, fill, NoOptim)
        self.scale_bias = self.create_param("scale_bias", [], constant(0), NoOptim)  # Caffe2's checkpoints hold it
        self.output_schema = self.new_output((np.float32, tuple(inner)))

    def add_train_ops(self, net: Net) -> None:
        if isinstance(self.input_record, ListWithEvicted):
            net.CopyRowsToTensor([self.w, self.input_record._evicted_values(), self.reinit_vec], self.w)
        self.add_ops(net)

    def add_ops(self, net: Net) -> None:
        ids, lengths, y = self.sparse_key, self.input_record.lengths(), self.output_schema()
        kind = "Sum" if self.learns_scores else self.reducer.removeprefix("Weighted")
        if self.learns_scores or (kind != self.reducer and has_scores(self.input_record)):
            scores = self.input_record["values:values"]
            weights = scores() if scores.dtype.base == np.float32 else net.Cast(scores(), to=TensorProto.FLOAT)
            inputs, target = [self.w, weights, ids, lengths], y if kind == "Sum" else None
            total = net.SparseLengthsWeightedSum(inputs, target, grad_on_weights=self.learns_scores)
            if kind == "Mean":
                _divide(net, total, lengths, 1.0, y)
        elif kind in ("Sum", "Mean"):
            getattr(net, f"SparseLengths{kind}")([self.w, ids, lengths], y)
        elif kind == "Sqrt":
            _divide(net, net.SparseLengthsSum([self.w, ids, lengths]), lengths, 0.5, y)
        elif kind == "None":
            net.Gather([self.w, ids], y)
        elif kind == "Max":
            net.LengthsMax([net.Gather([self.w, ids]), lengths], y)
        else:
            _log_exp(
                net, net.LengthsSum if kind == "LogSumExp" else net.LengthsMean, net.Gather([self.w, ids]), lengths, y
            )

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        return [self.w]


def _divide(net: Net, totals: BlobReference, lengths: BlobReference, power: float, y: BlobReference) -> None:
    counts = net.Clip(net.Cast(lengths, to=TensorProto.FLOAT), min=1.0)
    net.Mul([totals, net.StopGradient(net.Pow(counts, exponent=-power))], y, broadcast=1, axis=0)


def _log_exp(net: Net, reduce: Any, rows: BlobReference, lengths: BlobReference, y: BlobReference) -> None:
    """The largest row is taken out first, so nothing overflows. An empty list gives zeros."""
    peak = net.StopGradient(net.LengthsMax([rows, lengths]))
    reduced = reduce([net.Exp(net.Sub([rows, net.LengthsTile([peak, lengths])])), lengths])
    empty = net.Cast(net.EQ([lengths, net.Const(0, dtype=np.int32)]), to=TensorProto.FLOAT)
    net.Add([net.Log(net.Add([reduced, net.StopGradient(empty)], broadcast=1, axis=0)), peak], y)


class PositionWeighted(_Table):
    """`position_weights`: a learned score for each id of a list, by its place there.

    The longest list is the `categorical_limit` of the lengths, or else that of the ids.
    """

    own_tags = (Tags.HANDLE_AS_SPARSE_LAYER,)

    def __init__(
        self, model: Any, input_record: Any, weight_optim: Any = None, name: str = "position_weights", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        record = self.input_ids()
        self.shape = metadata_of(record.lengths).categorical_limit or self._rows(get_key(record))
        self.pos_w = self.create_param("pos_w", [self.shape], constant(1), weight_optim)
        self.output_schema = Struct(("position_weights", self.new_output((np.float32, self.shape), "pos_w_gather")))

    def add_ops(self, net: Net) -> None:
        net.Gather([self.pos_w, net.LengthsRangeFill(self.input_record.lengths())], self.output_schema.field_blobs())


class BucketWeighted(_Table):
    """`bucket_weights`: a learned score for each id of an `IdScoreList`, by the bucket of its own score.

    Buckets lie between `bucket_boundaries`, or else at the integers below `max_score`.
    """

    own_tags = (Tags.HANDLE_AS_SPARSE_LAYER,)

    def __init__(
        self,
        model: Any,
        input_record: Any,
        max_score: int = 0,
        bucket_boundaries: Sequence[float] | None = None,
        hash_buckets: bool = True,
        weight_optim: Any = None,
        name: str = "bucket_weighted",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.require(has_scores(record := self.input_ids()), "has no scores", record)
        self.bucket_boundaries, self.hash_buckets = bucket_boundaries, hash_buckets
        buckets = max_score if bucket_boundaries is None else len(bucket_boundaries) + 1
        self.shape = buckets or self._rows(get_key(record))
        self.bucket_w = self.create_param("bucket_w", [self.shape], constant(1), weight_optim)
        self.output_schema = Struct(("bucket_weights", self.new_output((np.float32, self.shape), "bucket_w_gather")))

    def add_ops(self, net: Net) -> None:
        scores = self.input_record["values:values"]()
        if self.bucket_boundaries is None:
            buckets = net.Cast(scores, to=TensorProto.INT32)
        else:
            buckets = net.Bucketize(scores, boundaries=np.asarray(self.bucket_boundaries, np.float32))
        if self.hash_buckets:
            buckets = net.IndexHash(buckets, seed=0, modulo=self.shape)
        net.Gather([self.bucket_w, buckets], self.output_schema.field_blobs())
