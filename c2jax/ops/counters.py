"""Counters and atomic flags. They are immutable, and an operator that changes one returns its successor first."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.ops.checks import require, require_same_dtype
from c2jax.ops.optimizers import scalar
from c2jax.ops.registry import operator
from c2jax.ops.schedules import Mutex
from c2jax.ops.tensors import Bool, Int, widest
from c2jax.values import Counter, DeviceObject, describe

__all__ = [
    "atomic_fetch_add",
    "check_atomic_bool",
    "check_counter_done",
    "conditional_set_atomic_bool",
    "count_down",
    "count_up",
    "create_atomic_bool",
    "create_counter",
    "reset_counter",
    "retrieve_count",
]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AtomicBool(DeviceObject):
    value: Array


def _require_made(value: object, kind: type) -> None:
    require(
        isinstance(value, kind), "its first input must come from Create{}, not be {}", kind.__name__, describe(value)
    )


@operator("CreateCounter", differentiable=False)
def create_counter(*, init_count: int = 0) -> Counter:
    """A counter that starts at `init_count`."""
    require(init_count >= 0, "init_count must not be negative, but is {}", init_count)
    return Counter(jnp.asarray(init_count, widest(np.int64)))


@operator("RetrieveCount", differentiable=False)
def retrieve_count(counter: Counter) -> Array:
    """The count, as an int64 scalar."""
    _require_made(counter, Counter)
    return jnp.asarray(counter.value, widest(np.int64))


@operator("CountUp", differentiable=False, updates=("counter",))
def count_up(counter: Counter) -> tuple[Counter, Array]:
    """Add one, and give the count before."""
    before = retrieve_count(counter)
    return Counter(before + 1), before


@operator("CountDown", differentiable=False, updates=("counter",))
def count_down(counter: Counter) -> tuple[Counter, Array]:
    """Take one away, and tell whether the count had already run out."""
    before = retrieve_count(counter)
    return Counter(before - 1), before <= 0  # whatever its documentation says, Caffe2 counts on below zero


@operator("CheckCounterDone", differentiable=False)
def check_counter_done(counter: Counter) -> Array:
    """Whether the count has run out."""
    return retrieve_count(counter) <= 0


@operator("ResetCounter", differentiable=False, updates=("counter",))
def reset_counter(counter: Counter, *, init_count: int = 0) -> tuple[Counter, Array]:
    """Start again at `init_count`, and give the count before."""
    return create_counter(init_count=init_count), retrieve_count(counter)


@operator("CreateAtomicBool", differentiable=False)
def create_atomic_bool() -> AtomicBool:
    """A flag that starts false."""
    return AtomicBool(jnp.zeros((), bool))


@operator("CheckAtomicBool", differentiable=False)
def check_atomic_bool(flag: AtomicBool) -> Array:
    """The flag, as a bool[1]."""
    _require_made(flag, AtomicBool)
    return jnp.reshape(flag.value, 1)


@operator("ConditionalSetAtomicBool", differentiable=False, updates=("flag",))
def conditional_set_atomic_bool(flag: AtomicBool, condition: Bool) -> AtomicBool:
    """Raise the flag if the condition holds. Nothing lowers it again."""
    return AtomicBool(check_atomic_bool(flag)[0] | scalar(condition, "condition"))


@operator("AtomicFetchAdd", "AtomicFetchAdd64", differentiable=False)
def atomic_fetch_add(mutex: Mutex, value: Int, increment: Int) -> tuple[Array, Array]:
    """The sum, and the value before, both as scalars."""
    _require_made(mutex, Mutex)
    require_same_dtype(value, increment)
    before = scalar(value, "value")
    return before + scalar(increment, "increment"), before
