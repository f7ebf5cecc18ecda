"""Losses and distances at their kinks, on empty batches, and on bad labels. The values are Caffe2's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import c2jax
from c2jax import ops
from c2jax.errors import OperatorError
from tests.nets import net, op

f32, i32 = np.float32, np.int32
SURE = f32([[0, 1], [0, 100]])
CAFFE2 = {"caffe2_gradient": True}


def value_and_slope(function, x, *others, **arguments):
    def total(x):
        y = jax.tree.leaves(function(x, *others, **arguments))[-1]
        return y.sum(), y

    slope, value = jax.jit(jax.grad(total, has_aux=True))(f32(x))
    return value, slope.ravel()


@pytest.mark.parametrize(
    ("function", "inputs", "arguments", "value", "slope"),
    [
        (ops.label_cross_entropy, ([[0, 1]], i32([0])), CAFFE2, [46.0517], [-1e20, 0]),
        (ops.cross_entropy, ([[0, 0.5]], f32([[1, 1]])), CAFFE2, [46.74485], [-1e20, -2]),
        (ops.cosine_similarity, ([[0, 0]], f32([[1, 2]])), {}, [0], [447213.6, 894427.2]),
        (ops.l1_distance, ([[1, 3]], f32([[1, 0]])), {}, [3], [0, 1]),
        (ops.cosine_embedding_criterion, ([0, 0.5], i32([-1, 0])), {}, [0, 0.5], [1, 1]),
        (ops.margin_ranking_criterion, ([1, 3], f32([0, 0]), i32([1, 1])), {}, [0, 0], [-1, 0]),
        (ops.sigmoid_cross_entropy_with_logits, ([[0], [200]], f32([[0.3], [0]])), {}, [0.693147, 200], [0.2, 1]),
        (ops.softmax_with_loss, (SURE, i32([0, 0]), f32([1, 3])), {}, 75.32832, [-0.182765, 0.182765, -0.75, 0.75]),
        (ops.softmax_with_loss, (SURE, i32([0, 0]), f32([0, 0])), {}, 0, [0, 0, 0, 0]),
        (ops.softmax_with_loss, (SURE[1:], f32([[1, 0]])), CAFFE2 | {"label_prob": True}, 46.0517, [-1, 1]),
        (ops.softmax_with_loss, (np.zeros((0, 2)), i32([])), {}, 0, []),
        (ops.spatial_softmax_with_loss, (np.zeros((1, 2, 1, 1)), i32([[[-1]]])), {}, 0, [0, 0]),
        (ops.spatial_softmax_with_loss, (np.zeros((1, 2, 1, 1)), i32([[[0]]])), {"scale": 4.0}, 0.693147, [-0.5, 0.5]),
        (ops.averaged_loss, ([],), {}, 0, []),
    ],
)
def test_edges(function, inputs, arguments, value, slope):
    got = value_and_slope(function, *inputs, **arguments)
    assert_allclose(got[0], value, rtol=1e-5)
    assert_allclose(got[1], slope, rtol=1e-5)


def test_accuracy_gives_a_tie_to_the_lower_class():
    assert ops.accuracy(f32([[1, 1, 0]] * 4), i32([0, 1, 1, 1])) == 0.25


def test_a_large_float16_batch_does_not_overflow():
    loss = jax.jit(ops.softmax_with_loss)(np.zeros((100_000, 2), np.float16), np.zeros(100_000, i32))[1]
    assert loss.dtype == np.float16
    assert_allclose(loss, np.log(2), rtol=1e-3)


@pytest.mark.parametrize("name", ["Accuracy", "LabelCrossEntropy", "SoftmaxWithLoss"])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (f32([0, 1]), "must be integer.*cast"),
        (i32([0, 2]), "label 2 is out of range.*below 2"),
        (i32([-1, 0]), "label -1 is out of range"),
        (i32([0]), "needs 2 labels"),
    ],
)
def test_bad_labels_name_the_blob_and_the_cure(name, labels, message):
    with pytest.raises(OperatorError, match=f"'digits'.*{message}"):
        c2jax.run(net(op(name, "x digits", "y")), {"x": SURE, "digits": labels})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.softmax_with_loss(SURE, f32([[0.5, 0.6], [1, 0]]), label_prob=True), "sum to 1"),
        (lambda: ops.softmax_with_loss(SURE, f32([[-0.5, 1.5], [1, 0]]), label_prob=True), "not be negative"),
        (lambda: ops.spatial_softmax_with_loss(SURE.reshape(1, 2, 1, 2), i32([[[0, -2]]])), "label -2"),
        (lambda: ops.sigmoid_cross_entropy_with_logits(SURE, SURE[0]), "shape of its logits"),
        (lambda: ops.dot_product(SURE, SURE[:1]), "one shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(OperatorError, match=message):
        call()
