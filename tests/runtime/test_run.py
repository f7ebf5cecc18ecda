import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from c2jax import BlobError, OperatorError, Workspace, as_function, run
from tests.nets import compilations, fills, net, normal, op

MLP = net(op("FC", "x w b", "h"), op("Relu", "h", "h"), op("SumElements", "h", "loss"), outputs="loss")
BLOBS = {"x": normal(4, 3), "w": normal(2, 3), "b": normal(2)}
HIDDEN = np.maximum(BLOBS["x"] @ BLOBS["w"].T + BLOBS["b"], 0)


def test_leaves_the_workspace_as_caffe2_would_and_the_old_one_alone():
    ws = Workspace(BLOBS)
    after = run(MLP, ws)
    np.testing.assert_allclose(after.fetch("h"), HIDDEN, rtol=1e-5)
    assert set(after) == {*BLOBS, "h", "loss"} and set(ws) == set(BLOBS)


def test_keep_holds_what_was_there_and_what_was_named():
    after = run(net(*MLP.op, op("Scale", "b", "b", scale=2.0)), BLOBS, keep=["loss"])
    assert set(after) == {*BLOBS, "loss"}
    np.testing.assert_array_equal(after.fetch("b"), 2 * BLOBS["b"])
    with pytest.raises(BlobError, match="did you mean 'loss'"):
        run(MLP, BLOBS, keep=["los"])


@pytest.mark.usefixtures("compiled")
def test_a_net_is_one_computation_compiled_once_for_each_signature():
    reshaping = net(
        op("GivenTensorInt64Fill", "", "rest", shape=[1], values=[-1]),
        op("Tanh", "x", "y"),
        op("Shape", "y", "rows", axes=[0]),
        op("Concat", "rows rest", "shape sizes", axis=0),
        op("Reshape", "y shape", "z old"),
        op("Sqr", "z", "z"),
    )
    with compilations() as seen:
        for step in range(6):
            assert run(reshaping, {"x": normal(2 + step % 2, 3, 4, seed=step)})["z"].shape == (2 + step % 2, 12)
    assert [each["fun_name"] for each in seen].count("jit(net)") == 2


def test_a_changed_net_and_a_changed_shape_blob_take_effect():
    reshape = net(op("Reshape", "x shape", "y old"))
    for shape in [2, 6], [4, 3]:
        assert list(run(reshape, {"x": normal(12), "shape": np.array(shape)})["y"].shape) == shape
    scale = net(op("Scale", "x", "y", scale=2.0))
    run(scale, {"x": [1.0]})
    scale.op[0].arg[0].f = 3
    assert run(scale, {"x": [1.0]})["y"] == 3


def test_a_shape_computed_from_data_is_the_cache_key_not_the_data():
    counting = net(op("ReduceMax", "lengths", "most", keepdims=0), op("Range", "most", "steps"))
    run(counting, {"lengths": np.arange(20, dtype=np.int32) % 4})
    with compilations() as seen:
        assert run(counting, {"lengths": np.full(20, 3, np.int32)})["steps"].tolist() == [0, 1, 2]
    assert not seen
    assert len(run(counting, {"lengths": np.full(20, 5, np.int32)})["steps"]) == 5


def test_host_operators_and_strings_run_between_compiled_segments():
    picking = net(
        op("ArgMax", "x", "best", axis=1, keepdims=0),
        op("Gather", "names best", "chosen"),
        op("Concat", "chosen names", "both sizes", axis=0),
        op("Unique", "best", "distinct"),
        op("Negative", "distinct", "distinct"),
    )
    after = run(picking, {"x": [[0.0, 1.0], [0.0, 2.0]], "names": ["cat", "dog"]})
    assert after.fetch("both").tolist() == [b"dog", b"dog", b"cat", b"dog"]
    assert after.fetch("distinct").tolist() == [-1]


def test_given_tensors_compile_nothing():
    with compilations() as seen:
        assert run(fills(w=normal(3, 2), n=np.array([2**40])), {}).fetch("n") == 2**40
    assert not seen


def test_64_bit_values_stay_exact_without_a_global_setting():
    after = run(net(op("Add", "n n", "n"), op("Sqr", "x", "x")), {"n": np.array([2**40]), "x": np.array([1 + 1e-12])})
    assert after.fetch("n") == 2**41 and after.fetch("x") == (1 + 1e-12) ** 2
    assert not jax.config.jax_enable_x64


def test_profiles_show_the_operator():
    assert "jit(function)/FC/" in jax.jit(as_function(MLP)).lower(BLOBS).as_text(debug_info=True)


@pytest.mark.parametrize(
    ("blobs", "message"),
    [
        ({"x": normal(4, 5)}, r"Net 'test', operator 0, FC\('x' float32\[4,5\], 'w' float32\[2,3\].*-> 'h'"),
        ({"x": np.ones((4, 3), np.int32)}, "must be float, not int32"),
        ({"w": np.ones((2, 3))}, "float64"),
    ],
)
def test_an_error_names_the_operator_and_its_blobs(blobs, message):
    with pytest.raises(OperatorError, match=message):
        run(MLP, BLOBS | blobs)


def test_missing_blobs_and_unknown_operators_are_listed_at_once():
    with pytest.raises(BlobError, match=r"no blob 'x'.*Also missing: 'b'"):
        run(MLP, {"w": BLOBS["w"]})
    with pytest.raises(OperatorError, match=r"(?s)Rellu \(did you mean 'Relu'.*Frobnicate"):
        run(net(op("Rellu", "x", "y"), op("Frobnicate", "y", "z")), BLOBS)


def test_an_index_out_of_range_is_an_error_and_leaves_the_workspace_whole():
    lookup, ws = net(op("Scale", "t", "t", scale=2.0), op("Gather", "t {ids}", "y")), Workspace({"t": normal(3, 2)})
    with pytest.raises(OperatorError, match=r"operator 1, Gather\(.*'\{ids\}'.* 7 is out of range"):
        run(lookup, ws | {"{ids}": [0, 7]})
    np.testing.assert_array_equal(ws["t"], normal(3, 2))


def test_device_options_engines_and_stray_arguments_are_hints():
    relu = op("Relu", "x", "y", cudnn_exhaustive_search=1, order="NCHW")
    relu.engine, relu.device_option.device_type, relu.device_option.device_id = "CUDNN", 1, 3
    assert run(net(relu), {"x": [-1.0]})["y"] == 0


@pytest.mark.usefixtures("compiled")
def test_donation_updates_in_place_and_says_so_afterwards():
    step, ws = net(op("Add", "w g", "w")), Workspace({"w": normal(300, 300), "g": normal(300, 300)})
    ws = run(step, ws, donate=True)
    address, fed = ws["w"].unsafe_buffer_pointer(), ws | {"other": 1.0}
    assert run(step, fed, donate=True)["w"].unsafe_buffer_pointer() == address
    for use in lambda: fed["other"], lambda: ws.fetch("w"), lambda: run(step, ws):
        with pytest.raises(BlobError, match="was donated"):
            use()


def test_works_inside_a_callers_jit():
    np.testing.assert_allclose(jax.jit(lambda ws: run(MLP, ws))(Workspace(BLOBS))["h"], HIDDEN, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(lambda k: k * run(MLP, BLOBS)["h"])(2.0), 2 * HIDDEN, rtol=1e-5)


def test_as_function_serves_grad_vmap_hessian_and_optax():
    f = as_function(net(op("FC", "x w b", "y"), op("SumSqrElements", "y", "loss"), op("ArgMax", "y", "best")), ["loss"])
    x, params = BLOBS["x"], {"w": BLOBS["w"], "b": BLOBS["b"]}

    def loss(params, x):
        return f(params | {"x": x})["loss"]

    whole = jax.jit(jax.grad(loss))(params, x)
    each = jax.vmap(jax.grad(loss), (None, 0))(params, x[:, None])
    np.testing.assert_allclose(each["w"].sum(0), whole["w"], rtol=1e-5)
    np.testing.assert_allclose(jax.hessian(lambda b: loss(params | {"b": b}, x))(params["b"]), 8 * np.eye(2))
    sgd = optax.sgd(0.01)
    assert loss(optax.apply_updates(params, sgd.update(whole, sgd.init(params))[0]), x) < loss(params, x)


def test_as_function_says_when_a_traced_value_must_be_known():
    f = as_function(net(op("Reshape", "x shape", "y old")), ["y"])
    assert jax.jit(lambda x: f({"x": x, "shape": np.array([2, 2])}))(jnp.ones(4))["y"].shape == (2, 2)
    with pytest.raises(OperatorError, match="close over it"):
        jax.jit(f)({"x": jnp.ones(4), "shape": np.array([2, 2])})


def test_as_function_does_not_wrap_a_large_id_into_range():
    f = as_function(net(op("Gather", "table ids", "y")), ["y"])
    with pytest.raises(OperatorError, match="index 4294967297 is out of range"):
        f({"table": normal(3, 2), "ids": np.array([2**32 + 1])})
    with pytest.raises(OperatorError, match="'ids' has values beyond int32"):
        jax.jit(lambda table: f({"table": table, "ids": np.array([2**32 + 1])}))(normal(3, 2))


@pytest.mark.usefixtures("compiled")
def test_a_steady_loop_that_donates_finds_its_executable_directly(monkeypatch):
    step, ws = net(op("Add", "w x", "w")), Workspace({"w": [0.0], "x": [1.0]})
    for number in range(6):
        if number == 3:
            monkeypatch.setattr("c2jax.runtime.nets.prepare", None)
        ws = run(step, ws, keep=[], donate=True)
    assert ws["w"].tolist() == [6]
