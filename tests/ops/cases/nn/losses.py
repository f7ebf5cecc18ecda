import numpy as np

from tests.ops.cases import case, floats, ints, positive

X, LABELS, SHARES = floats(4, 5), ints(4), floats(4, 5, low=0.1, high=0.9)
SIGNS = np.int32([1, -1, 1, -1])
DISTRIBUTIONS = np.float32([[0.25, 0, 0.75], [0, 1, 0]])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def own(x, labels):
    return np.take_along_axis(x, labels[:, None], 1)[:, 0]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def binary(x, t):
    return -t * np.log(sigmoid(x)) - (1 - t) * np.log(sigmoid(-x))


def softmax_with_loss(x, labels, w=1):
    w = w * (labels >= 0)
    return softmax(x), -(w * np.log(own(softmax(x), labels))).sum() / w.sum()


CASES = [
    case("Accuracy", X, LABELS, want=lambda x, y: (x.argmax(1) == y).mean()),
    case("Accuracy", X, LABELS, top_k=3, want=lambda x, y: (own(x, y) >= np.sort(x)[:, -3]).mean()),
    case("AveragedLoss", X, want=np.mean),
    case("MakeTwoClass", X, want=lambda x: np.stack([1 - x, x], -1)),
    case(
        "CosineEmbeddingCriterion",
        floats(4),
        SIGNS,
        margin=0.2,
        want=lambda s, y: np.where(y == 1, 1 - s, np.maximum(s - 0.2, 0)),
    ),
    case("MarginRankingCriterion", floats(4), floats(4), SIGNS, want=lambda a, b, y: np.maximum(1 - y * (a - b), 0)),
    case("CrossEntropy", SHARES, SHARES, want=lambda x, t: -(t * np.log(x)).sum(1)),
    case("LabelCrossEntropy", SHARES, LABELS, want=lambda x, y: -np.log(own(x, y))),
    case("SigmoidCrossEntropyWithLogits", X, SHARES, want=lambda x, t: binary(x, t).mean(1)),
    case(
        "SigmoidCrossEntropyWithLogits",
        X,
        SHARES,
        log_D_trick=True,
        want=lambda x, t: ((1 - 2 * t) * np.log(sigmoid(x))).mean(1),
    ),
    case(
        "SigmoidCrossEntropyWithLogits",
        X,
        SHARES,
        unjoined_lr_loss=True,
        want=lambda x, t: ((t - 1) * np.log(sigmoid(-x)) - t * x).mean(1),
    ),
    case("WeightedSigmoidCrossEntropyWithLogits", X, SHARES, X, want=lambda x, t, w: (w * binary(x, t)).mean(1)),
    case("SoftmaxWithLoss", X, LABELS, positive(4), want=softmax_with_loss),
    case(
        "SoftmaxWithLoss",
        floats(2, 3),
        DISTRIBUTIONS,
        positive(2),
        label_prob=True,
        average_by_batch_size=True,
        scale=3.0,
        want=lambda x, t, w: (softmax(x), -3 * (w * (t * np.log(softmax(x))).sum(1)).mean()),
    ),
    case(
        "SpatialSoftmaxWithLoss", floats(2, 5, 2, 3), ints(2, 2, 3, low=-1), positive(2, 2, 3), want=softmax_with_loss
    ),
]
