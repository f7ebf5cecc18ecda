"""What a schema says about a column besides its type."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class FeatureSpec(NamedTuple):
    """Which features of a ranking model a column holds."""

    feature_type: str | None = None
    feature_names: Sequence[str] | None = None
    feature_ids: Sequence[int] | None = None
    feature_is_request_only: bool | None = None
    desired_hash_size: int | None = None
    feature_to_index: Mapping[Any, int] | None = None


class Metadata(NamedTuple):
    """Ids lie in `range(categorical_limit)`. `expected_value` is a mean, such as the usual length of a list."""

    categorical_limit: int | None = None
    expected_value: Any = None
    feature_specs: FeatureSpec | None = None
