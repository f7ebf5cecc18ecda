from itertools import pairwise, product

import numpy as np
from numpy.testing import assert_allclose

import c2jax
from c2jax.build import BlobReference, ModelHelper
from c2jax.build.models.crf import CRFWithLoss
from c2jax.build.rnn.packed import cudnn_LSTM
from tests.nets import normal
from tests.ops.cases.nn.recurrent import sigmoid


def test_a_crf_agrees_with_a_sum_over_all_paths():
    scores, transitions, labels = normal(3, 2), normal(4, 4, seed=1), (1, 0, 1)
    paths = list(product(range(2), repeat=3))
    totals = np.array(
        [scores[range(3), p].sum() + sum(transitions[move] for move in pairwise([2, *p, 3])) for p in paths]
    )
    chances = np.exp(totals) / np.exp(totals).sum()
    model = ModelHelper()
    crf = CRFWithLoss(model, 2)
    model.AddGradientOperators([loss := crf.crf_loss("scores", "labels")])
    best = crf.update_predictions("scores")
    done = c2jax.run(
        model.net, c2jax.Workspace({"scores": scores, "labels": np.int32(labels), "crf_transitions": transitions})
    )
    assert model.params == ["crf_transitions"] and "crf_transitions" in model.param_to_grad
    assert_allclose(done.fetch(loss), -np.log(chances[paths.index(labels)]), rtol=1e-4)
    assert_allclose(done.fetch(model.grad_map["scores"])[:, 1], chances @ np.array(paths) - labels, atol=1e-4)
    assert tuple(done.fetch(best).argmax(1)) == paths[totals.argmax()]


def test_a_packed_lstm_reads_its_weights_in_cudnns_order():
    x, h, c, flat = normal(2, 1, 3), normal(2, 1, 2, seed=1), normal(2, 1, 2, seed=2), normal(104, seed=3)
    model = ModelHelper()
    *results, (extractor, parts) = cudnn_LSTM(
        model, BlobReference("x"), ("h", "c"), 3, 2, "l", num_layers=2, return_params=True
    )
    assert model.weights == model.params == ["l/lstm_weight"]
    blobs = c2jax.Workspace({"x": x, "l/h": h, "l/c": c, "l/lstm_weight": flat})
    done = c2jax.run(model.net, blobs)
    matrices, biases = np.split(flat[:72], [24, 40, 56]), flat[72:].reshape(2, 2, 8).sum(1)
    h, c = h.copy(), c.copy()
    for layer in range(2):
        w, r = (matrix.reshape(8, -1) for matrix in matrices[2 * layer : 2 * layer + 2])
        rows = []
        for row in x:
            i, f, g, o = np.split(row @ w.T + h[layer] @ r.T + biases[layer], 4, axis=1)
            c[layer] = sigmoid(f) * c[layer] + sigmoid(i) * np.tanh(g)
            h[layer] = sigmoid(o) * np.tanh(c[layer])
            rows.append(h[layer].copy())
        x = rows
    for blob, want in zip(results, (x, h, c), strict=True):
        assert_allclose(done.fetch(blob), want, atol=1e-5)
    assert_allclose(c2jax.run(extractor, blobs).fetch(parts["input"]["cell_w"][0]), flat[12:18].reshape(2, 3))


def test_a_packed_lstm_starts_from_given_parts():
    model = ModelHelper()
    cudnn_LSTM(model, "x", ("h", "c"), 1, 1, "l", recurrent_params={"forget_gate_b": BlobReference("given")})
    flat = c2jax.run(model.param_init_net, c2jax.Workspace({"given": np.float32([7])})).fetch("l/lstm_weight")
    assert np.flatnonzero(flat > 1).tolist() == [13] and flat.shape == (16,)
