"""Operators that stop a run, read the clock, or make a plain string."""

import time
from dataclasses import dataclass

import numpy as np

from c2jax.errors import OperatorError
from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Concrete
from c2jax.values import HostObject, describe


@operator("FeedBlob", host=True, differentiable=False)
def feed_blob(*, value: bytes) -> bytes:
    """`value` as a plain string, not a tensor."""
    return value


@operator("Fail", "ThrowException", "LogFatal", host=True, differentiable=False)
def fail(*, message: str = "") -> tuple[()]:
    """An error, with `message` if there is one."""
    raise OperatorError(message or "it fails on purpose")


@operator("WallClockTime", host=True, differentiable=False)
def wall_clock_time() -> Concrete:
    """Nanoseconds since 1970, as an int64 scalar."""
    return np.array(time.time_ns(), np.int64)


@dataclass(frozen=True)
class Timer(HostObject):
    started: int | None  # None once it has ended


@operator("TimerBegin", host=True, differentiable=False)
def timer_begin() -> Timer:
    """A running timer."""
    return Timer(time.perf_counter_ns())


@operator("TimerGet", host=True, differentiable=False)
def timer_get(timer: Timer) -> Concrete:
    """The nanoseconds that a timer has run, as an int64 scalar."""
    require(isinstance(timer, Timer), "its input must come from TimerBegin, not be {}", describe(timer))
    if timer.started is None:
        raise OperatorError("its timer has ended; start it again with TimerBegin")
    return np.array(time.perf_counter_ns() - timer.started, np.int64)


@operator("TimerGetAndEnd", host=True, differentiable=False, updates=("timer",))
def timer_get_and_end(timer: Timer) -> tuple[Timer, Concrete]:
    """End a timer, and give the nanoseconds that it ran."""
    return Timer(None), timer_get(timer)


@operator("TimerEnd", host=True, differentiable=False, updates=("timer",))
def timer_end(timer: Timer) -> Timer:
    """End a timer."""
    return timer_get_and_end(timer)[0]
