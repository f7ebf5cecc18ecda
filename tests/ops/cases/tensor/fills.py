import numpy as np

from tests.ops.cases import case, floats

GIVEN = {
    "": np.float32([0.5, 2]),
    "Bool": np.array([0, 1]),
    "Double": np.float32([0.5, 2]),
    "Int16": np.array([-3, 4]),
    "Int": np.array([-3, 4]),
    "Int64": np.array([2**40, 4]),
    "String": np.array([b"a", b""], object),
}

CASES = [
    case("ConstantFill", shape=(2, 3), value=1.5, want=lambda: np.full((2, 3), 1.5)),
    case("ConstantFill", floats(2), extra_shape=(3,), value=7, want=lambda x: np.full((2, 3), 7)),
    case("ConstantFill", np.int64([3, 1]), input_as_shape=True, want=np.zeros),
    case("ConstantFill", floats(2), np.float32([4]), want=lambda x, fill: np.full(2, 4.0)),
    case("ConstantFill", shape=(2,), value=b"a", dtype=4, want=lambda: np.array([b"a", b"a"], object)),
    *(
        case(f"GivenTensor{kind}Fill", values=values, shape=(2, 1), want=lambda v=values: v[:, None])
        for kind, values in GIVEN.items()
    ),
    case("GivenTensorByteStringToUInt8Fill", values=(b"\0\xff",), shape=(2,), want=lambda: np.uint8([0, 255])),
    case("Range", np.int64(4), want=np.arange),
    case("Range", np.int32(5), np.int32(0), np.int32(-2), want=np.arange),
    case("Range", np.float32(0), np.float32(1), np.float32(0.3), want=np.arange),
]
