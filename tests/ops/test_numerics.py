"""Operators that keep state between runs, Caffe2's quirks, and bad input. The values are Caffe2's."""

import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import c2jax
from c2jax import ops
from c2jax.compat.python import tt_core
from c2jax.errors import OperatorError
from tests.nets import compilations, net, normal, op
from tests.ops.cases.numerics import HIERARCHY

f32, i32 = np.float32, np.int32


def test_accumulators_carry_on_from_run_to_run():
    meters = net(
        op("Accumulate", "x", "sum", gamma=0.5),
        op("AccumulateHistogram", "x", "now ever", num_buckets=2),
        op("APMeter", "x labels", "ap", buffer_size=4),
    )
    once = c2jax.run(meters, c2jax.Workspace({"x": f32([[0.1], [0.5], [0.3]]), "labels": i32([[1], [0], [1]])}))
    twice = c2jax.run(meters, once)
    assert_allclose(twice.fetch("sum"), 1.5 * twice.fetch("x"))
    assert_array_equal([twice.fetch("now"), twice.fetch("ever")], [[0, 2, 1, 0], [0, 4, 2, 0]])
    assert_allclose([once.fetch("ap"), twice.fetch("ap")], [[0.5833334], [0.6388889]], rtol=1e-6)


def test_stats_add_up_until_they_are_exported():
    put = net(
        op("AveragePut", "x", stat_name="a", magnitude_expand=10),
        op("IncrementPut", "x", stat_name="b", magnitude_expand=2**62, bound=1),
    )
    export = net(
        op("StatRegistryExport", "", "keys values times"),
        op("StatRegistryCreate", "", "own"),
        op("StatRegistryUpdate", "keys values own"),
        op("StatRegistryExport", "own", "keys copied times"),
        op("StatRegistryExport", "", "keys left times"),
    )
    ws = c2jax.run(export, c2jax.run(put, c2jax.run(put, c2jax.Workspace({"x": f32(2.5)}))))
    assert ws.fetch("keys").tolist() == [b"a/stat_value/count", b"a/stat_value/sum", b"b/stat_value"]
    assert_array_equal([ws.fetch("copied"), ws.fetch("left")], [[2, 50, 2**63 - 1], [0, 0, 0]])


def test_clocks_strings_and_names():
    chores = net(
        op("TimerBegin", "", "timer"),
        op("WallClockTime", "", "now"),
        op("TimerGet", "timer", "early"),
        op("TimerGetAndEnd", "timer", "late"),
        op("FeedBlob", "", "text", value="a"),
        op("GetAllBlobNames", "", "names"),
    )
    before, ws = time.time_ns(), c2jax.run(chores, c2jax.Workspace({}))
    assert before <= ws.fetch("now") <= time.time_ns()
    assert 0 < ws.fetch("early") < ws.fetch("late")
    assert ws.fetch("text") == b"a"
    assert ws.fetch("names").tolist() == [b"early", b"late", b"names", b"now", b"text", b"timer"]
    with pytest.raises(OperatorError, match="timer has ended"):
        c2jax.run(net(op("TimerEnd", "timer")), ws)
    with pytest.raises(OperatorError, match=r"ThrowException.*\{so\}"):
        c2jax.run(net(op("ThrowException", message="{so}")), ws)


def test_lambdas_are_the_gradient_of_a_loss_that_has_none():
    def loss(scores):
        return ops.lambda_rank_ndcg(scores, f32([0, 1, 2]), i32([3]), use_ndcg_as_loss=True)[0].sum()

    value, slope = jax.jit(jax.value_and_grad(loss))(f32([1, 2, 0]))
    assert_allclose([value, *slope], [0.19627856, 0.06706347, 0.13564003, -0.20270348], rtol=1e-5)


def test_tt_shuffles_a_batch_as_caffe2_does():
    sizes = {"inp_sizes": (2, 3), "out_sizes": (3, 2), "tt_ranks": (1, 2, 1)}
    y = jax.jit(lambda x: ops.tt(x, np.zeros(6, f32), np.arange(24, dtype=f32), **sizes))(f32(np.r_[:12]).reshape(2, 6))
    assert_array_equal(y[0], [3318, 4079, 9366, 11747, 3867, 3682])


def test_cores_of_full_rank_are_the_matrix():
    w, x, sizes = normal(6, 4), normal(1, 4), {"inp_sizes": (2, 2), "out_sizes": (3, 2), "tt_ranks": (1, 4, 1)}
    cores = tt_core.matrix_to_tt(w, **sizes)
    assert_allclose(jax.jit(lambda x: ops.tt(x, np.zeros(6, f32), cores, **sizes))(x), x @ w.T, atol=1e-5)
    assert tt_core.init_tt_cores(**sizes).shape == cores.shape


def test_a_fill_refuses_one_number_as_its_shape():
    with pytest.raises(OperatorError, match=r"write \[32\]"):
        c2jax.run(net(op("GaussianFill", "", "x", shape=32)), c2jax.Workspace({}))


def test_samples_follow_their_weights():
    def draw(key):
        rows = ops.weighted_sample(np.tile(f32([1, 0, 3]), (4000, 1)), key=key)[0]
        return rows.ravel(), ops.weighted_multi_sampling(f32([1, 1, 4]), key=key, num_samples=4000)

    for indices in jax.jit(draw)(jax.random.key(0)):
        assert_allclose(np.bincount(indices) / 4000, [0.25, 0, 0.75], rtol=0.1)


def test_the_loss_of_a_hierarchical_softmax_has_its_true_gradient():
    ws = c2jax.Workspace({"x": normal(2, 3), "w": normal(4, 3), "b": normal(4), "labels": i32([1, 2])})
    tree = net(op("HSoftmax", "x w b labels", "loss steps"))
    tree.op[0].arg.add(name="hierarchy", s=HIERARCHY)
    assert c2jax.check_gradients(tree, ws, outputs=["loss"], wrt=["x", "w", "b"]).ok


def test_other_labels_do_not_compile_a_hierarchical_softmax_again():
    def step(labels):
        loss = lambda w: ops.hsoftmax(normal(2, 3), w, normal(4), i32(labels), hierarchy=HIERARCHY)  # noqa: E731
        return jax.vjp(lambda w: loss(w)[0], normal(4, 3))[1](f32([1, 1])), loss(normal(4, 3))[1].size

    assert step([0, 1])[1] == 16
    with compilations() as seen:
        assert step([2, 1])[1] == 12
    assert not seen


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.bucketize(f32([1]), boundaries=(2, 1)), "rising order"),
        (lambda: ops.percentile(f32([[1]]), f32([[1, 1], [2, 1]]), i32([1])), "lengths add up to 1"),
        (lambda: ops.piecewise_linear_transform(f32([[1]]), f32([0, 1]), slopes=(1,), intercepts=(0,)), "either all"),
        (lambda: ops.quantile(f32([]), quantile=0.5), "no elements"),
        (lambda: ops.flexible_top_k(f32([[1, 2]]), i32([3])), "k 3 is out of range"),
        (lambda: ops.scatter(f32([[1, 2]]), i32([[-1]]), f32([[3]])), "index -1 is out of range"),
        (lambda: ops.square_root_divide(f32([[1]]), f32([-1])), "must not be negative"),
        (lambda: ops.pair_wise_loss(f32([1, 2]), f32([0, 1]), i32([1])), "lengths add up to 1"),
        (lambda: ops.hsoftmax(normal(1, 3), normal(4, 3), normal(4), i32([9]), hierarchy=HIERARCHY), "label 9"),
        (lambda: ops.hsoftmax(normal(1, 3), normal(3, 3), normal(3), i32([0]), hierarchy=HIERARCHY), "needs 4 rows"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(OperatorError, match=message):
        call()
