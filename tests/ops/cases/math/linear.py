import numpy as np

from tests.ops.cases import case, floats

X = floats(2, 3, 4)

CASES = [
    case("FC", X, floats(5, 12), floats(5), want=lambda x, w, b: x.reshape(2, 12) @ w.T + b),
    case("FC", X, floats(5, 4), floats(5), axis=-1, want=lambda x, w, b: x @ w.T + b),
    case("FCTransposed", X, floats(4, 5), floats(5), axis=2, want=lambda x, w, b: x @ w + b),
    case("MatMul", floats(3, 2), floats(4, 3), trans_a=True, trans_b=True, want=lambda a, b: a.T @ b.T),
    case("MatMul", X, floats(4, 5), np.zeros((2, 3, 5)), axis_a=2, want=lambda a, b, like: a @ b),
    case("BatchMatMul", X, floats(2, 5, 4), trans_b=True, want=lambda a, b: a @ b.mT),
    case("BatchMatMul", X, floats(3, 5), trans_a=True, broadcast=True, want=lambda a, b: a.mT @ b),
    case("BatchMatMul", floats(3), floats(3), want=lambda a, b: (a @ b).reshape(1)),
    case("ElementwiseLinear", X, floats(4), floats(4), axis=2, want=lambda x, w, b: x * w + b),
]
