import numpy as np
from numpy.linalg import norm

from tests.ops.cases import case, floats

X = floats(3, 4)

CASES = [
    case("DotProduct", floats(3, 2, 2), floats(3, 2, 2), want=lambda x, y: (x * y).sum((1, 2))),
    case("DotProduct", floats(3), floats(3), want=np.multiply),
    case("CosineSimilarity", X, X, want=lambda x, y: (x * y).sum(1) / norm(x, axis=1) / norm(y, axis=1)),
    case("L1Distance", X, X, want=lambda x, y: norm(x - y, 1, axis=1)),
    case("SquaredL2Distance", X, X, want=lambda x, y: norm(x - y, axis=1) ** 2 / 2),
]
