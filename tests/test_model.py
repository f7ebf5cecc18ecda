import pickle

import jax
import numpy as np
import pytest

from c2jax import BlobError, FormatError, Model, OperatorError, Workspace, load_model, run
from tests.nets import compilations, fills, net, normal, op

PARAMS = {
    "w": normal(3, 2, 3, 3),
    "scale": normal(3),
    "shift": normal(3, seed=1),
    "v": normal(1, 12),
    "b": np.zeros(1, "f"),
}
PREDICT = net(
    op("Conv", "data w", "conv", kernel=3),
    op("AffineChannel", "conv scale shift", "7"),
    op("FC", "7 v b", "out"),
    inputs="w w scale shift v b data",
    outputs="out",
)
INIT = fills(**PARAMS, data=np.zeros((1, 1), "f"))
X = normal(2, 2, 4, 4)
WANT = Model(PREDICT, PARAMS, tune=False)(X)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.model").write_bytes(PREDICT.SerializeToString())
    (tmp_path / "b.txt").write_text(str(INIT))
    (tmp_path / "README.md").write_text("# A model")
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8\xff\xe0\0\x10JFIF")
    (tmp_path / "empty.txt").touch()
    return tmp_path


def load(predict, init):
    return load_model(predict.SerializeToString(), init.SerializeToString())


@pytest.mark.parametrize("names", [[""], ["a.model", "b.txt"], ["b.txt", "a.model"]])
def test_loads_a_folder_or_its_files_in_any_order(folder, names):
    model = load_model(*(folder / name for name in names))
    assert (model.inputs, model.outputs, model.net) == (["data"], ["out"], PREDICT)
    np.testing.assert_allclose(model(X), WANT, rtol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, model.params, PARAMS)


def test_a_folder_says_what_is_wrong_with_it(folder):
    (folder / "b.txt").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(FormatError, match=r"b\.txt is a Git LFS pointer"):
        load_model(folder)
    (folder / "c.model").write_bytes(PREDICT.SerializeToString())
    with pytest.raises(FormatError, match=r"several predict nets: 'a\.model', 'c\.model'"):
        load_model(folder)
    with pytest.raises(FileNotFoundError):
        load_model(folder / "nothing")


@pytest.mark.parametrize("stub", [None, np.zeros((1, 1), "f"), np.ones((1, 1), "f"), np.zeros(1, "f"), X], ids=np.shape)
def test_binds_to_the_real_input_however_the_init_net_fills_it(stub):
    model = load(PREDICT, fills(**PARAMS, **({} if stub is None else {"data": stub})))
    assert model.inputs == ["data"]
    for call in model, lambda: model({}):
        with pytest.raises(BlobError, match="'data'"):
            call()


def test_tells_stubs_from_small_constants():
    predict = net(
        op("Mul", "a gain", "y"), op("GT", "y zero", "z", broadcast=1), op("Concat", "y b", "c n"), inputs="b"
    )
    init = net(
        *(op("ConstantFill", "", name, shape=[1]) for name in ["a", "b", "zero"]), *fills(gain=np.ones(1, "f")).op
    )
    model = load(predict, init)
    assert (model.inputs, model.outputs) == (["b", "a"], ["z", "c"])


@pytest.mark.usefixtures("compiled")
def test_ten_calls_compile_once_and_float64_input_is_cast():
    model = load(PREDICT, INIT)
    with compilations() as seen:
        results = [model(X.astype(dtype)) for dtype in ["f4", "f8"] * 5]
    assert len(seen) == 1 and {y.dtype.name for y in results} == {"float32"}


def test_any_blob_can_be_asked_for_and_any_weight_replaced():
    model = Model(PREDICT, PARAMS)
    got = model({"data": X, "scale": np.ones(3), "shift": np.zeros(3)}, outputs=["conv", "7"])
    np.testing.assert_array_equal(got["conv"], got["7"])
    shifted = pickle.loads(pickle.dumps(model.with_params({"b": [1.0]})))
    np.testing.assert_allclose(shifted(X), WANT + 1, rtol=1e-5)


def test_can_be_differentiated_and_batched():
    model = Model(PREDICT, PARAMS)
    slope = jax.jit(jax.grad(lambda x: model(x).sum()))(X)
    np.testing.assert_allclose((slope * X).sum(), (model(X) - model(0 * X)).sum(), rtol=1e-4)
    np.testing.assert_allclose(jax.vmap(model)(X[:, None])[:, 0], WANT, rtol=1e-5)


def test_errors_speak_of_the_net_as_it_was_written():
    model = Model(PREDICT, PARAMS)
    with pytest.raises(OperatorError, match=r"operator 0, Conv\('data' float32\[1,5,4,4\], 'w' .*5 channels"):
        model(normal(1, 5, 4, 4))
    with pytest.raises(OperatorError, match="must be float, not uint8"):
        model(X.astype(np.uint8))
    with pytest.raises(BlobError, match="did you mean 'data'"):
        model({"date": X})
    with pytest.raises(BlobError, match="did you mean 'conv'"):
        model(X, outputs=["conv1"])
    with pytest.raises(BlobError, match="init net"):
        load_model(PREDICT.SerializeToString())(X)


def test_an_unknown_operator_matters_only_where_it_is_needed():
    model = Model(net(*PREDICT.op, op("Mystery", "out", "end")), PARAMS)
    np.testing.assert_allclose(model(X, outputs=["out"])["out"], WANT, rtol=1e-5)
    with pytest.raises(OperatorError, match="Mystery"):
        model(X)


BAG = net(op("FC", "x v b", "h"), op("SparseLengthsSum", "table ids lengths", "e"), op("Add", "h e", "y"))


@pytest.mark.parametrize("shape", [(1,), (1, 1), (0,), (2,)], ids=str)
def test_ids_and_lengths_are_inputs_however_they_are_filled(shape):
    x, ids = (normal(2, 12), np.ones(2, "i")) if shape == (2,) else (np.zeros((1, 1), "f"), np.zeros(shape, "i"))
    init = fills(v=PARAMS["v"], b=PARAMS["b"], table=normal(5, 1), x=x, ids=ids, lengths=ids)
    assert load(BAG, init).inputs == ["x", "ids", "lengths"]


@pytest.mark.parametrize("stub", [np.zeros((1, 1, 1, 1), "f"), np.ones((1, 1), "f"), np.zeros(0, "f")], ids=np.shape)
def test_inputs_with_the_same_unusual_stub_are_all_found(stub):
    predict = net(op("Concat", "x z", "c n"), op("FC", "c v b", "y"))
    assert load(predict, fills(v=PARAMS["v"], b=PARAMS["b"], x=stub, z=stub)).inputs == ["x", "z"]


def test_a_transposed_weight_and_an_index_into_a_shape_are_no_inputs():
    linear = net(op("Transpose", "w", "t"), op("MatMul", "x t", "y"), inputs="w x")
    assert load(linear, fills(w=normal(3, 4), x=normal(2, 4))).inputs == ["x"]
    batch_size = net(op("Shape", "x", "s"), op("Gather", "s first", "n"))
    assert load(batch_size, fills(first=np.zeros(1, "i"))).inputs == ["x"]


def test_a_misspelt_input_is_refused_on_loading():
    with pytest.raises(BlobError, match="did you mean 'data'"):
        load_model(PREDICT.SerializeToString(), INIT.SerializeToString(), inputs=["date"])


def test_outlives_the_donation_of_the_workspace_that_it_was_made_from():
    ws = Workspace(PARAMS)
    models = Model(PREDICT, ws, tune=False), Model(PREDICT, PARAMS, tune=False).with_params(ws)
    run(net(op("Scale", "w", "w", scale=2.0)), ws, donate=True)
    for model in models:
        np.testing.assert_allclose(model(X), WANT, rtol=1e-5)


@pytest.mark.usefixtures("compiled")
def test_a_repeated_call_follows_its_inputs_its_outputs_and_its_checks(monkeypatch):
    layers = net(op("Sub", "x y", "d"), op("NanCheck", "d", "d"), op("Mul", "d w", "z"), outputs="z")
    model, one = Model(layers, {"w": np.float32([2])}), np.float32([1])
    for x in np.float32([3]), np.float32([5]), np.float32([7, 9]):
        for _ in range(2):
            assert model(x, one).tolist() == (2 * (x - 1)).tolist()
    with monkeypatch.context() as patch:
        patch.delattr("c2jax.model.calls.prepare")
        assert model(x + 1, one).tolist() == [14, 18]
    for _ in range(2):
        assert [v.tolist() for v in model({"y": x, "x": one}, outputs=["z", "d"]).values()] == [[-12, -16], [-6, -8]]
    with pytest.raises(OperatorError, match="NanCheck"):
        model({"y": x, "x": one * np.nan}, outputs=["z", "d"])


@pytest.mark.parametrize("kind", ["Alias", "Copy", "StopGradient", "Flatten", "BooleanMask"])
@pytest.mark.parametrize("tune", [True, False])
def test_no_output_shares_the_callers_memory(kind, tune):
    room = np.zeros(1024 + 16, np.float32)
    x = room[-room.ctypes.data % 64 // 4 :][:1024].reshape(4, 256)  # JAX copies an array that is not aligned
    passing = op(kind, "x mask" if kind == "BooleanMask" else "x", "y")
    model = Model(net(passing, outputs="y"), {"mask": np.ones(4, bool)}, tune=tune)
    results = [*model(x, outputs=["x", "y"]).values(), model(x), model(x)]
    x += 1
    assert not np.any(results)


def test_a_repeated_call_goes_by_names_layouts_and_types():
    model, x, y = Model(net(op("Sub", "x y", "z"), outputs="z"), {}), normal(3, 4), normal(3, 4, seed=1)
    strided, wide = normal(4, 6).T[::-2], np.arange(12).reshape(3, 4) << 40
    swapped = x.astype(x.dtype.newbyteorder())
    for inputs in [
        {"x": x, "y": y},
        {"y": x, "x": y},
        {"y": strided, "x": y},
        {"y": swapped, "x": y},
        {"x": wide, "y": -wide},
    ]:
        for _ in range(2):
            np.testing.assert_array_equal(model(inputs)["z"], inputs["x"] - inputs["y"], strict=True)


def test_a_model_with_fused_convolutions_answers_as_its_net_does():
    params, x = {"w3": normal(2, 2, 3, 3) / 4, "w1": normal(2, 2, 1, 1), "column": normal(2, 1, 1)}, normal(2, 2, 3, 3)
    fused = net(
        op("ConvRelu", "x w3", "p", kernel=3, pad=1),
        op("Conv", "p w1", "q", kernel=1, activation="Relu"),
        op("ConvFusion", "q w1 p", "p", kernel=1, fusion_type=2),
        op("ConvFusion", "p w1 column", "y", kernel=1, fusion_type=3, broadcast=1),
        outputs="y",
    )
    model = load_model(fills(**params), fused)
    assert model.inputs == ["x"]
    np.testing.assert_allclose(model(x), run(fused, params | {"x": x})["y"], atol=1e-5)
