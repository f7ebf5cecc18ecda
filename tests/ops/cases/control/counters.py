import numpy as np

from c2jax.ops.control.counters import AtomicBool, Mutex
from c2jax.values import Counter
from tests.ops.cases import case


def at(count):
    return Counter(np.int64(count))


CASES = [
    case("CreateCounter", init_count=3, want=lambda: at(3)),
    case("RetrieveCount", lambda _: at(3), want=lambda _: np.int64(3)),
    case("CountUp", lambda _: at(3), want=lambda _: (at(4), np.int64(3))),
    case("CountDown", lambda _: at(1), want=lambda _: (at(0), np.False_)),
    case("CountDown", lambda _: at(0), want=lambda _: (at(-1), np.True_)),
    case("CheckCounterDone", lambda _: at(0), want=lambda _: np.True_),
    case("ResetCounter", lambda _: at(3), init_count=7, want=lambda _: (at(7), np.int64(3))),
    case("CreateAtomicBool", want=lambda: AtomicBool(np.False_)),
    case("CheckAtomicBool", lambda _: AtomicBool(np.True_), want=lambda _: np.array([True])),
    case("ConditionalSetAtomicBool", lambda _: AtomicBool(np.False_), [True], want=lambda *_: AtomicBool(np.True_)),
    case("ConditionalSetAtomicBool", lambda _: AtomicBool(np.True_), [False], want=lambda *_: AtomicBool(np.True_)),
    case("AtomicFetchAdd", lambda _: Mutex(), np.int32([3]), np.int32(2), want=lambda *_: (np.int32(5), np.int32(3))),
]
