import numpy as np

from tests.ops.cases import case, floats, positive

LABELS = np.int32([[[[-1, 0, 1]], [[2, 1, 0]]]])  # two anchors
THREE = np.float32([3])


def smooth(d, beta):
    return np.where(abs(d) < beta, d**2 / (2 * beta), abs(d) - beta / 2)


def softmax(x):
    grouped = np.exp(x.reshape(1, 2, 3, 1, 3))
    return grouped / grouped.sum(2, keepdims=True)


def cross_entropy(x, labels):
    p = 1 / (1 + np.exp(-x))
    return -0.5 * np.log(np.where(labels == 1, p, 1 - p))[labels >= 0].mean()


def sigmoid_focal(x, labels, count):
    p, total = 1 / (1 + np.exp(-x.reshape(2, 2, 3))), 0
    for anchor, kind, pixel in np.ndindex(p.shape):
        label, q = labels[0, anchor, 0, pixel], p[anchor, kind, pixel]
        if label >= 0:
            total -= 0.25 * (1 - q) ** 2 * np.log(q) if label == kind + 1 else 0.75 * q**2 * np.log(1 - q)
    return total / 3


def softmax_focal(x, labels, count):
    p = np.take_along_axis(softmax(x), labels[:, :, None], 2)[:, :, 0]
    losses = -np.where(labels == 0, 0.75, 0.25) * (1 - p) ** 2 * np.log(p)
    return losses[labels >= 0].sum() / 3, softmax(x).reshape(x.shape)


CASES = [
    case(
        "SmoothL1Loss",
        *[floats(2, 4)] * 2,
        *[positive(2, 4)] * 2,
        beta=1.5,
        scale=3.0,
        want=lambda x, t, inside, outside: 3 * (outside * smooth(inside * (x - t), 1.5)).sum() / 2,
    ),
    case(
        "SelectSmoothL1Loss",
        floats(2, 8, 2, 3),
        floats(2, 4),
        np.float32([[1, 4, 0, 2], [0, 0, 1, 1]]),
        THREE,
        want=lambda x, t, *_: smooth([x[1, 4:, 0, 2], x[0, :4, 1, 1]] - t, 1).sum() / 3,
    ),
    case("SigmoidCrossEntropyLoss", floats(2, 2), np.int32([[1, -1], [0, 1]]), scale=0.5, want=cross_entropy),
    case("SigmoidFocalLoss", floats(1, 4, 1, 3), LABELS, THREE, gamma=2.0, num_classes=2, want=sigmoid_focal),
    case("SoftmaxFocalLoss", floats(1, 6, 1, 3), LABELS, THREE, gamma=2.0, num_classes=3, want=softmax_focal),
    case("GroupSpatialSoftmax", floats(1, 6, 1, 3), num_classes=3, want=lambda x: softmax(x).reshape(x.shape)),
    case("SpatialNarrowAs", floats(1, 4, 5), np.zeros((1, 1, 2, 3)), want=lambda x, _: x[:, :2, :3]),
    case("SpatialNarrowAs", floats(1, 2, 4, 5), np.zeros((1, 2, 3)), want=lambda x, _: x[..., :2, :3]),
    case("SampleAs", floats(4, 2), np.int32([2, 0, -1, 1]), want=lambda x, _: x[[0, 3]]),
    case("UpsampleNearest", floats(1, 2, 2, 3), scale=3, want=lambda x: np.kron(x, np.ones((3, 3)))),
]
