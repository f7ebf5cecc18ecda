import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.cases import case, floats


def windows(x, kernel, stride=1, pads=(0, 0), fill=0.0):
    """[N, C, rows, columns, kernel, kernel]"""
    padded = np.pad(x, [(0, 0), (0, 0), pads, pads], constant_values=fill)
    return sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]


def conv(x, w, b=0.0, *, stride=1, pad=0, dilation=1, group=1):
    patches = windows(x, (w.shape[-1] - 1) * dilation + 1, stride, (pad, pad))[..., ::dilation, ::dilation]
    parts = zip(np.split(patches, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1) + np.reshape(b, (-1, 1, 1))


def conv_transpose(x, w, b, adj):
    """Stride 2, pad 1, two groups."""
    y = np.zeros((len(x), 2 * w.shape[1], 2 * x.shape[2] + 1 + adj, 2 * x.shape[3] + 1 + adj))
    for c, i, j in np.ndindex(x.shape[1:]):
        first = c // (len(w) // 2) * w.shape[1]
        y[:, first : first + w.shape[1], 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += x[:, c, i, j, None, None, None] * w[c]
    return y[:, :, 1:-1, 1:-1] + b[:, None, None]


def row(x, w, **arguments):
    return case("Conv", floats(*x), floats(*w), floats(w[0]), want=lambda *xs: conv(*xs, **arguments), **arguments)


def transposed(adj):
    inputs = floats(2, 4, 3, 2), floats(4, 3, 3, 3), floats(6)
    return case("ConvTranspose", *inputs, want=lambda *xs: conv_transpose(*xs, adj), stride=2, pad=1, adj=adj, group=2)


def nchw(x):
    return x.transpose(0, 3, 1, 2)


CASES = [
    row((2, 4, 7, 6), (6, 2, 3, 3), stride=2, pad=2, dilation=2, group=2),
    row((2, 3, 5, 6), (4, 3, 1, 1), stride=2, pad=1),
    row((2, 3, 6, 5), (3, 1, 3, 3), stride=2, pad=1, group=3),
    case(
        "Conv",
        floats(1, 4, 4, 2),
        floats(3, 3, 3, 2),
        want=lambda x, w: conv(nchw(x), nchw(w), pad=1).transpose(0, 2, 3, 1),
        order="NHWC",
        legacy_pad=2,
    ),
    case("ConvRelu", floats(1, 2, 4, 4), floats(3, 2, 2, 2), want=lambda x, w: np.maximum(conv(x, w), 0), kernel=2),
    case("Conv", floats(1, 2, 3, 3), floats(3, 2, 2, 2), want=lambda x, w: conv(x, w).clip(0), activation="Relu"),
    case(
        "ConvFusion",
        floats(1, 2, 3, 3),
        floats(3, 2, 2, 2),
        floats(1, 3, 2, 2),
        want=lambda x, w, s: conv(x, w) + s,
        fusion_type=2,
    ),
    case(
        "ConvFusion",
        floats(1, 2, 3, 3),
        floats(3, 2, 2, 2),
        floats(3),
        floats(1, 3, 2, 2),
        want=lambda x, w, b, s: np.maximum(conv(x, w, b) + s, 0),
        fusion_type=3,
    ),
    transposed(adj=1),
    transposed(adj=2),
    case(
        "MaxPool",
        floats(2, 2, 6, 6),
        want=lambda x: windows(x, 3, 2, (0, 1), -np.inf).max((4, 5)),
        kernel=3,
        stride=2,
        legacy_pad=3,
    ),
    case(
        "AveragePool",
        floats(2, 2, 5, 4),
        want=lambda x: np.nanmean(windows(x, 3, 2, (1, 1), np.nan), (4, 5)),
        kernel=3,
        stride=2,
        pad=1,
    ),
    case(
        "AveragePool",
        floats(2, 3, 4, 2),
        want=lambda x: x.mean((1, 2), keepdims=True),
        global_pooling=True,
        order="NHWC",
    ),
]
