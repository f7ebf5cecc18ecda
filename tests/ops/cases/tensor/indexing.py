import numpy as np

from tests.ops.cases import bools, case, floats, ints

TABLE = floats(5, 3)
REPEATS = np.array([3, 0, 3, 3], np.int32)


def densify(indices, values, rows):
    return np.eye(rows)[indices].T @ values


def assign(data, indices, slices):
    data = data.copy()
    for index, row in zip(indices, slices, strict=True):
        data[index] = row
    return data


def weighted_sum(data, weight, indices, a, a_weight, b, b_weight):
    scaled = data * weight ** np.bincount(indices, minlength=5)[:, None]
    return scaled + densify(indices, a * a_weight + b * b_weight, 5)


CASES = [
    case("Gather", TABLE, ints(2, 4, low=-5), want=lambda x, i: x[i]),
    case("Gather", TABLE, ints(4, high=3), axis=-1, want=lambda x, i: x[:, i]),
    case("Gather", np.array([b"a", b"bc"], object), [1, 1, 0], want=lambda x, i: x[i]),
    case("BatchGather", floats(2, 5, 3), ints(4, 1), want=lambda x, i: x[:, i]),
    case("BatchGather", floats(2, 5, 3), ints(2, 4), match_outer=True, want=lambda x, i: x[[[0], [1]], i]),
    case("BooleanMask", TABLE, bools(5), want=lambda x, mask: (x[mask], np.flatnonzero(mask))),
    case("Unique", [5, 1, 9, 5, -2], want=lambda _: ([-2, 1, 5, 9], [2, 1, 3, 2, 0])),
    case("OneHot", ints(4), 5, want=lambda i, width: np.eye(5)[i]),
    case("SparseToDense", REPEATS, floats(4, 3), want=lambda i, x: densify(i, x, 4)),
    case("SparseToDense", REPEATS, floats(4, 3), TABLE, want=lambda i, x, _: densify(i, x, 5)),
    case("SparseToDense", REPEATS, ints(4), output_first_dim=6, want=lambda i, x: densify(i, x, 6)),
    case("ScatterAssign", TABLE, REPEATS, floats(4, 3), want=assign),
    case("ScatterWeightedSum", TABLE, floats(1), REPEATS, *[floats(4, 3), floats(1)] * 2, want=weighted_sum),
]
