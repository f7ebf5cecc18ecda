"""Tags say which nets a layer belongs to. All but the `EXCLUDE_FROM` ones are only labels here."""

from collections.abc import Iterable
from typing import ClassVar, Self

from c2jax.build.context import Managed


class InstantiationContext:
    """The purposes for which a model's net is written."""

    TRAINING = "training"
    EVAL = "eval"
    PREDICTION = "prediction"
    ACCUMULATE_PRED = "accumulate_pred"


class Tags(Managed):
    """Layers that are made inside `with Tags(tag_or_tags):` get these tags. It also decorates a function."""

    EXCLUDE_FROM_TRAIN = "exclude_from_train"
    EXCLUDE_FROM_EVAL = "exclude_from_eval"
    EXCLUDE_FROM_PREDICTION = "exclude_from_prediction"
    EXCLUDE_FROM_ACCUMULATE_PRED = "exclude_from_accumulate_pred"
    TRAIN_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_EVAL, EXCLUDE_FROM_ACCUMULATE_PRED]
    EVAL_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_TRAIN, EXCLUDE_FROM_ACCUMULATE_PRED]
    PREDICTION_ONLY: ClassVar = [EXCLUDE_FROM_TRAIN, EXCLUDE_FROM_EVAL, EXCLUDE_FROM_ACCUMULATE_PRED]

    COMPONENT, EXTRA_INFO, PIPELINE = "component:", "extra_info:", "pipeline:"
    CPU_ONLY, PREFER_GPU, LOCAL, EMPTY_TAG = "cpu_only", "prefer_gpu", "local", "empty_tag"
    PREPROCESSING, HANDLE_AS_SPARSE_LAYER = "preprocessing", "handle_as_sparse_layer"
    FEATURE_TRANSFORM, FEATURE_TRANSFORM_SCHEMA = "feature_transform", "feature_transform_schema"
    SPARSE_SHARDED, SPARSE_DONT_SHARD, HOGWILD_DENSE = "sparse_sharded", "sparse_dont_shard", "hogwild_dense"
    PREDICTION_SCHEMA = "prediction_schema"
    DT_TAGS = (SPARSE_SHARDED, SPARSE_DONT_SHARD, COMPONENT, HOGWILD_DENSE)

    def __init__(self, tags: str | Iterable[str]) -> None:
        self.tags = as_tags(tags)

    def __enter__(self) -> Self:
        self._in_force = current_tags() | self.tags
        return super().__enter__()


EXCLUDED_BY = {
    InstantiationContext.TRAINING: Tags.EXCLUDE_FROM_TRAIN,
    InstantiationContext.EVAL: Tags.EXCLUDE_FROM_EVAL,
    InstantiationContext.PREDICTION: Tags.EXCLUDE_FROM_PREDICTION,
    InstantiationContext.ACCUMULATE_PRED: Tags.EXCLUDE_FROM_ACCUMULATE_PRED,
}


def as_tags(tags: str | Iterable[str] | None) -> set[str]:
    return {tags} if isinstance(tags, str) else set(tags or ())


def current_tags() -> set[str]:
    innermost = Tags.current(required=False)
    return set(innermost._in_force if innermost else ())
