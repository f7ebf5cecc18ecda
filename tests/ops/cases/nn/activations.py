import math

import numpy as np

from tests.ops.cases import case, floats

X = floats(2, 3, 4)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.log1p(np.exp(x))


def leaky(x, below):
    return np.where(x > 0, x, below)


def fast_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


CASES = [
    case("Relu", X, want=lambda x: x.clip(0)),
    case("ReluN", X, n=1.0, want=lambda x: x.clip(0, 1)),
    case("LeakyRelu", X, want=lambda x: leaky(x, 0.01 * x)),
    case("PRelu", X, floats(3), want=lambda x, w: leaky(x, w[:, None] * x)),
    case("PRelu", X, floats(4), order="NHWC", want=lambda x, w: leaky(x, w * x)),
    case("ThresholdedRelu", X, want=lambda x: x * (x > 1)),
    case("Elu", X, alpha=0.5, want=lambda x: leaky(x, 0.5 * np.expm1(x))),
    case("Selu", X, want=lambda x: 1.050701 * leaky(x, 1.673263 * np.expm1(x))),
    case("Gelu", X, want=lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
    case("Gelu", X, fast_gelu=True, want=fast_gelu),
    case("Glu", X, want=lambda x: x[..., :2] * sigmoid(x[..., 2:])),
    case("Sigmoid", X, want=sigmoid),
    case("HardSigmoid", X, alpha=0.5, want=lambda x: (x / 2 + 0.5).clip(0, 1)),
    case("Swish", X, want=lambda x: x * sigmoid(x)),
    case("Mish", X, want=lambda x: x * np.tanh(softplus(x))),
    case("Softplus", X, want=softplus),
    case("Softsign", X, want=lambda x: x / (1 + abs(x))),
    case("Softmax", X, want=lambda x: np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)),
    case("Dropout", X, is_test=True, want=lambda x: x),
    case("Dropout", X, ratio=0.25),
]
