import numpy as np
import pytest

import c2jax
from c2jax.build import BlobReference, GradientSlice, Net
from c2jax.build import regularizers as r
from c2jax.build.errors import ModelError
from c2jax.build.modifiers import NormalizerContext, RegularizerContext, UseRegularizer

W = np.float32([[3, 0, -1], [4, 0.25, 0]])
NORMS = np.linalg.norm(W, axis=0)
ROWS = GradientSlice(BlobReference("ids"), BlobReference("rows"))

PENALTIES = [
    (r.L1Norm(2), 16.5),
    (r.L2Norm(2), 2 * (W**2).sum()),
    (r.L1NormTrimmed(2, 1), 2.5),
    (r.ElasticNet(2, 1), 16.5 + (W**2).sum()),
    (r.ElasticNetL1NormTrimmed(2, 1, 1), 2.5 + (W**2).sum()),
    (r.LpNorm(2), 2 * np.sqrt(NORMS).sum() ** 2),
    (r.L0ApproxNorm(2, alpha=0.5, budget=1), 3),
    (r.GroupL1Norm(2, [1, 2], 1), 2 * (26**0.5 + (2 * 2.0625) ** 0.5)),
    (r.LogBarrier(2), -np.log(W.clip(1e-9)).sum()),
]
CONSTRAINTS = [
    (r.MaxNorm(9), ROWS, W[0]),
    (r.ConstantNorm(9), ROWS, 9 * W[0] / 10**0.5),
    (r.SparseL1Norm(0.5), ROWS, [2.5, 0, -0.5]),
    (r.SparseL2Norm(0.5), ROWS, W[0] / 2),
    (r.BoundedGradientProjection(0, 2, left_open=True, epsilon=0.5), None, [2, 0.5, 0.5]),
    (r.LogBarrier(2), ROWS, [3, 1e-9, 1e-9]),
]


def test_penalties_and_constraints():
    net, init, blobs = Net("net"), Net("init"), {"w": W, "ids": [0], "rows": W[:1]}
    penalties = [each(net, init, "w", by=r.RegularizationBy.ON_LOSS) for each, _ in PENALTIES]
    for i, (each, grad, _) in enumerate(CONSTRAINTS):
        each(net, init, f"w{i}", grad, by=r.RegularizationBy.AFTER_OPTIMIZER)
        blobs[f"w{i}"] = W
    ws = c2jax.run(net, c2jax.run(init, blobs), keep=penalties)
    np.testing.assert_allclose([ws.fetch(blob).item() for blob in penalties], [want for _, want in PENALTIES], 1e-5)
    for i, (_, _, want) in enumerate(CONSTRAINTS):
        np.testing.assert_allclose(ws.fetch(f"w{i}")[0], want, 1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: r.L1Norm(-1), "reg_lambda=-1"),
        (lambda: r.BoundedGradientProjection(1, 0), "room between"),
        (lambda: r.MaxNorm()(Net("a"), Net("b"), "w", "g", by="after_optimizer"), "tables that are looked up"),
        (lambda: r.L1Norm(1)(Net("a"), Net("b"), "w"), "ON_LOSS"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake()


def test_contexts_nest_and_keep_to_their_kind():
    with UseRegularizer({"WEIGHT": 1, "BIAS": 2}), UseRegularizer({"BIAS": 3}):
        assert [RegularizerContext.current().get_regularizer(tag) for tag in ("WEIGHT", "BIAS")] == [1, 3]
        assert not NormalizerContext.current().has_normalizer("BIAS")
    assert not RegularizerContext.current().has_regularizer("BIAS")
