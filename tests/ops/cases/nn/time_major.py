import numpy as np

from tests.ops.cases import case, floats

LENGTHS = np.int32([1, 2])


def waves(positions):
    angles = positions[..., None] / 100 ** (np.arange(3) / 3)
    return 2 * np.where([True, False, True], np.sin(angles), np.cos(angles))


CASES = [
    case("PackRNNSequence", floats(3, 2), LENGTHS, want=lambda x, _: np.array([[x[0], x[1]], [0 * x[0], x[2]]])),
    case("UnpackRNNSequence", floats(2, 2, 2), LENGTHS, want=lambda x, _: x[[0, 0, 1], [0, 1, 1]]),
    case("ReversePackedSegs", floats(3, 2, 2), LENGTHS, want=lambda x, _: x[[[0, 1], [1, 0], [2, 2]], [0, 1]]),
    case("VariableLengthSequencePadding", floats(2, 2, 1), LENGTHS, want=lambda x, _: x * [[[1], [1]], [[0], [1]]]),
    case(
        "SequenceMask",
        floats(2, 3, 2),
        LENGTHS,
        mode="sequence",
        repeat_from_axis=-1,
        fill_val=7.0,
        want=lambda x, n: np.where(np.arange(3)[:, None] < n[:, None, None], x, 7),
    ),
    case("SequenceMask", floats(2, 3, 3), mode="upper", batch=0, axis=2, grad=True, wrt=(), want=np.tril),
    case(
        "SinusoidPositionEncoding", np.int32([[1, 1], [4, 4]]), embedding_size=3, alpha=100.0, amplitude=2.0, want=waves
    ),
]
