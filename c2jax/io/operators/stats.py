"""Named int64 counters. Where a net names no registry, they are kept in the blob `stat_registry`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jax import Array

from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete, Int, scalar
from c2jax.values import HostObject, describe, is_strings

_INT64 = np.iinfo(np.int64)
_keeps_registry = {"host": True, "differentiable": False, "updates": ("registry",), "resumes": "stat_registry"}


@dataclass(frozen=True)
class StatRegistry(HostObject):
    counts: Mapping[bytes, int] = field(default_factory=dict)


def _counts(registry: StatRegistry | None) -> dict[bytes, int]:
    made = registry is None or isinstance(registry, StatRegistry)
    require(made, "its registry must come from StatRegistryCreate, not be {}", describe(registry))
    return dict(registry.counts) if registry else {}


def _added(registry: StatRegistry | None, *changes: tuple[bytes, int]) -> StatRegistry:
    counts = _counts(registry)
    for key, change in changes:
        counts[key] = min(max(counts.get(key, 0) + change, _INT64.min), _INT64.max)
    return StatRegistry(counts)


@operator("StatRegistryCreate", host=True, differentiable=False)
def stat_registry_create() -> StatRegistry:
    """A registry without counters."""
    return StatRegistry()


@operator("StatRegistryUpdate", **_keeps_registry)
def stat_registry_update(keys: Concrete, values: Int, registry: StatRegistry | None = None) -> StatRegistry:
    """Add each value to the counter of its key."""
    require(is_strings(keys) and keys.size == values.size, "it needs one string key for each value")
    return _added(registry, *zip(keys.ravel().tolist(), values.ravel().tolist(), strict=True))


@operator("StatRegistryExport", **_keeps_registry)
def stat_registry_export(
    registry: StatRegistry | None = None, *, reset: bool = True
) -> tuple[StatRegistry, Concrete, Concrete, Concrete]:
    """The keys, their counts, and the time in nanoseconds for each. With `reset`, the counters return to 0."""
    counts = _counts(registry)
    keys, values = np.array(list(counts), object), np.array(list(counts.values()), np.int64)
    return (
        StatRegistry(dict.fromkeys(counts, 0) if reset else counts),
        keys,
        values,
        np.full_like(values, time.time_ns()),
    )


def _amount(value: Array, magnitude_expand: int, bound: bool, default_value: float | None) -> int:
    number = default_value if value.size == 0 and default_value is not None else scalar(value, "value").item()
    scaled = number * magnitude_expand
    if bound:
        return 0 if np.isnan(number) else int(min(max(scaled, _INT64.min), _INT64.max))
    require(_INT64.min <= scaled <= _INT64.max, "{} does not fit in int64; set bound=1", scaled)
    return int(scaled)


@operator("IncrementPut", **_keeps_registry)
def increment_put(
    value: Array,
    registry: StatRegistry | None = None,
    *,
    stat_name: bytes,
    magnitude_expand: int = 1,
    bound: bool = False,
    default_value: float | None = None,
) -> StatRegistry:
    """Add one number, times `magnitude_expand`, to the counter `<stat_name>/stat_value`."""
    return _added(registry, (stat_name + b"/stat_value", _amount(value, magnitude_expand, bound, default_value)))


@operator("AveragePut", **_keeps_registry)
def average_put(
    value: Array,
    registry: StatRegistry | None = None,
    *,
    stat_name: bytes,
    magnitude_expand: int = 1,
    bound: bool = False,
    default_value: float | None = None,
) -> StatRegistry:
    """Add one number, times `magnitude_expand`, to `<stat_name>/stat_value/sum`, and 1 to its `count`."""
    amount = _amount(value, magnitude_expand, bound, default_value)
    return _added(registry, (stat_name + b"/stat_value/count", 1), (stat_name + b"/stat_value/sum", amount))
