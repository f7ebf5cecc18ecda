import numpy as np

from tests.ops.cases import case, floats

LENGTHS, STEP = np.int32([1, 3]), np.int32([1])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(c, i, f, o, g):
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def lstm_unit(h, c, gates, lengths, t):
    i, f, o, g = np.split(gates, 4, 2)
    return tuple(np.where(t < lengths[:, None], *pair) for pair in zip(lstm(c, i, f + 1, o, g), (h, c), strict=True))


def gru_unit(h, gates, lengths, t):
    _, z, n = np.split(gates, 3, 2)
    return (t < lengths[:, None]) * (sigmoid(z) * h + (1 - sigmoid(z)) * np.tanh(n))


def both_ways(x, hs, cs, *weights):
    def one(x, h, c, w, u, b, d):
        outputs = []
        for row in x:
            i, f, g, o = np.split(row @ w.T + h @ u.T + b + d, 4, 1)
            h, c = lstm(c, i, f, o, g)
            outputs.append(h)
        return np.stack(outputs), h, c

    (y, h, c), (z, k, d) = one(x, hs[0], cs[0], *weights[:4]), one(x[::-1], hs[1], cs[1], *weights[4:])
    return np.concatenate([y, z[::-1]], 2), np.stack([h, k]), np.stack([c, d])


STATE, LAYER = floats(1, 2, 2), [floats(4, 2), floats(4, 1), floats(4), floats(4)]

CASES = [
    case("LSTMUnit", STATE, STATE, floats(1, 2, 8), LENGTHS, STEP, forget_bias=1.0, want=lstm_unit),
    case("GRUUnit", STATE, floats(1, 2, 6), LENGTHS, STEP, drop_states=True, want=gru_unit),
    case("InferenceLSTM", floats(3, 2, 2), *[floats(2, 2, 1)] * 2, *LAYER * 2, bidirectional=True, want=both_ways),
]
