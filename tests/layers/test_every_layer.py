"""One table of layers: each gives NumPy's answer, and the same step under Flax as in its train net."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from c2jax.build import schema
from c2jax.build.optimizer import SgdOptimizer
from c2jax.layers.base import LAYERS
from tests.layers.models import RATE, assert_close, floats, ids, model_of, rows, struct, trained

X, Y, IMAGE, PAIRS = floats(3, 2), floats(3, 2)[::-1] + 1, floats(3, 2, 2, 1), floats(3, 2, 2)
LENGTHS, IDS, SCORES = np.int32([2, 0, 2]), np.int64([1, 3, 0, 1]), np.float32([0.5, 2, 1, 3])
LABELS, LOGITS = np.float32([1, 0, 1]), X[:, :1]
SGD = SgdOptimizer(RATE)

VECTOR = rows(2), X
TWO = struct(a=rows(2), b=rows(2)), {"a": X, "b": Y}
LOSSES = struct(a=rows(), b=rows()), {"a": np.float32(2), "b": np.float32(3)}
LIST = schema.List(ids()), {"lengths": LENGTHS, "values": IDS}
SCORED = schema.Map(ids(), np.float32), {"lengths": LENGTHS, "values": {"keys": IDS, "values": SCORES}}
EVICTED = schema.ListWithEvicted(ids()), {**LIST[1], "_evicted_values": np.int64([1])}
LOGISTIC = struct(label=rows(1), logit=rows(1)), {"label": LABELS, "logit": LOGITS}
REGRESSION = (
    struct(label=rows(1), prediction=rows(1), weight=rows(1)),
    {"label": 3 * LABELS, "prediction": LOGITS, "weight": SCORES[:3]},
)
RANKING = (
    struct(pos_prediction=rows(), neg_prediction=schema.List(np.float32)),
    {"pos_prediction": LABELS, "neg_prediction": {"lengths": LENGTHS, "values": SCORES}},
)
SAMPLED = (
    struct(input=rows(2), indices=rows(dtype=np.int32), sampling_prob=rows()),
    {"input": X, "indices": np.int32([1]), "sampling_prob": np.float32([0.5])},
)
ERROR = np.abs(3 * LABELS - LOGITS[:, 0])
XENT = np.logaddexp(0, LOGITS[:, 0]) - LABELS * LOGITS[:, 0]


def bags(reduce, table, scores=1):
    picked = table[IDS] * np.reshape(scores, (-1, 1))
    return np.stack([reduce(picked[:2]), np.zeros(2), reduce(picked[2:])])


def standard(x, axis, epsilon):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


def total(x):
    return x.sum(0)


@dataclass
class Case:
    layer: str
    given: tuple
    arguments: tuple
    want: Callable  # the last output in training, from the values of the layer's parameters in order
    keywords: dict = field(default_factory=dict)


def stateless(layer, given, arguments, want, **keywords):
    return Case(layer, given, arguments, lambda: want, keywords)


CASES = [
    Case("FC", VECTOR, (2,), lambda w, b: X @ w.T + b),
    Case(
        "FC",
        VECTOR,
        (2,),
        lambda *p: np.hstack([X @ p[i].clip(max=0.1) + p[i + 1].clip(max=0.1) for i in (0, 2)]),
        {"transposed": True, "max_fc_size": 2, "clip_param": (None, 0.1)},
    ),
    Case("FCWithoutBias", VECTOR, (2,), lambda w: X @ w.T),
    Case("FCWithBootstrap", (rows(2), X[:1]), (2, 1), lambda w, b: X[:1] @ w.T + b),
    Case("SamplingTrain", SAMPLED, ("FC", 2), lambda w, b: X @ w[1:].T + b[1:] - np.log(0.5)),
    Case("AddBias", VECTOR, (), lambda b: X + b),
    Case(
        "Conv",
        (rows(2, 2, 1), IMAGE),
        (2, 2, 2, 1, 1),
        lambda w, b: np.tensordot(IMAGE, w.T.swapaxes(0, 2), 3)[:, None, None],
    ),
    Case("BatchNormalization", VECTOR, (), lambda *_: 2 * standard(X, 0, 1e-5), {"scale_init_value": 2}),
    Case("LayerNormalization", VECTOR, (), lambda *_: standard(X, 1, 1e-4)),
    Case("BlobWeightedSum", TWO, ([2, 3],), lambda *_: 2 * X + 3 * Y),
    Case("AdaptiveWeight", LOSSES, (), lambda mu: 2 / 4 + 3 / 2 + np.log(2) / 2, {"weights": [1 / 4, 1 / 2]}),
    Case("HomotopyWeight", LOSSES, (), lambda step: 2.5, {"half_life": 1, "quad_life": 3}),
    Case("RandomFourierFeatures", VECTOR, (2, 1.0), lambda w, b: np.cos(X @ w.T + b)),
    Case("ArcCosineFeatureMap", VECTOR, (2, 2), lambda w, b: (X @ w.T + b).clip(0) ** 2, {"weight_optim": SGD}),
    Case("SemiRandomFeatures", VECTOR, (2,), lambda w, b, *_: (X @ w.T + b).clip(0), {"weight_optim": SGD}),
    Case("SparseLookup", LIST, (2, "Sum"), lambda w, _: bags(total, w)),
    Case("SparseLookup", LIST, (2, "Sqrt"), lambda w, _: bags(total, w) / np.sqrt(2)),
    Case("SparseLookup", LIST, (2, "Max"), lambda w, _: bags(lambda x: x.max(0), w)),
    Case("SparseLookup", LIST, (2, "LogMeanExp"), lambda w, _: bags(lambda x: np.log(np.exp(x).mean(0)), w)),
    Case("SparseLookup", SCORED, (2, "WeightedMean"), lambda w, _: bags(total, w, SCORES) / 2),
    Case("SparseLookup", EVICTED, (2, "Mean"), lambda w, new, _: bags(total, np.vstack([w[0], new, w[2:]])) / 2),
    Case("PositionWeighted", LIST, (), lambda w: w[[0, 1, 0, 1]]),
    Case("BucketWeighted", SCORED, (0, [1.5], False), lambda w: w[[0, 1, 0, 1]]),
    Case("SparseFeatureHash", LIST, (0, 2, False, True, 3), lambda divisor: IDS // 3 % 2),
    Case("SparseFeatureHash", LIST, (1, 1000), lambda: np.array([760, 618, 831, 760])),  # from Caffe2
    Case("BatchLRLoss", LOGISTIC, (), lambda _: XENT.mean() / 2, {"task_gamma": 0.5}),
    stateless("BatchMSELoss", REGRESSION, (), np.mean(SCORES[:3] * ERROR**2 / 2)),
    stateless("BatchHuberLoss", REGRESSION, (), np.mean(SCORES[:3] * optax.huber_loss(ERROR))),
    stateless(
        "BatchSigmoidCrossEntropyLoss", (REGRESSION[0], {**REGRESSION[1], "label": LABELS[:, None]}), (), XENT.mean()
    ),
    stateless(
        "BatchSoftmaxLoss",
        (struct(label=rows(), prediction=rows(2)), {"label": LABELS, "prediction": X}),
        (),
        np.mean(np.logaddexp(*X.T) - X.mean(1)),
        label_smoothing_matrix=np.full((2, 2), 0.5),
    ),
    stateless("MarginRankLoss", RANKING, (), (0.1 + SCORES - 1).clip(0).sum()),
    stateless("BPRLoss", RANKING, (), np.logaddexp(0, SCORES - 1).sum()),
    stateless("LabelSmooth", (rows(1), LABELS), ([0.25, 0.75],), LABELS / 2 + 0.25),
    stateless("ConstantWeight", LOSSES, (), 2.5),
    stateless("Concat", TWO, (1, 1), np.stack([X, Y], 1)),
    stateless("Split", VECTOR, (2,), X[:, 1:]),
    stateless(
        "PairwiseSimilarity",
        (struct(all_embeddings=rows(2, 2)), {"all_embeddings": PAIRS}),
        (4,),
        (PAIRS @ PAIRS.mT).reshape(3, 4),
    ),
    stateless(
        "SelectRecordByContext", (struct(prediction=rows(2), training=rows(2)), {"prediction": X, "training": Y}), (), Y
    ),
    stateless("Functional", VECTOR, (1, lambda net, x, y: net.Negative(x(), y())), -X),
    stateless("Dropout", VECTOR, (), X, ratio=0),
]
ON_THE_HOST = {
    "FeatureSparseToDense",
    "GatherRecord",
    "LastNWindowCollector",
    "MapToRange",
    "MergeIdLists",
    "ReservoirSampling",
    "SparseDropoutWithReplacement",
    "SparseItemwiseDropoutWithReplacement",
    "UniformSampling",
}
"""The sizes of their outputs depend on data. test_features.py has them."""


def test_every_layer_has_a_row():
    own = {name for name, layer in LAYERS.items() if layer.__module__.startswith("c2jax.")}
    assert own == {case.layer for case in CASES} | ON_THE_HOST


@pytest.fixture(scope="module")
def step():
    """All rows are in one model, so that each way of training compiles once."""
    model, inputs = model_of(**{str(i): case.given[0] for i, case in enumerate(CASES)})
    batch, own, outputs = {str(i): case.given[1] for i, case in enumerate(CASES)}, [], []
    for given, case in zip(inputs, CASES, strict=True):
        columns = getattr(model, case.layer)(given, *case.arguments, **case.keywords).all_scalars()
        own.append(model.layers[-1])
        outputs.append(columns[-1])
        for column in columns if own[-1].params else ():
            if column.dtype.base == np.float32:
                model.add_loss(model.SumElements(model.Sin(column)))
    model.output_schema = schema.Tuple(*outputs)
    before, after, key = model.to_workspace(), trained(model, batch), jax.random.key(0)

    @nnx.jit
    def train(model, optimizer, batch):
        output = nnx.clone(model)(batch, rngs=key)
        optimizer.update(model, nnx.grad(lambda model: model.objective(batch, rngs=key))(model))
        return output

    with warnings.catch_warnings(action="error", category=UserWarning):
        got = train(model, nnx.Optimizer(model, optax.sgd(RATE), wrt=nnx.Param), model.prepare(batch))
    return list(zip(own, got.field_blobs(), (after[column()] for column in outputs), strict=True)), before, after


@pytest.mark.parametrize("row", range(len(CASES)), ids=[case.layer for case in CASES])
@pytest.mark.slow
def test_flax_and_the_nets_agree(step, row):
    results, before, after = step
    layer, from_flax, from_net = results[row]
    assert_close(from_flax, CASES[row].want(*(before.fetch(p.parameter) for p in layer.params if p.holds_state)))
    assert_close(from_flax, from_net)
    for name, variable in layer.variables.items():
        assert_close(variable.get_value(), after[name])
    trainable = [name for name, variable in layer.variables.items() if isinstance(variable, nnx.Param)]
    assert not trainable or any(not np.array_equal(before[name], after[name]) for name in trainable)
