import math

import numpy as np

from tests.ops.cases import case, floats

X = floats(2, 4, 5, 6)
ROIS = np.float32([[1, -3.3, 1.2, 9.1, 7.4], [0, 2.2, 3.1, 2.6, 14.3]])
TURNED = np.float32([[1, 3.2, 2.1, 5.3, 3.4, 35], [0, 0.4, 1.3, 0.5, 4.2, -100]])


def bilinear(image, y, x):
    """The pixels of a CHW image, weighted by a tent around a point that is first moved onto the image."""

    def tent(at, size):
        return np.maximum(1 - abs(np.clip(at, 0, size - 1) - np.arange(size)), 0)

    return tent(y, image.shape[1]) @ image @ tent(x, image.shape[2])


def sampled(x, turned, ratio):
    y = np.zeros((len(turned), x.shape[1], 2, 2))
    for r, i, j in np.ndindex(len(turned), 2, 2):
        image, cx, cy, w, h, angle = turned[r]
        w, h = max(w, 1), max(h, 1)
        down, across = ratio or math.ceil(h / 2), ratio or math.ceil(w / 2)
        for a, b in np.ndindex(down, across):
            at = complex(w * ((j + (b + 0.5) / across) / 2 - 0.5), h * ((i + (a + 0.5) / down) / 2 - 0.5))
            at = complex(cx, cy) + at * np.exp(-1j * np.deg2rad(angle))
            if -1 <= at.imag <= x.shape[2] and -1 <= at.real <= x.shape[3]:
                y[r, :, i, j] += bilinear(x[int(image)], at.imag, at.real) / (down * across)
    return y


def upright(rois, scale):
    corner, size = rois[:, 1:3] * scale, np.maximum((rois[:, 3:] - rois[:, 1:3]) * scale, 1)
    return np.c_[rois[:, 0], corner + size / 2, size, np.zeros(len(rois))]


def largest(x, rois):
    bins = [x[1, :, 1:3, 0:2], x[1, :, 1:3, 1:3]]
    places = [np.unravel_index(each.reshape(4, -1).argmax(1), (2, 2)) for each in bins]
    index = [(1 + row) * 6 + left + column for left, (row, column) in enumerate(places)]
    return np.stack([each.max((1, 2)) for each in bins], 1)[None, :, None], np.stack(index, 1)[None, :, None]


def position_sensitive(x, rois):
    means = [x[1, 2 * i + j, 1 + 2 * i : 3 + 2 * i, j : j + 2].mean() for i, j in np.ndindex(2, 2)]
    return np.reshape(means, (1, 1, 2, 2)), np.arange(4).reshape(1, 1, 2, 2)


BINS = {"pooled_h": 2, "pooled_w": 2}
CASES = [
    case("RoIAlign", X, ROIS, **BINS, spatial_scale=0.5, want=lambda x, r: sampled(x, upright(r, 0.5), 0)),
    case("RoIAlignRotated", X, TURNED, **BINS, want=lambda x, r: sampled(x, r, 0)),
    case("RoIPool", X, np.float32([[1, 0.2, 0.5, 2.4, 2]]), pooled_w=2, want=largest),
    case("PSRoIPool", X, np.float32([[1, 0, 1, 2, 4]]), group_size=2, want=position_sensitive),
    case("RMACRegions", floats(1, 1, 4, 6), scales=1, want=lambda x: np.array([[0, 0, 0, 3, 3], [0, 2, 0, 5, 3]])),
]
