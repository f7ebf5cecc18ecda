import threading

import numpy as np
import pytest

import c2jax
from c2jax.build import BlobReference, NameScope, brew
from c2jax.build.cnn import CNNModelHelper
from c2jax.build.context import DefaultManaged, Managed
from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ExtractPredictorNet, ModelHelper
from c2jax.build.parameters import ParameterSharing

NHWC = {"order": "NHWC"}


def shapes(model):
    return {op.output[0]: list(arg.ints) for op in model.InitProto().op for arg in op.arg if arg.name == "shape"}


def types(net):
    return [op.type for op in net.Proto().op]


def argument(op, name):
    return next(arg for arg in op.arg if arg.name == name)


@pytest.mark.parametrize(
    ("helper", "sizes", "options", "want"),
    [
        (brew.fc, (2, 3), {}, {"y_w": [3, 2], "y_b": [3]}),
        (brew.conv, (2, 4, 3), {"no_bias": True}, {"y_w": [4, 2, 3, 3]}),
        (brew.conv, (2, 4, [3, 1]), NHWC, {"y_w": [4, 3, 1, 2], "y_b": [4]}),
        (brew.conv_nd, (2, 4, [1, 2, 3]), {}, {"y_w": [4, 2, 1, 2, 3], "y_b": [4]}),
        (brew.group_conv, (2, 4, 3), {"group": 2}, {"y_w": [4, 1, 3, 3], "y_b": [4]}),
        (brew.conv_transpose, (2, 4, 3), NHWC, {"y_w": [2, 3, 3, 4], "y_b": [4]}),
        (brew.spatial_bn, (3,), {"is_test": False}, {"y_s": [3], "y_b": [3], "y_rm": [3], "y_riv": [3]}),
        (brew.spatial_gn, (4,), {"group": 2}, {"y_s": [4], "y_b": [4]}),
        (brew.instance_norm, (3,), {}, {"y_s": [3], "y_b": [3]}),
        (brew.layer_norm, ([3, 4],), {}, {"y_scale": [3, 4], "y_bias": [3, 4]}),
        (brew.packed_fc, (2, 3), {}, {"y_w": [3, 2], "y_b": [3]}),
        (brew.fc_decomp, (2, 3), {}, {"y_u": [3, 5], "y_v": [2, 5], "y_b": [3]}),
        (brew.prelu, (3,), {}, {"y_slope": [3]}),
        (brew.elementwise_linear, (3,), {}, {"y_w": [3], "y_b": [3]}),
    ],
)
def test_parameters_have_caffe2s_names_and_shapes(helper, sizes, options, want):
    model, loaded = ModelHelper(), ModelHelper(init_params=False)
    for each in (model, loaded):
        with NameScope("s"):
            helper(each, "x", "y", *sizes, **options)
    assert shapes(model) == {f"s/{name}": shape for name, shape in want.items()}
    assert model.GetAllParams() == loaded.GetAllParams() == list(shapes(model))
    assert not loaded.InitProto().op


def test_a_model_in_the_older_style_runs():
    model = CNNModelHelper("NHWC")
    x = model.SpatialBN(model.Conv("x", "conv", 3, 4, 3, pad=1), "bn", 4, is_test=False)
    x = model.MaxPool(model.PRelu(x, "prelu", 4), "pool", kernel=2, stride=2)
    model.Softmax(model.FC(model.Concat([x, x], "both"), "fc", 32, 5), "p")
    ws = c2jax.run(model.param_init_net, c2jax.Workspace({"x": np.ones((2, 4, 4, 3), np.float32)}))
    np.testing.assert_allclose(c2jax.run(model.net, ws).fetch("p").sum(1), [1, 1], rtol=1e-5)
    assert model.GetComputedParams() == ["bn_rm", "bn_riv"]
    assert model.weights == ["conv_w", "bn_s", "fc_w"]


def test_a_call_wins_over_arg_scope_which_wins_over_the_model():
    model = ModelHelper(arg_scope={"stride": 2})
    with brew.arg_scope([brew.max_pool], stride=3):
        brew.max_pool(model, "x", "a", kernel=2, stride=4)
        brew.max_pool(model, "x", "b", kernel=2)
        brew.average_pool(model, "x", "c", kernel=2)
    brew.max_pool(model, "x", "d", kernel=2)
    assert [argument(op, "stride").i for op in model.Proto().op] == [4, 3, 2, 2]


def test_scopes_share_parameters():
    model = ModelHelper()
    with NameScope("a"):
        brew.fc(model, "x", "y", 2, 3)
    with ParameterSharing({"b": "a"}), NameScope("b"), ParameterSharing({"inner": ""}), NameScope("inner"):
        brew.fc(model, "x", "y", 2, 3)
        with pytest.raises(ModelError, match=r"'a/y_w' has shape \[3, 2\]"):
            brew.fc(model, "x", "y", 2, 4)
    assert model.params == ["a/y_w", "a/y_b"]
    assert list(model.Proto().op[1].input) == ["b/inner/x", "a/y_w", "a/y_b"]
    assert model.GetParams("a") == model.params and not model.GetParams("b")


def classifier(is_test):
    model = ModelHelper()
    model.Split("batch", ["x", "label"])
    hidden = brew.dropout(model, brew.fc(model, "x", "y", 2, 3), "d", is_test=is_test)
    model.Cast("label", "classes", to=2)
    model.AddGradientOperators([model.SoftmaxWithLoss([model.Relu(hidden, "z"), "classes"], ["p", "loss"])[1]])
    return model


def test_a_predictor_leaves_out_labels_and_gradients():
    net, parameters = ExtractPredictorNet(classifier(True).Proto(), ["x"], ["z"], renames={"x": "in", "y_w": "W"})
    assert types(net) == ["FC", "Dropout", "Relu"]
    assert parameters == ["W", "y_b"]
    assert list(net.Proto().external_input) == ["in", "W", "y_b"]
    with pytest.raises(ModelError, match="'loss' cannot be computed from 'x'"):
        ExtractPredictorNet(classifier(True).Proto(), ["x"], ["loss"])
    with pytest.raises(ModelError, match="is_test=0"):
        ExtractPredictorNet(classifier(False).Proto(), ["x"], ["z"])


def test_a_complete_net_comes_apart_again():
    model, other = classifier(True), ModelHelper()
    other.ConstructInitTrainNetfromNet(model.GetCompleteNet())
    assert list(other.Proto().op) == list(model.Proto().op)
    assert types(other.param_init_net) == ["XavierFill", "ConstantFill"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: brew.fc(model.net, "x", "y", 1, 1), "takes a ModelHelper first"),
        (lambda model: brew.dropout(model, "x", "y"), "needs is_test"),
        (lambda model: brew.conv(model, "x", "c", 3, 4, 1, group=2), "2 groups do not divide 3"),
        (lambda model: brew.conv(model, "x", "c", 1, 1, 1, engine="NNPACK"), "pass use_cudnn=False"),
        (lambda model: brew.conv(model, "x", "c", 1, 1, 1, engine="CUDNN", use_cudnn=False), "pass use_cudnn=True"),
        (lambda model: model.AddGradientOperators(["loss"]), "has its gradients already"),
        (lambda model: (model.AddParameter(BlobReference("y_w")), model.Validate()), "more than once: 'y_w'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake(classifier(True))


def test_max_pool_with_index_returns_the_maxima_and_writes_their_places():
    model = ModelHelper()
    assert brew.max_pool_with_index(model, "x", "y", kernel=2) == "y"
    result = c2jax.run(model.net, {"x": np.float32([[[[1, 2], [7, 3]]]])})
    assert (result.fetch("y").item(), result.fetch("y_index").item()) == (7, 2)


def test_helpers_of_quantized_tables():
    model = ModelHelper()
    brew.fused_8bit_rowwise_quantized_to_float(model, "table", "rows")
    brew.sparse_lengths_sum_4bit_rowwise_sparse(model, ["table", "ids", "lengths", "mapping"], "sums")
    assert types(model.net) == ["Fused8BitRowwiseQuantizedToFloat", "SparseLengthsSum4BitRowwiseSparse"]


def test_contexts_nest_and_stay_in_their_thread():
    class Base(Managed): ...

    class Child(Base): ...

    class Lenient(DefaultManaged): ...

    seen = []
    with Base() as outer:
        with Child() as inner:
            assert Base.current() is Child.current() is inner
            thread = threading.Thread(target=lambda: seen.append(Base.current(required=False)))
            thread.start()
            thread.join()
        assert Base.current() is outer
    assert seen == [None]
    assert Lenient.current() is Lenient.current()
    with pytest.raises(AssertionError, match="no Base is active"):
        Base.current()
