import numpy as np

from tests.ops.cases import case, floats, ints


def top_two(x, *k):
    indices = np.argsort(-x, axis=1, kind="stable")[:, :2]
    flat = np.take_along_axis(np.arange(x.size).reshape(x.shape), indices, 1).ravel()
    return np.take_along_axis(x, indices, 1), indices, flat


CASES = [
    case("ArgMax", floats(3, 4), want=lambda x: x.argmax(1, keepdims=True)),
    case("ArgMin", ints(9, 4), axis=0, keepdims=False, want=lambda x: x.argmin(0)),
    case("TopK", floats(2, 5, 3), k=2, axis=1, want=top_two),
    case("TopK", ints(3, 9), np.int64([2]), want=top_two),
]
