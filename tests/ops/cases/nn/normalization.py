import numpy as np

from tests.ops.cases import case, floats, positive

X, C = floats(3, 4, 2, 4), floats(4)  # four channels in either order
EPSILON = 1e-5


def standardize(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPSILON)


def affine(x, scale, bias):
    return x * scale[:, None, None] + bias[:, None, None]


def inference(x, scale, bias, mean, var):
    return affine(x - mean[:, None, None], scale / np.sqrt(var + EPSILON), bias)


def training(x, scale, bias, mean, var):
    rows = x.reshape(-1, 4)
    running = 0.9 * mean + 0.1 * rows.mean(0), 0.9 * var + 0.1 * rows.var(0, ddof=1)
    y = standardize(rows, 0) * scale + bias
    return y.reshape(x.shape), *running, rows.mean(0), (rows.var(0) + EPSILON) ** -0.5


def pooled(x, scale, bias, mean, var, sums, sumsq):
    center, variance = sums / 48, sumsq / 48 - (sums / 48) ** 2
    running = 0.9 * mean + 0.1 * center, 0.9 * var + 0.1 * variance * 48 / 47
    return inference(x, scale, bias, center, variance), *running


def grouped(x, scale, bias):
    runs = x.reshape(3, 2, -1)
    y = affine(standardize(runs, 2).reshape(x.shape), scale, bias)
    return y, runs.mean(2), (runs.var(2) + EPSILON) ** -0.5


def layer(x):
    rows = x.reshape(3, 4, -1)
    return standardize(x, (2, 3)), rows.mean(2)[..., None], np.sqrt(rows.var(2) + EPSILON)[..., None]


def local(x, axis, before, after, beta):
    sums = [(x.take(range(max(c - before, 0), min(c + after + 1, 4)), axis) ** 2).sum(axis) for c in range(4)]
    s = 1 + 0.6 / (before + after + 1) * np.stack(sums, axis)
    return x / s**beta, s


CASES = [
    case("AffineChannel", X, C, C, is_learnable=True, want=affine),
    case("AffineChannel", X, C, C, order="NHWC", wrt=(0,), want=lambda x, scale, bias: x * scale + bias),
    case("SpatialBN", X, C, C, C, positive(4), is_test=True, want=inference),
    case("SpatialBN", X, C, C, C, positive(4), order="NHWC", want=training),
    case("SpatialBN", floats(5, 4), C, C, C, positive(4), want=training),
    case("SpatialBN", X, C, C, C, positive(4), C, floats(4, low=20, high=60), num_batches=2, want=pooled),
    case("GroupNorm", X, C, C, group=2, want=grouped),
    case("InstanceNorm", X, C, C, order="NHWC", want=lambda x, a, b: standardize(x, (1, 2)) * a + b),
    case("LayerNorm", X, axis=-2, want=layer),
    case("LayerNorm", X, C, C, axis=3, elementwise_affine=True, want=lambda x, a, b: standardize(x, 3) * a + b),
    case("LRN", X, size=3, alpha=0.6, beta=0.75, want=lambda x: local(x, 1, 1, 1, 0.75)),
    case("LRN", X, size=2, alpha=0.6, beta=0.4, order="NHWC", want=lambda x: local(x, 3, 0, 1, 0.4)),
    case("Normalize", X, axis=1, want=lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
    case("NormalizeL1", X, want=lambda x: x / np.abs(x).sum(-1, keepdims=True)),
]
