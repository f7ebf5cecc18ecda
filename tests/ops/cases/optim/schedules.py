import numpy as np

from c2jax.ops.control.counters import Mutex
from tests.ops.cases import case

CASES = [
    case("CreateMutex", want=Mutex),
    case("AtomicIter", lambda _: Mutex(), np.int64([41]), want=lambda _, n: n + 1),
    case("Iter", np.int64([41]), want=lambda n: n + 1),
    case("LearningRate", np.int64([7]), base_lr=-0.1, policy="step", stepsize=3, gamma=0.5, want=lambda _: -0.025),
]
