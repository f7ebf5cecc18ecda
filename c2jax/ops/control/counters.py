"""Iteration counts, counters, flags and locks.

All are immutable, so an operator that changes a counter or a flag returns the new one before its outputs.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.ops.checks import require, require_made, require_not_negative, require_same_dtype
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Bool, Int, scalar, widest
from c2jax.values import Counter, DeviceObject

__all__ = [
    "atomic_fetch_add",
    "atomic_iter",
    "check_atomic_bool",
    "check_counter_done",
    "conditional_set_atomic_bool",
    "count_down",
    "count_up",
    "create_atomic_bool",
    "create_counter",
    "create_mutex",
    "iter",
    "reset_counter",
    "retrieve_count",
]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mutex(DeviceObject):
    """Stands in for Caffe2's lock. A run changes nothing that another can see, so it holds nothing."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AtomicBool(DeviceObject):
    value: Array


@operator("CreateMutex", differentiable=False)
def create_mutex() -> Mutex:
    """A lock for the atomic operators."""
    return Mutex()


@operator("Iter", differentiable=False, resumes="{}")
def iter(iteration: Int | None = None) -> Array:
    """The count plus one. Without an input it counts on from its output blob, or from 0 if that is new."""
    if iteration is None:
        return jnp.ones(1, widest(np.int64))
    before = scalar(iteration, "iteration")
    require(before >= 0, "its count must not be negative, but is {}", before)
    return iteration + 1


@operator("AtomicIter", differentiable=False)
def atomic_iter(mutex: Mutex, iteration: Int) -> Array:
    """The count plus one."""
    require_made(mutex, Mutex)
    return iter(iteration)


@operator("CreateCounter", differentiable=False)
def create_counter(*, init_count: int = 0) -> Counter:
    """A counter that starts at `init_count`."""
    require_not_negative(init_count=init_count)
    return Counter(jnp.asarray(init_count, widest(np.int64)))


@operator("RetrieveCount", differentiable=False)
def retrieve_count(counter: Counter) -> Array:
    """The count, as an int64 scalar."""
    require_made(counter, Counter)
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
    require_made(flag, AtomicBool)
    return jnp.reshape(flag.value, 1)


@operator("ConditionalSetAtomicBool", differentiable=False, updates=("flag",))
def conditional_set_atomic_bool(flag: AtomicBool, condition: Bool) -> AtomicBool:
    """Raise the flag if the condition holds. Nothing lowers it again."""
    return AtomicBool(check_atomic_bool(flag)[0] | scalar(condition, "condition"))


@operator("AtomicFetchAdd", "AtomicFetchAdd64", differentiable=False)
def atomic_fetch_add(mutex: Mutex, value: Int, increment: Int) -> tuple[Array, Array]:
    """The sum, and the value before, both as scalars."""
    require_made(mutex, Mutex)
    require_same_dtype(value, increment)
    before = scalar(value, "value")
    return before + scalar(increment, "increment"), before
