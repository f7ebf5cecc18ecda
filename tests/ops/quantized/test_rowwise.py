import jax
import numpy as np
import pytest

from c2jax import OperatorError, ops, run
from tests.nets import compilations, net, normal, op
from tests.ops.cases.quantized.rowwise import MAPPING, bag, fuse, pruned, restore, unfused

TABLE = fuse(normal(5, 4))


@pytest.mark.parametrize(
    ("quantize", "stored"),
    [
        (ops.float_to_fused_8bit_rowwise_quantized, {}),
        (ops.float_to_fused_4bit_rowwise_quantized, {"bits": 4, "dtype": np.float16}),
    ],
)
def test_compiling_changes_no_byte(quantize, stored):
    x = normal(200, 8)
    np.testing.assert_array_equal(jax.jit(quantize)(x), fuse(x, **stored), strict=True)


def test_subnormal_bounds_and_scales_are_stored():
    x = np.float32([[-0.0, 1e-45], [1e-40, -3e-41], [2e-38, 1e-37], [1, 1e-42]])
    fused = np.asarray(jax.jit(ops.float_to_fused_8bit_rowwise_quantized)(x))
    want = np.stack([np.ptp(x, axis=1) / np.float32(255), x.min(1)], 1)
    np.testing.assert_array_equal(fused[:, 2:], want.view(np.uint8))


def test_rows_without_a_range_get_the_scales_that_caffe2_stores():
    x = np.float32([[1, 1], [0, 1e-8]])
    quantizers = ["FloatToFused4BitRowwiseQuantized", "FloatToFused4BitFakeRowwiseQuantized"]
    ws = run(net(*(op(name, "x", name) for name in quantizers)), {"x": x})
    assert ws.fetch(quantizers[0])[:, 1:].copy().view(np.float16).tolist() == [[1, 1], [1, 0]]
    assert ws.fetch(quantizers[1])[:, 2:].copy().view(np.float32).tolist() == [[1, 1], [0, 0]]


def test_an_unfused_table_is_restored_to_the_last_bit():
    levels, scale_bias = np.arange(256, dtype=np.uint8).reshape(4, -1), normal(4, 2)
    y = run(net(op("Rowwise8BitQuantizedToFloat", "q sb", "y")), {"q": levels, "sb": scale_bias}).fetch("y")
    np.testing.assert_array_equal(y, unfused(levels, scale_bias), strict=True)


def test_random_rounding_picks_a_neighbouring_level_and_keeps_the_mean():
    x = np.tile(np.float32([0, 0.25, 1.9, 3]), (4000, 1))
    fused = run(net(op("FloatToFusedRandRowwiseQuantized", "x", "q", bitwidth=2)), {"x": x}).fetch("q")
    levels = fused[:, -1:] >> np.arange(0, 8, 2) & 3
    assert np.abs(levels - x).max() < 1
    np.testing.assert_allclose(levels.mean(0), x[0], atol=0.03)


def test_ragged_ids_compile_twice_and_padding_hides_no_error():
    bags = net(op("SparseLengthsWeightedSum8BitRowwiseSparse", "table weights ids lengths mapping", "y"))

    def feed(ids, *lengths):
        fed = {"table": TABLE, "weights": normal(len(ids)), "ids": np.int64(ids), "lengths": np.int32(lengths)}
        return fed | {"mapping": MAPPING}

    with compilations() as seen:
        for fed in feed([0], 1, 0), feed([], 0, 0), feed([1, 3, 2], 1, 2), feed([2] * 9, 9, 0):
            want = bag("WeightedSum", pruned)(*fed.values())
            np.testing.assert_allclose(run(bags, fed).fetch("y"), want, atol=1e-5)
    assert len(seen) <= 2
    for bad, message in [
        (feed([1, 5], 1, 1), "index 5 is out of range"),
        (feed([1, 2], 1, 2), "add up to 3"),
        (feed([0, 0], 1, 1) | {"mapping": MAPPING + 7}, "index 9 is out of range"),
    ]:
        with pytest.raises(OperatorError, match=message):
            run(bags, bad)


def test_the_mapping_of_a_lone_zero_prunes_nothing():
    y = jax.jit(ops.sparse_lengths_sum_8bit_rowwise_sparse)(TABLE, np.int32([4, 2]), np.int32([2]), np.int32([0]))
    np.testing.assert_allclose(y[0], restore(TABLE)[[4, 2]].sum(0), atol=1e-6)


def test_weights_may_come_as_one_string():
    y = ops.byte_weight_dequant(np.array([b"\x00\xff"], object), shape=(2,), min=1.0, max=2.0)
    np.testing.assert_allclose(y, [1, 2])


def test_the_gradient_of_a_codebook_gathers_those_of_all_its_outputs():
    both = net(op("QuantDecode", "book a b", "ya yb"), op("QuantDecodeGradient", "book a b da db", "book_grad"))
    ws = run(both, {"book": normal(3), "a": np.uint8([0, 2]), "b": np.int32([2]), "da": [1.0, 2.0], "db": [4.0]})
    assert ws.fetch("book_grad").tolist() == [1, 0, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.float_to_fused_2bit_rowwise_quantized(normal(2, 6)), "multiple of 4"),
        (lambda: ops.fused_8bit_rowwise_quantized_to_float(normal(2, 9)), "quantize it first"),
        (lambda: ops.fused_8bit_rowwise_quantized_to_float(TABLE[:, :7]), "at least 8 bytes"),
        (lambda: ops.rowwise_8bit_quantized_to_float(TABLE, normal(4, 2)), "a pair for each of 5 rows"),
        (lambda: ops.fused_rand_rowwise_quantized_to_float(np.full((1, 12), 3, np.uint8)), "one header"),
        (lambda: ops.sparse_lengths_sum_sparse_lookup([0, 5], [2], MAPPING), "index 5 is out of range"),
        (lambda: ops.sparse_lengths_sum_sparse_lookup([0, 1], [1], MAPPING), "add up to its 2 rows or ids"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(OperatorError, match=message):
        call()
