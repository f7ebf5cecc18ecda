"""Layers that prepare sparse features: they hash, merge, drop and number ids, and pick features out of maps."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from c2jax.build import schema
from c2jax.build.net import Net
from c2jax.build.schema import FeatureSpec, Metadata, Scalar, Struct
from c2jax.build.scopes import NameScope
from c2jax.errors import listing
from c2jax.layers.base import ModelLayer
from c2jax.layers.parameters import NoOptim
from c2jax.layers.records import AccessedFeatures, get_key, has_scores, metadata_of, specs_of
from c2jax.layers.tags import Tags
from c2jax.proto import TensorProto


class SparseFeatureHash(ModelLayer):
    """Brings a list's ids below `modulo`: by a hash, or else by the remainder, after a division if one is asked for.

    `modulo` defaults to the ids' `desired_hash_size`, and then to their `categorical_limit`.
    """

    own_tags = (Tags.CPU_ONLY,)

    def __init__(
        self,
        model: Any,
        input_record: Any,
        seed: int = 0,
        modulo: int | None = None,
        use_hashing: bool = True,
        use_divide_mod: bool = False,
        divisor: int | None = None,
        name: str = "sparse_feature_hash",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        ids = get_key(self.input_ids())
        self.modulo = modulo or specs_of(ids).desired_hash_size or metadata_of(ids).categorical_limit or 0
        self.require(self.modulo > 0, "has no categorical_limit, so the layer needs a positive modulo", ids)
        self.require(not (use_hashing and use_divide_mod), "use_hashing and use_divide_mod exclude each other")
        self.seed, self.use_hashing, self.divisor = seed, use_hashing, None
        if use_divide_mod:
            self.require(divisor and divisor > 0, "use_divide_mod needs a positive divisor")
            self.divisor = self.create_param("divisor", [1], ("GivenTensorInt64Fill", {"values": [divisor]}), NoOptim)
        with NameScope(self.name, reset=True):
            self.output_schema = schema.NewRecord(model.net, self.input_record)
        get_key(self.output_schema).set_metadata(metadata_of(ids)._replace(categorical_limit=self.modulo))

    def add_ops(self, net: Net) -> None:
        ids, hashed = get_key(self.input_record)(), get_key(self.output_schema)()
        for source, target in zip(self.input_record.field_blobs(), self.output_schema.field_blobs(), strict=True):
            if target != hashed:
                net.Copy(source, target)
        if self.use_hashing:
            net.IndexHash(ids, hashed, seed=self.seed, modulo=self.modulo)
        else:
            quotients = ids if self.divisor is None else net.Div([ids, self.divisor])
            net.Mod(quotients, hashed, divisor=self.modulo, sign_follow_divisor=True)


class MergeIdLists(ModelLayer):
    """The union of a struct's `IdList`s, in order of id."""

    def __init__(self, model: Any, input_record: Any, name: str = "merged", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        lists = [self.input_ids(path) for path in self.input_field(kind=Struct).fields]
        for each in lists:
            self.require(not has_scores(each), "has scores, which cannot be merged", each)
        limits = [metadata_of(get_key(each)).categorical_limit for each in lists]
        metadata = Metadata(max(filter(None, limits))) if limits and all(limits) else None
        self.output_schema = schema.NewRecord(model.net, schema.List(Scalar(np.int64, metadata=metadata)))

    def add_ops(self, net: Net) -> None:
        inputs = [blob for each in self.input_record for blob in (each.lengths(), each.items())]
        net.MergeIdLists(inputs, self.output_schema.field_blobs())


class _SparseDropout(ModelLayer):
    op_type: ClassVar[str]
    prefix: ClassVar[str]

    def __init__(
        self,
        model: Any,
        input_record: Any,
        dropout_prob_train: float,
        dropout_prob_eval: float,
        dropout_prob_predict: float,
        replacement_value: int,
        name: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name or self.prefix, input_record, **kwargs)
        self.require(not has_scores(record := self.input_ids()), "must list ids without scores", record)
        self.ratios = [float(ratio) for ratio in (dropout_prob_predict, dropout_prob_eval, dropout_prob_train)]
        self.require(all(0 <= ratio <= 1 for ratio in self.ratios), "its probabilities must lie between 0 and 1")
        self.replacement_value = int(replacement_value)
        self.output_schema = schema.NewRecord(model.net, schema.List(record.items))

    def add_ops(self, net: Net, which: int = 0) -> None:
        inputs, outputs = ([each.items(), each.lengths()] for each in (self.input_record, self.output_schema))
        getattr(net, self.op_type)(inputs, outputs, ratio=self.ratios[which], replacement_value=self.replacement_value)

    def add_eval_ops(self, net: Net) -> None:
        self.add_ops(net, 1)

    def add_train_ops(self, net: Net) -> None:
        self.add_ops(net, 2)


class SparseDropoutWithReplacement(_SparseDropout):
    """Replaces whole lists, at random, with the one id `replacement_value`."""

    op_type, prefix = "SparseDropoutWithReplacement", "sparse_dropout"


class SparseItemwiseDropoutWithReplacement(_SparseDropout):
    """Replaces single ids, at random, with `replacement_value`."""

    op_type, prefix = "SparseItemwiseDropoutWithReplacement", "sparse_itemwise_dropout"


class MapToRange(ModelLayer):
    """`indices`: numbers ids from 1 as training meets them. In evaluation and prediction, a new id is 0."""

    def __init__(
        self, model: Any, input_record: Any, max_index: int, name: str = "map_to_range", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.input_field(kind=Scalar)
        self.require(max_index > 0, f"max_index must be positive, not {max_index}")
        self.handler = self.create_param("handler", None, ("LongIndexCreate", {"max_elements": max_index}), NoOptim)
        self.output_schema = Struct(("indices", self.new_output(np.int64, "indices")), ("handler", self.handler))

    def add_train_ops(self, net: Net) -> None:
        ids = self.input_record
        wide = ids() if ids.dtype.base == np.int64 else net.Cast(ids(), to=TensorProto.INT64)
        net.IndexGet([self.handler, wide], self.output_schema.indices())

    def add_ops(self, net: Net) -> None:
        net.IndexFreeze(self.handler, self.handler)
        self.add_train_ops(net)


_ITEMS: dict[str, dict[str, Any]] = {
    "FLOAT": {},
    "ID_LIST": {"values": np.int64},
    "ID_SCORE_LIST": {"ids": np.int64, "scores": np.float32},
    "EMBEDDING": {"values": np.float32},
}
"""The columns that hold the items of each type of feature."""


class FeatureSparseToDense(ModelLayer):
    """Picks features out of maps from feature ids. `input_specs` pairs each map's name with a `FeatureSpec`.

    A "FLOAT" feature gives a dense row. A list gives `ranges`, the start and length of each feature among its items.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        input_specs: Sequence[tuple[str, FeatureSpec]],
        name: str = "feature_sparse_to_dense",
        default_dense_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        absent = default_dense_value or 0
        self.require(absent == 0 or np.isnan(absent), "default_dense_value is 0 or NaN")
        self.input_specs, self.absent = input_specs, model.global_constants["NAN" if absent else "ZERO"]
        self.output_schema = Struct(*((path, self._output(path, spec)) for path, spec in input_specs))

    def _output(self, path: str, spec: FeatureSpec) -> Any:
        field, kind, count = self.input_field(path, schema.List), spec.feature_type, len(spec.feature_ids or ())
        self.require(kind in _ITEMS, f"has the feature type {kind!r}, which is none of {listing(_ITEMS)}", field)
        self.require(len(spec.feature_names or ()) == count, "must have as many feature names as ids", field)
        items = _ITEMS[str(kind)]
        self.require(len(field.all_scalars()) == 3 + len(items), f"is no map from feature ids to {kind} values", field)
        if items:
            types = {"ranges": (np.int32, (count, 2)), **items}
            output: Any = Struct(*((part, self.new_output(dtype, f"{path}_{part}")) for part, dtype in types.items()))
        else:
            output = self.new_output((np.float32, count), f"{path}_output")
        schema.attach_metadata_to_scalars(output, Metadata(feature_specs=spec))
        return output

    def add_ops(self, net: Net) -> None:
        for path, spec in self.input_specs:
            lengths, keys, values, *items = self.input_record[path].field_blobs()
            dense, *copies = self.output_schema[path].field_blobs()
            absent = self.model.global_constants["ZERO_RANGE"] if items else self.absent
            inputs = [keys, net.LengthsToRanges(values) if items else values, absent, lengths]
            net.SparseToDenseMask(inputs, dense, mask=spec.feature_ids)
            for source, target in zip(items, copies, strict=True):
                net.Alias(source, target)

    def get_accessed_features(self) -> dict[str, list[AccessedFeatures]]:
        accessed = defaultdict(list)
        for path, spec in self.input_specs:
            accessed[path].append(AccessedFeatures(spec.feature_type, set(spec.feature_ids or ())))
        return accessed

    def get_metadata(self) -> list[tuple[dict[str, Any], list[Any], list[np.dtype]]]:
        """For each map: its features, and the blobs and types of its output."""
        return [
            (
                {"type": spec.feature_type, "names": spec.feature_names, "ids": spec.feature_ids}
                | ({"cardinality": 1} if spec.feature_type == "FLOAT" else {}),
                self.output_schema[path].field_blobs(),
                self.output_schema[path].field_types(),
            )
            for path, spec in self.input_specs
        ]
