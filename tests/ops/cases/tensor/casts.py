import numpy as np

from tests.ops.cases import case, floats, ints

CASES = [
    case("Cast", floats(5), to="int32", want=np.trunc),
    case("Cast", floats(5), to=13, want=lambda x: x),
    case("Cast", ints(5), to=5, want=lambda x: x != 0),
    case("Cast", np.float32([1.5]), to=4, want=lambda x: np.array([b"1.500000"], object)),
    case("FloatToHalf", np.float32([0.1, 1e6]), clip=True, want=lambda x: np.float16([0.1, 65504])),
    case("HalfToFloat", np.float16([0.5, 3]), want=np.float32),
]
