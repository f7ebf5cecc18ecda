import numpy as np

from tests.ops.cases import case, floats

CASES = [
    *(case(f"{name}Fill", shape=(2, 3)) for name in ("Uniform", "UniformInt", "Gaussian", "Xavier", "MSRA")),
    case("UniformFill", floats(3), np.float32(2), np.float32(2), want=lambda x, low, high: np.full(3, 2.0)),
]
