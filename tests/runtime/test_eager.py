"""New shapes compile nothing, and give what a compiled run gives."""

import gc
import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import c2jax
from c2jax import OperatorError, run
from c2jax.backends.cpu.builds import find_builds
from c2jax.backends.numpy import inference
from c2jax.build import ModelHelper, brew, optimizer
from c2jax.compat.python import rnn_cell
from c2jax.ir import interpret
from c2jax.runtime import cache, eager, policy
from tests.nets import compilations, nested, net, normal, op

pytestmark = pytest.mark.cpu


@pytest.fixture(autouse=True)
def auto(monkeypatch):
    monkeypatch.delenv("C2JAX_MODE", raising=False)


@pytest.fixture
def traces(monkeypatch):
    """The type of each node that an eager run traces."""
    seen = []
    monkeypatch.setattr(eager, "apply", lambda node, xs: (seen.append(node.site.type), interpret.apply(node, xs))[1])
    return seen


def agree(step, blobs):
    with compilations() as seen:
        got = run(step, blobs)
        fetched = {name: got.fetch(name) for name in got}
    assert not seen
    want = run(step, blobs, mode="compiled")
    for name in want:
        if isinstance(expected := want.fetch(name), np.ndarray):
            assert fetched[name].dtype == expected.dtype
            assert_allclose(fetched[name], expected, rtol=2e-3, atol=2e-5, err_msg=name)


def trained(model, output):
    model.AddGradientOperators([model.AveragedLoss(model.Sqr(output, "gap"), "loss")])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    return model.net, run(model.param_init_net, {})


def test_a_convolutional_step_traces_nothing_for_a_new_image(traces):
    model = ModelHelper("images")
    x = brew.spatial_bn(model, brew.conv(model, "x", "c1", 3, 8, 3, pad=1), "bn", 8, is_test=False)
    x = brew.dropout(model, brew.max_pool(model, brew.relu(model, x, x), "pool", kernel=2, stride=2), "drop", is_test=0)
    x = brew.average_pool(model, brew.conv(model, x, "c2", 8, 8, 3, group=8), "mean", global_pooling=True)
    step, start = trained(model, brew.fc(model, x, "y", 8, 2))
    agree(step, start | {"x": normal(2, 3, 18, 24)})
    traces.clear()
    agree(step, start | {"x": normal(2, 3, 22, 28)})
    assert not traces


@pytest.mark.parametrize("cell", [rnn_cell.LSTM, rnn_cell.MILSTM])
def test_a_recurrent_step_traces_nothing_for_a_new_length(cell, traces):
    model = ModelHelper("sentences")
    step, start = trained(model, cell(model, "x", "lengths", None, 5, 6, scope="lstm")[0])
    agree(step, start | {"x": normal(9, 3, 5), "lengths": np.int32([9, 2, 4])})
    traces.clear()
    agree(step, start | {"x": normal(13, 3, 5), "lengths": np.int32([1, 13, 4])})
    assert not traces


@pytest.mark.parametrize(
    ("layer", "right", "wrong"),
    [
        (op("Sub", "x w", "y"), lambda n: (n, 3, 5, 5), lambda n: (n, 4, 5, 5)),
        (op("Conv", "x w", "y", kernel=5), lambda n: (2, 3, n, n), lambda n: (2, 4, n, n)),
    ],
)
def test_wrong_shapes_do_not_slow_the_right_ones_down(layer, right, wrong, traces, monkeypatch):
    cache.clear()
    inference._known.clear()
    monkeypatch.setattr(inference, "apply", eager.apply)
    for n in range(6, 46):
        with pytest.raises(OperatorError):
            run(net(layer), {"x": normal(*wrong(n)), "w": normal(n, 3, 5, 5)})
    run(net(layer), {"x": normal(*right(9)), "w": normal(9, 3, 5, 5)})
    traces.clear()
    run(net(layer), {"x": normal(*right(11)), "w": normal(11, 3, 5, 5)})
    assert not traces


def test_a_loop_whose_shapes_grow_compiles_nothing():
    body = [op("Concat", "all x", "all sizes", axis=0), op("Size", "all", "size"), op("LT", "size most", "more")]
    loop, x = net(nested(op("While", "more"), loop_net=body)), normal(1, 3)
    run(loop, {"all": x, "x": x, "more": [True], "most": np.int64(6)})  # JAX's own keys
    with compilations() as seen:
        after = run(loop, {"all": x, "x": x, "more": [True], "most": np.int64(60)})
    assert (after["all"].shape, seen) == ((20, 3), [])


def test_host_operators_compile_nothing():
    for kept in range(1, 4):
        agree(
            net(op("BooleanMask", "x mask", "y"), op("Sin", "y", "z")), {"x": normal(7, 3), "mask": np.arange(7) < kept}
        )


def test_wide_values_and_random_numbers_are_those_of_a_compiled_run():
    ops = (
        op("Add", "ids ids", "sum"),
        op("UniformIntFill", "", "drawn", shape=[9], min=0, max=2**30),
        op("Exp", "t", "e"),
    )
    blobs = c2jax.Workspace({"ids": np.int64([2**40 + 1]), "t": np.float64([1e-12])}, seed=3)
    got, want = (run(net(*ops), blobs, mode=mode) for mode in ("eager", "compiled"))
    assert_array_equal(got["drawn"], want["drawn"])
    assert (got["sum"].tolist(), got["e"].tolist()) == ([2**41 + 2], [1 + 1e-12])


def test_a_failed_check_names_its_own_operator(each_mode):
    lookups = net(op("Gather", "table good", "a"), op("Gather", "table bad", "b"), name="lookups")
    run(net(op("Gather", "other ids", "rows")), {"other": normal(9, 4), "ids": np.int32([1, 2, 3])})
    with pytest.raises(OperatorError, match=r"'lookups', operator 1, Gather\('table' float32\[5,2\].*index 7.*below 5"):
        run(lookups, {"table": normal(5, 2), "good": np.int32([0, 1]), "bad": np.int32([0, 7])})


def test_the_limits_hold_for_a_size_that_was_not_traced(monkeypatch):
    monkeypatch.setenv("C2JAX_MAX_BYTES", "4000")
    model = c2jax.Model(net(op("MatMul", "x x", "y", trans_b=1)), {})
    model(normal(5, 3))
    with pytest.raises(OperatorError, match="more than the limit"):
        model(normal(50, 3))


def test_a_users_operator_is_traced_for_each_shape():
    c2jax.operator("ByTable")(lambda x: x * {3: 10, 4: 20}.get(x.shape[0], 0))
    for size, factor in (5, 0), (3, 10), (4, 20):
        assert_array_equal(run(net(op("ByTable", "x", "y")), {"x": np.ones(size, np.float32)})["y"], [factor] * size)


def test_no_result_shares_memory_with_an_input_that_is_donated_later():
    first = run(net(op("Flatten", "w", "view")), {"w": np.ones((2, 2**16, 2), np.float32)})
    after = run(net(op("Scale", "w", "w", scale=3.0)), first | {}, donate=True, mode="compiled")
    assert (after["w"] == 3).all()
    assert (after["view"] == 1).all()


def test_memory_is_steady_over_many_shapes(monkeypatch):
    monkeypatch.setattr(policy.TALLIES, "budget", 50)
    monkeypatch.setattr(cache.LISTINGS.probation, "budget", 0)
    model = c2jax.Model(net(op("Sin", "x", "x"), op("ReduceBackMean", "x", "y")), {})

    def held_after(sizes):
        for size in sizes:
            model(np.ones((2 + size % 7, size), np.float32))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(10, 20))
    tracemalloc.start()
    try:
        before, after = held_after(range(20, 120)), held_after(range(120, 320))
    finally:
        tracemalloc.stop()
    assert after - before < 200 * 2000  # a listing that stayed would take ten times as much


def test_a_long_loop_is_handed_to_xla():
    body = [op("Add", "i one", "i"), op("LT", "i most", "more")]
    loop = net(nested(op("While", "more"), loop_net=body))
    blobs = {"i": np.int64([0]), "one": np.int64([1]), "more": [True]}
    for trips, compiles in (100, False), (10**6, True):
        with compilations() as seen:
            assert run(loop, blobs | {"most": np.int64([trips])})["i"].tolist() == [trips]
        assert bool(seen) == compiles


def test_under_the_callers_jit_the_mode_changes_nothing():
    model = c2jax.Model(net(op("Sin", "x", "y")), {}, mode="eager")
    assert_allclose(jax.jit(model)(normal(3)), np.sin(normal(3)), rtol=1e-6)


def test_a_small_result_does_not_keep_the_array_that_it_is_a_part_of():
    sliced = net(op("FC", "x w b", "all"), op("Slice", "all", "y", starts=[0, 0], ends=[1, -1]), outputs="y")
    model, x = c2jax.Model(sliced, {"w": normal(1024, 8), "b": normal(1024)}), normal(1000, 8)
    model(x)
    tracemalloc.start()
    try:
        kept = [model(x) for _ in range(5)]
        gc.collect()  # when JAX lets go of the arrays that it has copied
        assert tracemalloc.get_traced_memory()[0] < 1000 * kept[0].nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not find_builds().paths, reason="only the native library can flush them")
def test_subnormals_count_as_they_do_in_a_compiled_run():
    ops = op("Exp", "x", "e"), op("Sign", "e", "sign"), op("NormalizeL1", "e", "shares"), op("Log", "e", "back")
    agree(net(*ops), {"x": np.float32([[-95, -96]])})
    assert np.float32(1e-38) / 4 > 0  # the caller's own arithmetic is as it was
