import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.cases import case, floats
from tests.ops.cases.vision.regions import bilinear

X = floats(1, 2, 3, 4)


def windows(x):
    """[image, channel, row, column, row in window, column in window]"""
    return sliding_window_view(x, (2, 2), (2, 3))


def added_up(columns, like):
    y = np.zeros(like.shape)
    for i, j in np.ndindex(2, 2):
        y[:, :, i : i + 2, j : j + 3] += columns.reshape(1, 2, 2, 2, 2, 3)[:, :, i, j]
    return y


def deformed(x, offset, w, b):
    y = np.zeros((1, 2, 2, 3)) + b[:, None, None]
    for c, i, j, row, column in np.ndindex(2, 2, 2, 2, 3):
        down, right = offset.reshape(2, 2, 2, 2, 2, 3)[c, i, j, :, row, column] + (row + i, column + j)
        if 0 <= down < 3 and 0 <= right < 4:
            y[0, :, row, column] += w[:, c, i, j] * bilinear(x[0], down, right)[c]
    return y


def with_index(x):
    row, column = np.divmod(windows(x).reshape(1, 2, 2, 3, 4).argmax(-1), 2)
    return windows(x).max((4, 5)), (row + np.arange(2)[:, None]) * 4 + column + np.arange(3)


CASES = [
    case("Im2Col", X, kernel=2, want=lambda x: windows(x).transpose(0, 1, 4, 5, 2, 3).reshape(1, 8, 2, 3)),
    case("Col2Im", floats(1, 8, 2, 3), np.zeros((1, 2, 3, 4)), kernel=2, want=added_up),
    case(
        "LC",
        X,
        floats(2, 3, 4, 2, 2, 2),
        floats(2, 3, 4),
        kernel=2,
        want=lambda x, w, b: np.einsum("nchwij,hwmcij->nmhw", windows(x), w) + b.transpose(2, 0, 1),
    ),
    case("DeformConv", X, floats(1, 16, 2, 3), floats(2, 2, 2, 2), floats(2), deformable_group=2, want=deformed),
    case("LpPool", X, kernel=2, p=3.0, want=lambda x: np.cbrt((abs(windows(x)) ** 3).sum((4, 5)))),
    case("MaxPoolWithIndex", X, kernel=2, want=with_index),
]
