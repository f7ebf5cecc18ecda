import jax
import numpy as np
import pytest

from c2jax import Model, check_gradients
from tests.nets import net, normal, op


def test_passes_at_relu_kinks_and_pooling_ties():
    image = np.zeros((2, 1, 6, 6), np.uint8)
    image[:, :, 0, 0] = 9
    convnet = net(
        op("Cast", "pixels", "x", to=1),
        op("Add", "x background", "x"),
        op("Conv", "x w b", "h", kernel=3),
        op("Relu", "h", "h"),
        op("MaxPool", "h", "h", kernel=2, stride=2),
        op("Cast", "h", "y", to=1),
        outputs="y",
    )
    blobs = {"pixels": image, "background": np.float32(image), "w": normal(2, 1, 3, 3), "b": np.float32([0, 1])}
    report = check_gradients(convnet, blobs)
    assert report.ok, report
    assert {blob.name for blob in report.blobs} == {"background", "w", "b"}
    assert report.worst.autodiff == pytest.approx(report.worst.numeric, rel=1e-4)


def test_finds_the_one_wrong_entry_among_many_blobs():
    blobs = {f"w{i}": normal(30, seed=i) for i in range(20)}
    sabotaged = net(
        op("Split", "w13", "head entry tail", split=[17, 1, 12], axis=0),
        op("NegateGradient", "entry", "entry"),
        op("Concat", "head entry tail", "w13 sizes", axis=0),
        op("Sum", " ".join(blobs), "y"),
    )
    report = check_gradients(sabotaged, blobs, ["y"], list(blobs))
    assert not report.ok and (report.worst.name, report.worst.entry) == ("w13", (17,))
    assert report.worst.autodiff == pytest.approx(-report.worst.numeric, rel=1e-4)
    assert "'w13'" in str(report) and "[17]" in str(report)


def test_checks_inner_blobs_and_random_nets():
    noisy = net(op("Tanh", "x", "h"), op("Dropout", "h", "d mask", ratio=0.5, is_test=0), op("Sqr", "d", "y"))
    assert check_gradients(noisy, {"x": normal(20)}, ["y"], ["h", "x"]).ok


def test_a_gradient_that_is_not_a_number_fails():
    assert not check_gradients(net(op("Sqrt", "x", "y")), {"x": [1.0, -1.0]}, ["y"], ["x"]).ok


def test_by_default_it_leaves_out_labels_scales_and_integer_outputs():
    soft = net(
        op("ResizeNearest", "x scales", "big"),
        op("Reshape", "big", "flat old", shape=[1, 4]),
        op("SoftmaxWithLoss", "flat labels", "p loss", label_prob=1),
        outputs="loss old",
    )
    blobs = {"x": normal(1, 1, 1, 2), "scales": [2.0, 1.0], "labels": [[0.5, 0.25, 0.25, 0.0]]}
    report = check_gradients(soft, blobs)
    assert report.ok and report.worst.name == "x"


def test_a_bias_of_zeros_is_checked_as_closely_as_any_blob():
    mixed = net(op("StopGradient", "b", "held"), op("Sum", "x b held", "y"))
    report = check_gradients(mixed, {"x": [1e5], "b": [0.0]}, outputs=["y"], wrt=["b"])
    assert not report.ok


@pytest.mark.parametrize(
    ("wrt", "image"),
    [("b", np.zeros((1, 1, 4, 4), "f")), ("x", np.float32([[[[0, 0, 2, 2]] * 4]]))],
    ids=["a bias keeps the ties", "only some directions keep the ties and avoid Relu's kink"],
)
@pytest.mark.parametrize("caffe2_gradient", [False, True])
def test_a_fault_that_shows_only_at_a_tie_is_caught(wrt, image, caffe2_gradient):
    pooled = net(
        op("Relu", "x", "h"),
        op("Conv", "h w b", "h", kernel=1),
        op("MaxPool", "h", "y", kernel=2, stride=2, caffe2_gradient=caffe2_gradient),
    )
    report = check_gradients(pooled, {"x": image, "w": [[[[1.5]]]], "b": [0.5]}, ["y"], [wrt])
    assert report.ok != caffe2_gradient
    assert ("look for a tie" in str(report)) == caffe2_gradient


@pytest.mark.parametrize("kind", ["Relu", "Abs", "Sign", "Sqrt", "Cbrt", "Normalize", "ReduceL2", "ReduceMax"])
def test_a_kink_or_a_jump_at_the_given_inputs_is_no_fault(kind):
    assert check_gradients(net(op(kind, "x", "y")), {"x": np.zeros(3, "f")}, ["y"]).ok


def test_a_fault_in_a_small_part_of_the_gradient_is_caught():
    mixed = net(
        op("Split", "x", "large small", split=[7, 1], axis=0),
        op("Scale", "small", "small", scale=1e-5),
        op("NegateGradient", "small", "small"),
        op("Concat", "large small", "y sizes", axis=0),
    )
    report = check_gradients(mixed, {"x": normal(8)}, ["y"])
    assert not report.ok and report.worst.entry == (7,)


def test_a_model_brings_its_weights_and_a_key_is_a_seed():
    model = Model(net(op("FC", "x w b", "y"), outputs="y"), {"w": normal(2, 3), "b": normal(2)})
    first, again, other = (check_gradients(model, {"x": normal(1, 3)}, seed=jax.random.key(n)) for n in (1, 1, 2))
    assert first.ok and {blob.name for blob in first.blobs} == {"x", "w", "b"}
    assert first == again != other
