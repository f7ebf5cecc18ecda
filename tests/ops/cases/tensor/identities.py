import numpy as np

from tests.ops.cases import case, floats

CASES = [
    case("Copy", floats(3), want=lambda x: x),
    case("Copy", np.array([b"b", b"a"], object), want=lambda x: x),
    case("CopyOnDeviceLike", floats(3), floats(2), want=lambda x, like: x),
    case("StopGradient", floats(3), wrt=(), want=lambda x: x),
    case("NegateGradient", floats(3), wrt=(), want=lambda x: x),
    case("ZeroGradient", floats(3), want=lambda x: ()),
    case("NanCheck", floats(3), np.float32([np.nan]), want=lambda x, context: x),
    case("EnforceFinite", floats(3), want=lambda x: ()),
    case("Assert", np.int32([1, 2]), want=lambda x: ()),
]
