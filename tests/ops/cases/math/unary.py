import math

import numpy as np

from tests.ops.cases import bools, case, floats, ints, positive

ANYWHERE = {
    "Abs": np.abs, "Atan": np.arctan, "Ceil": np.ceil, "Cos": np.cos, "Cosh": np.cosh, "Cube": lambda x: x**3,
    "Erf": np.vectorize(math.erf), "Exp": np.exp, "Floor": np.floor, "Negative": np.negative, "Sign": np.sign,
    "Sin": np.sin, "Sinh": np.sinh, "Sqr": np.square, "Tanh": np.tanh,
}  # fmt: skip
POSITIVE = {
    "Cbrt": np.cbrt, "Log": np.log, "Log1p": np.log1p, "Reciprocal": np.reciprocal,
    "Rsqrt": lambda x: x**-0.5, "Sqrt": np.sqrt,
}  # fmt: skip
WITHIN_ONE = {"Acos": np.arccos, "Asin": np.arcsin, "Tan": np.tan}


def logit(x):
    p = x.clip(0.2, 0.8)
    return np.log(p / (1 - p))


CASES = [
    *(case(name, floats(2, 3), want=want) for name, want in ANYWHERE.items()),
    *(case(name, positive(2, 3), want=want) for name, want in POSITIVE.items()),
    *(case(name, floats(2, 3, low=-0.9, high=0.9), want=want) for name, want in WITHIN_ONE.items()),
    case("IsNaN", np.float32([1, np.nan, np.inf]), want=np.isnan),
    case("Not", bools(5), want=np.logical_not),
    case("Scale", floats(5), scale=1.5, want=lambda x: 1.5 * x),
    case("Clip", floats(9), min=-1.0, max=0.5, want=lambda x: x.clip(-1, 0.5)),
    case("Logit", floats(9, low=0, high=1), eps=0.2, want=logit),
    case("Mod", ints(9, low=-9, high=9), divisor=4, want=lambda x: np.fmod(x, 4)),
    case("Mod", ints(9, low=-9, high=9), divisor=-4, sign_follow_divisor=True, want=lambda x: x % -4),
]
