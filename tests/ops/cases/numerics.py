"""Calibration, summaries, metrics, ranking losses, tensor trains, hierarchies and their small kin."""

import numpy as np

from c2jax.compat.python import hsm_util
from c2jax.proto.hsm_pb2 import NodeProto, TreeProto
from tests.ops.cases import case, floats, ints, positive

f32, i32 = np.float32, np.int32

# The root's branches are the node "pair" and the word 2, so the words' rows are (0, 2), (0, 3) and (1,).
TREE = TreeProto(root_node=NodeProto(children=[hsm_util.create_node_with_words([0, 1], "pair")], word_ids=[2]))
HIERARCHY = hsm_util.create_hierarchy(TREE).SerializeToString()


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def hsoftmax(x, w, b, labels):
    first, second = x @ w.T + b
    steps = [first[:2], softmax(first[:2]), first[2:], softmax(first[2:]), second[:2], softmax(second[:2])]
    return -np.log([steps[1][0] * steps[3][1], steps[5][1]])


def entropy(p):
    return -p * np.log(p) - (1 - p) * np.log(1 - p)


def pair_wise(x, labels, lengths):
    return np.array([np.log1p(np.exp(x[[0, 2]] - x[1])).mean(), 0, np.log1p(np.exp(x[4] - x[3]))])


def tt(x, b, cores):
    return (
        np.einsum(
            "nij,jrb,iar->nab",
            x.reshape(1, 2, 3),
            cores[:12].reshape(3, 2, 2),
            cores[12:].reshape(2, 2, 3).swapaxes(1, 2),
        ).reshape(1, 6)
        + b
    )


def tt_bag(a, b, c, ids, lengths):
    table = np.einsum("axir,brjs,csky->cbaijk", a, b, c).reshape(8, 4)
    return np.stack([table[ids[:1]].sum(0), table[ids[1:]].sum(0)])


def decayed_step(grad, moment, lr, param):
    step = 0.9 * moment + lr * (grad + 0.1 * param)
    return step, step, param - step


CASES = [
    case(
        "BatchBoxCox",
        positive(2, 2),
        f32([0, 0.5]),
        positive(2),
        want=lambda x, a, b: np.stack([np.log(x + b)[:, 0], 2 * np.sqrt(x + b)[:, 1] - 2], 1),
    ),
    case("ReplaceNaN", lambda rng: f32([rng.random(), np.nan]), value=3.0, want=lambda x: f32([x[0], 3])),
    case("StumpFunc", f32([0, np.nan, 1]), low_value=2.0, high_value=3.0, want=lambda x: f32([2, 3, 3])),
    case("StumpFuncIndex", f32([[0, 2], [1, -1]]), want=lambda x: ([0, 3], [1, 2])),
    case("Bucketize", f32([np.nan, 1, 2, 3]), boundaries=(1, 2, 2), want=lambda x: i32([0, 0, 1, 3])),
    case(
        "BatchBucketize",
        f32([[np.nan, 1, 2]]),
        i32([0, 2, 1]),
        f32([0, 1, 1, 0, 1, 3]),
        i32([2, 1, 3]),
        want=lambda *_: i32([[2, 1, 1]]),
    ),
    case(
        "Percentile",
        floats(5, 1, low=1, high=4),
        f32([[1, 0.1], [2, 0.3], [4, 0.9]]),
        i32([3]),
        want=lambda x, table, n: np.interp(x, *table.T),
    ),
    case(
        "BisectPercentile",
        floats(4, 2, low=1, high=2),
        percentile_raw=(1, 2, 3),
        percentile_mapping=(0.1, 0.9, 1),
        percentile_lower=(0, 0.8, 1),
        percentile_upper=(0.2, 1, 1),
        lengths=(2, 1),
        want=lambda x: (0.2 + 0.6 * (x - 1)) * [1, 0],
    ),
    case(
        "PiecewiseLinearTransform",
        floats(6, 1, high=3),
        bounds=(0, 1, 2),
        slopes=(1, 2),
        intercepts=(0, -1),
        want=lambda x: np.interp(x, [0, 1, 2], [0, 1, 3]),
    ),
    case("Moments", floats(2, 3), axes=(1,), keepdims=False, want=lambda x: (x.mean(1), x.var(1))),
    case("ChannelStats", floats(2, 3, 2), want=lambda x: (x.sum((0, 2)), (x * x).sum((0, 2)))),
    case("BatchMoments", floats(2, 2, 3), order="NHWC", want=lambda x: (x.mean((0, 1)), (x * x).mean((0, 1)))),
    case(
        "ChannelBackpropStats",
        floats(3, 2),
        floats(2),
        positive(2),
        floats(3, 2),
        want=lambda x, mean, inv, dy: (((x - mean) * inv * dy).sum(0), dy.sum(0)),
    ),
    case("Accumulate", floats(2), floats(2), gamma=0.5, want=lambda x, total: x + total / 2),
    case("Quantile", f32([-1, 2, 3]), f32([4, 10]), quantile=0.3, want=lambda *_: f32([2.125])),
    case("Histogram", f32([np.nan, 0, 1, 2, -1]), bin_edges=(0, 1, 2), want=lambda x: i32([1, 1])),
    case("SelfBinningHistogram", f32([-1, 0, 9]), num_bins=2, want=lambda x: ([-1, 4.0005, 9.001], [2, 1, 0])),
    case("AccumulateHistogram", f32([-1, 0, 0.5, 1]), want=lambda x: ([1, 2, 1], [1, 2, 1])),
    case("MultiClassAccuracy", f32([[1, 1, 0], [1, 1, 0]]), i32([0, 1]), want=lambda *_: ([1, 0, 0], [1, 1, 0])),
    case("Perplexity", positive(3), want=lambda p: p.prod() ** (-1 / 3)),
    case(
        "APMeter",
        f32([[0.1], [0.5], [0.3]]),
        i32([[1], [0], [1]]),
        buffer_size=2,
        want=lambda x, y: (np.stack([x, y])[:, 1:], [0.5]),
    ),
    case("PairWiseLoss", floats(5), f32([0, 1, 0, 2, 1]), i32([3, 0, 2]), want=pair_wise),
    case(
        "LambdaRankNdcg",
        f32([1, 1, 1]),
        f32([0, 1, 2]),
        i32([3]),
        want=lambda *_: ([0.51269835], [0.16219333, -0.00930348, -0.15288985]),
    ),
    case(
        "WeightedSample", f32([[0, 2, 0], [0, 0, 1]]), floats(2, 3), want=lambda w, v: ([[1], [2]], v[w > 0][:, None])
    ),
    case("WeightedMultiSampling", f32([0, 2, 2]), num_samples=3, want=lambda cdf: i32([1, 1, 1])),
    case("TT", floats(1, 6), floats(6), floats(24), inp_sizes=(2, 3), out_sizes=(3, 2), tt_ranks=(1, 2, 1), want=tt),
    case(
        "TTSparseLengthsSum",
        floats(2, 1, 2, 2),
        floats(2, 2, 1, 2),
        floats(2, 2, 2, 1),
        ints(3, high=8),
        i32([1, 2]),
        factor_i=(2, 2, 2),
        factor_j=(2, 1, 2),
        ranks=(1, 2, 2, 1),
        emb_size=4,
        want=tt_bag,
    ),
    case("DataCouple", floats(2), floats(3), want=lambda x, y: (x, y)),
    case("Free", floats(2), want=lambda x: f32([])),
    case("SumRelu", floats(4), floats(4), want=lambda x, y: np.maximum(x + y, 0)),
    case("ScaleBlobs", floats(2), floats(3), scale=2.0, want=lambda x, y: (2 * x, 2 * y)),
    case("SumElementsInt", ints(2, 3), want=np.sum),
    case("ReduceTailSum", floats(2, 3, 2), want=lambda x: x.sum((1, 2))),
    case("ReduceFrontWeightedSum", floats(2, 3), floats(2), want=lambda x, w: w @ x),
    case("RowwiseMax", floats(2, 2, 3), want=lambda x: x.max(2)),
    case("ColwiseMax", floats(2, 2, 3), want=lambda x: x.max(1)),
    case("RowMul", floats(2, 3), floats(2), want=lambda x, w: x * w[:, None]),
    case("SquareRootDivide", floats(2, 3), i32([0, 4]), want=lambda x, n: x / [[1], [2]]),
    case(
        "ConcatBatchMatMulBatchGatherOp",
        i32([1, 3]),
        floats(2, 3),
        floats(2, 3),
        want=lambda i, x, y: np.stack([x * y, y * y], 1).sum(2),
    ),
    case("FbGemmPack", f32([[1.0001, 1e6]]), want=lambda w: f32([[1, 65504]])),
    case("FbGemmPackTranspose", floats(2, 3), want=np.transpose),
    case("FbFCPacked", floats(2, 2), np.float16([[1, 2]]), floats(1), want=lambda x, w, b: x @ w.T + b),
    case(
        "DotProductWithPadding",
        floats(2, 3),
        floats(2, 1),
        pad_value=5.0,
        want=lambda x, y: x[:, 0] * y[:, 0] + 5 * x[:, 1:].sum(1),
    ),
    case(
        "BernoulliJSD",
        floats(3, low=0.1, high=0.9),
        floats(3, low=0.1, high=0.9),
        want=lambda p, q: entropy(p / 2 + q / 2) - entropy(p) / 2 - entropy(q) / 2,
    ),
    case("RangeFill", shape=(2, 2), want=lambda: f32([[0, 1], [2, 3]])),
    case("DiagonalFill", shape=(4, 2), value=2, want=lambda: i32([[2, 0], [0, 2], [0, 0], [2, 0]])),
    case("Float16ConstantFill", shape=(2,), value=0.1, want=lambda: np.float16([0.1, 0.1])),
    case("Float16UniformFill", shape=(2,), min=1.0, max=1.0001, want=lambda: np.float16([1, 1])),
    case(
        "FlexibleTopK",
        lambda rng: f32([[1, 3, 2], [6, 4, 5]] + rng.random((2, 3)) / 2),
        i32([2, 1]),
        want=lambda x, k: (x[[0, 0, 1], [1, 2, 0]], [1, 2, 0]),
    ),
    case(
        "RMSNorm",
        floats(2, 3),
        floats(3),
        floats(3),
        want=lambda x, g, b: x / np.sqrt((x * x).mean(1, keepdims=True)) * g + b,
    ),
    case(
        "Scatter", floats(2, 2), i32([[0, 0]]), floats(1, 2), want=lambda x, i, new: f32([[new[0, 1], x[0, 1]], x[1]])
    ),
    case(
        "FP32MomentumSGDUpdate",
        floats(2),
        floats(2),
        positive(1),
        floats(2),
        momentum=0.9,
        weight_decay=0.1,
        want=decayed_step,
    ),
    case("HSoftmax", floats(2, 3), floats(4, 3), floats(4), i32([1, 2]), hierarchy=HIERARCHY, want=hsoftmax, wrt=()),
    case(
        "HSoftmaxSearch",
        f32([[1]]),
        np.log(f32([[3], [1], [1], [9]])),
        np.zeros(4, f32),
        tree=TREE.SerializeToString(),
        beam=2.0,
        topN=4,
        want=lambda *_: ([[b"pair", b"1", b"2", b""]], -np.log([[0.75, 0.675, 0.25, 1]])),
    ),
    case(
        "HuffmanTreeHierarchy",
        i32([0, 1, 2, 3]),
        num_classes=4,
        want=lambda labels: np.array(
            [
                TreeProto(
                    root_node=NodeProto(
                        offset=0, children=[NodeProto(word_ids=[0, 2], offset=2), NodeProto(word_ids=[1, 3], offset=5)]
                    )
                ).SerializeToString()
            ],
            object,
        ),
    ),
]
