import numpy as np

from tests.ops.cases import bools, case, floats, ints, positive

ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power}
ON_INTEGERS = {
    "EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater,
    "GE": np.greater_equal, "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}  # fmt: skip
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}
MANY = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}
X = floats(2, 3)

CASES = [
    *(case(name, positive(2, 1), positive(3), want=want) for name, want in ARITHMETIC.items()),
    *(case(name, ints(4, 3), ints(3), want=want) for name, want in ON_INTEGERS.items()),
    *(case(name, bools(4, 3), bools(3), want=want) for name, want in LOGIC.items()),
    *(case(name, X, X, X, want=lambda *xs, f=f: f(xs, axis=0)) for name, f in MANY.items()),
    case("Add", floats(2, 3, 3), floats(3), broadcast=True, axis=1, want=lambda a, b: a + b[:, None]),
    case("Div", np.int32([-7, 7]), np.int32([2, -2]), want=lambda a, b: np.trunc(a / b)),
    case("Pow", X, exponent=3.0, want=lambda x: x**3),
    case("Pow", positive(3), exponent=-0.75, want=lambda x: x**-0.75),
    case("WeightedSum", X, floats(1), X, floats(), want=lambda x, v, y, w: x * v + y * w),
    case("Conditional", bools(4), floats(4, 3), floats(4, 3), want=lambda c, a, b: np.where(c[:, None], a, b)),
    case("Where", bools(2, 3), X, X, want=np.where),
    case("Where", bools(2), X, X, broadcast_on_rows=True, want=lambda c, a, b: np.where(c[:, None], a, b)),
    case("SumReduceLike", floats(2, 3, 4), floats(3), axis=1, want=lambda a, b: a.sum((0, 2))),
]
