import numpy as np

from tests.ops.cases import case, floats

X = floats(2, 3, 4)
WORDS = np.array([[b"to", b"be"], [b"or", b""]], object)

CASES = [
    case("Shape", X, axes=[2, 0], want=lambda x: [np.array([4, 2])]),
    case("Size", X, want=np.size),
    case("IsEmpty", floats(2, 0), want=lambda x: True),
    case("HasElements", floats(0), X, want=lambda *xs: True),
    case("Reshape", X, shape=[0, -1], want=lambda x: (x.reshape(2, 12), x.shape)),
    case("Reshape", X, [-1, 0], want=lambda x, _: x.reshape(8, 3)),
    case("ResizeLike", X, floats(6, 4), want=lambda x, like: x.reshape(6, 4)),
    case("Flatten", X, axis=2, want=lambda x: x.reshape(6, 4)),
    case("FlattenToVec", X, want=np.ravel),
    case("ExpandDims", X, dims=[4, 0, 0], want=lambda x: x[None, ..., None]),
    case("Squeeze", floats(1, 3, 1, 1), dims=[2, 0], want=lambda x: x[0, :, 0]),
    case("PrependDim", floats(6, 2), dim_size=2, want=lambda x: x.reshape(2, 3, 2)),
    case("MergeDim", X, want=lambda x: x.reshape(6, 4)),
    case("Transpose", X, axes=[1, 2, 0], want=lambda x: x.transpose(1, 2, 0)),
    case("Transpose", WORDS, want=np.transpose),
    case("Expand", floats(3, 1), [2, -1, 4], want=lambda x, _: x * np.ones((2, 1, 4))),
    case("Tile", X, np.int32([2]), axis=-2, want=lambda x, _: np.tile(x, (1, 2, 1))),
    case("Tile", X, np.int64([2]), axis=-2, want=lambda x, _: np.tile(x, (2, 1, 1))),
    case("NumpyTile", X, [2, 1, 3], want=np.tile),
    case("Slice", X, starts=[0, -3], ends=[-1, 9], want=lambda x: x[:, 1:]),
    case("Concat", X, floats(2, 1, 4), want=lambda *xs: (np.concatenate(xs, 1), [3, 1])),
    case("Concat", X, X, axis=-1, add_axis=True, want=lambda *xs: (np.stack(xs, -1), [1, 1])),
    case("Concat", WORDS, WORDS[:1], axis=0, want=lambda *xs: np.concatenate(xs)),
    case("Split", X, [1, 0, 2], want=lambda x, _: np.split(x, [1, 1], 1)),
    case("Split", X, axis=-1, num_outputs=2, want=lambda x: np.split(x, 2, -1)),
    case("Split", X, axis=0, add_axis=True, want=tuple),
]
