import jax
import numpy as np
import pytest

from c2jax import OperatorError, Workspace, load_model, ops, run
from c2jax.values import Int8Tensor
from tests.nets import compilations, net, op


def test_quantizing_rounds_to_even_and_saturates():
    q = ops.int8_quantize(np.float32([-300, -1.5, -0.5, 0.5, 1.5, 2.5, 300, np.nan]), Y_zero_point=3)
    assert (q.data.tolist(), q.data.dtype, q.scale, q.zero_point) == ([0, 1, 3, 3, 5, 5, 255, 0], np.uint8, 1, 3)


def test_fc_sums_exactly_where_float32_would_round():
    x = Int8Tensor(np.full((1, 1001), 255, np.uint8))
    assert ops.int8_fc(x, x, Int8Tensor(np.int32([7 - 1001 * 255 * 255]))).data.tolist() == [[7]]


def test_convolutions_sum_exactly_where_float32_would_round():
    x = Int8Tensor(np.full((1, 3, 3, 113), 255, np.uint8))
    bias = Int8Tensor(np.int32([7 - 9 * 113 * 255 * 255]))
    assert jax.jit(ops.int8_conv)(x, x, bias).data.ravel().tolist() == [7]


def test_a_layer_rounds_twice_as_caffe2_does():
    """3/32 is 3/4 and a shift by 3. So 5 becomes 3.75, then 4, then 0.5, then 1, though 5 * 3/32 is nearer to 0."""
    sums = np.int32([-6, -5, -4, 4, 5, 16, -16])
    blobs = {"x": Int8Tensor(np.uint8([[0]]), 3.0), "w": Int8Tensor(np.zeros((7, 1), np.uint8)), "b": Int8Tensor(sums)}
    y = run(net(op("Int8FC", "x w b", "y", Y_scale=32.0, Y_zero_point=10)), blobs)["y"]
    assert (np.asarray(y.data, int) - 10).tolist() == [[-1, -1, 0, 0, 1, 2, -2]]


def test_sums_and_means_round_ties_away_from_zero_and_padding_counts():
    x = Int8Tensor(np.uint8([7, 9, 11, 13]).reshape(1, 1, 1, 4), 1.0, 10)
    sums = op("Int8Add", "x x", "sum", Y_scale=4.0, Y_zero_point=10)
    means = op("Int8AveragePool", "x", "mean", kernels=[1, 2], pads=[0, 1, 0, 0], Y_zero_point=10)
    ws = run(net(sums, means), {"x": x})
    assert ws["sum"].data.ravel().tolist() == ws["mean"].data.ravel().tolist() == [8, 9, 11, 12]


def test_concat_requantizes_what_differs_from_its_output():
    y, _ = jax.jit(ops.int8_concat)(Int8Tensor(np.uint8([0, 255]), 0.5, 3), Int8Tensor(np.uint8([1, 4]), 1.0, 2))
    assert (y.data.tolist(), y.scale, y.zero_point) == ([0, 255, 1, 7], 0.5, 3)


def test_a_quantized_head_takes_any_number_of_boxes_without_compiling_for_each():
    head = net(
        op("Int8RoIAlign", "x rois", "pooled", sampling_ratio=1),
        op("Int8ConvRelu", "pooled w", "y", Y_scale=2.0),
        op("Int8Dequantize", "y", "out"),
    )
    blobs = {"x": Int8Tensor(np.uint8([0, 8]).reshape(1, 1, 2, 1)), "w": Int8Tensor(np.full((1, 1, 1, 1), 3, np.uint8))}
    with compilations() as seen:
        for count in 1, 0, 3, 7:
            out = run(head, blobs | {"rois": np.tile(np.float32([0, 0, 0, 1, 1]), (count, 1))}).fetch("out")
            np.testing.assert_array_equal(out, np.full((count, 1, 1, 1), 12, np.float32), strict=True)
    assert len(seen) <= 2


def test_a_quantized_tensor_passes_through_jit():
    y = jax.jit(ops.int8_relu)(Int8Tensor(np.uint8([1, 9]), 0.5, 3))
    assert (y.data.tolist(), y.scale, y.zero_point) == ([3, 9], 0.5, 3)


def test_a_net_follows_the_scale_and_type_of_what_is_fed():
    dequantize = net(op("Int8Dequantize", "q", "y"))
    for data, scale, zero_point in [(np.uint8([4]), 0.5, 0), (np.uint8([4]), 2.0, 1), (np.int32([-4]), 2.0, 1)]:
        assert run(dequantize, {"q": Int8Tensor(data, scale, zero_point)})["y"] == (data[0] - zero_point) * scale


def test_a_workspace_keeps_its_own_copy():
    data = np.uint8([1])
    ws = Workspace({"q": Int8Tensor(data)})
    data[0] = 2
    assert ws["q"].data == 1


def test_a_quantized_model_runs(tmp_path):
    init = net(
        op("Int8GivenTensorFill", "", "w", values=bytes([1, 2, 3, 4, 5, 6]), shape=[3, 2], Y_scale=0.5, Y_zero_point=2),
        op("Int8GivenIntTensorFill", "", "b", values=[1, 20, 3], shape=[3], Y_scale=0.25),
    )
    predict = net(
        op("Int8Quantize", "x", "q", Y_scale=0.5, Y_zero_point=3),
        op("Int8FC", "q w b", "h", Y_scale=0.5, Y_zero_point=10),
        op("Int8Relu", "h", "h"),
        op("Int8Dequantize", "h", "y"),
    )
    (tmp_path / "init_net.pb").write_bytes(init.SerializeToString())
    (tmp_path / "predict_net.pb").write_bytes(predict.SerializeToString())
    assert load_model(tmp_path)(np.float32([[1, 2], [3, -1.5]])).tolist() == [[0, 7.5, 6.5], [0, 5, 2.5]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.int8_relu(np.float32([1])), "pass it through Int8Quantize"),
        (lambda: ops.int8_relu(Int8Tensor(np.uint8([1])), Y_scale=2.0), "must be those of its input"),
        (lambda: ops.int8_quantize(np.float32([1]), Y_scale=0.0), "must be positive"),
        (lambda: ops.int8_quantize(np.float32([1]), Y_zero_point=256), "from 0 to 255"),
        (lambda: ops.int8_add(Int8Tensor(np.uint8([1])), Int8Tensor(np.uint8([1, 2]))), "does not broadcast"),
        (lambda: ops.int8_softmax(Int8Tensor(np.uint8([[1]])), Y_scale=0.5), "must be 1/256"),
        (lambda: ops.int8_max_pool(Int8Tensor(np.uint8([[1]])), kernel=1), "must have 4 dimensions"),
        (lambda: run(net(op("Int8MaxPool", "x", "y", order="NCHW")), {"x": [1.0]}), "must be 'NHWC'"),
        (lambda: ops.int8_given_tensor_fill(values=b"ab", shape=(3,)), "needs 3 values"),
        (lambda: ops.int8_fc(*[Int8Tensor(np.uint8([[1]]))] * 3), "'b' must hold int32"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


def test_a_scale_that_dnnlowp_would_take_from_the_data_must_be_stated():
    stated, left_out = (op("Int8Quantize", "x", "q", **given) for given in ({"Y_scale": 1.0}, {}))
    stated.engine = left_out.engine = "DNNLOWP"
    assert run(net(stated), {"x": np.float32([3])})["q"].data.tolist() == [3]
    with pytest.raises(OperatorError, match="set Y_scale"):
        run(net(left_out), {"x": np.float32([3])})


def test_layers_round_alike_in_a_32_bit_trace():
    sums = np.arange(100, dtype=np.int32) * 2**24 + 2**23 - 2  # each just below a tie
    w, b = Int8Tensor(np.zeros((100, 1), np.uint8)), Int8Tensor(sums)
    layer = jax.vmap(lambda x: ops.int8_fc(Int8Tensor(x), w, b, Y_scale=2.0**24).data)
    assert jax.jit(layer)(np.zeros((2, 1, 1), np.uint8))[0, 0].tolist() == list(range(100))
