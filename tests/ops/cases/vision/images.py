import numpy as np

from tests.ops.cases import case, floats

X = floats(2, 6, 3, 4)
BORDER = [(0, 0), (0, 0), (1, 2), (0, 3)]


def interpolate(x, height, width):
    for axis, size in (2, height), (3, width):
        known = np.arange(x.shape[axis])
        at = np.linspace(0, known[-1], size)
        x = np.apply_along_axis(lambda line, at=at, known=known: np.interp(at, known, line), axis, x)
    return x


def to_batch(x):
    x = np.pad(x, [(0, 0), (0, 0), (2, 1), (1, 1)])
    return np.concatenate([x[:, :, i::2, j::2] for i in range(2) for j in range(2)])


def to_space(x):
    y = np.empty((2, 1, 6, 8))
    for block, (i, j) in zip(np.split(x, 4), np.ndindex(2, 2), strict=True):
        y[:, :, i::2, j::2] = block
    return y[:, :, 1:-1, 1:-1]


NOISE = [-8.547415, 0.20107552, 2.2601364, 1.4041786]  # as Caffe2 draws it under seed 0
MEAN = np.float32([1.5, 20, 30])
CASES = [
    case("IntegralImage", X, want=lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)]).cumsum(2).cumsum(3)),
    case(
        "ResizeNearest3D",
        floats(1, 1, 2, 2, 3),
        temporal_scale=2.0,
        width_scale=2.0,
        want=lambda x: np.kron(x, np.ones((2, 1, 2))),
    ),
    case("NormalizePlanarYUV", floats(2, 3, 1, 2), MEAN[None], MEAN[None], want=lambda x, m, s: x / s.T[..., None] - 1),
    case(
        "PackedInt8BGRANHWCToNCHWCStylizerPreprocess",
        np.uint8([[[[1, 2, 3, 4], [5, 6, 7, 8]]]]),
        MEAN,
        noise_std=5.0,
        noise_size=4,
        want=lambda x, mean: (x[..., :3] - mean + np.resize(NOISE, (2, 3))).transpose(0, 3, 1, 2),
    ),
    case(
        "BRGNCHWCToPackedInt8BGRAStylizerDeprocess",
        np.float32([0.4, -30, 300]).reshape(1, 3, 1, 1),
        MEAN,
        want=lambda *_: np.uint8([[[[1, 0, 255, 255]]]]),
    ),
    case("NCHW2NHWC", X, want=lambda x: x.transpose(0, 2, 3, 1)),
    case("NHWC2NCHW", floats(2, 3, 4), want=lambda x: x.transpose(0, 2, 1)),
    case("ChannelShuffle", X, group=2, want=lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
    case("ChannelShuffle", X, group=2, order="NHWC", want=lambda x: x[..., [0, 2, 1, 3]]),
    case("PadImage", X, pads=[1, 0, 2, 3], value=7.0, want=lambda x: np.pad(x, BORDER, constant_values=7)),
    case("PadImage", X, pads=[1, 0, 2, 3], mode="reflect", want=lambda x: np.pad(x, BORDER, "reflect")),
    case("PadImage", X, pads=[-4, 0, 1, -1], mode="edge", order="NHWC", want=lambda x: x[:, [4, 5, 5], :-1]),
    case("ResizeNearest", X, [1.5, 2.0], want=lambda x, _: x[:, :, [0, 0, 1, 2]].repeat(2, 3)),
    case("ResizeNearest", X, height_scale=0.5, order="NHWC", want=lambda x: x[:, ::2]),
    case("UpsampleBilinear", X, height_scale=2.5, width_scale=0.8, want=lambda x: interpolate(x, 7, 3)),
    case("SpaceToBatch", X, pad=1, pad_t=2, want=to_batch),
    case("BatchToSpace", floats(8, 1, 3, 4), pad=1, want=to_space),
]
