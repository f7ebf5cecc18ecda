import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax import ops
from tests.backends.cpu.kernels.compare import assert_like_plain, needs_kernels, noise, spoiled
from tests.backends.cpu.kernels.lists import ID_TYPES, WIDTHS, padded
from tests.nets import op

pytestmark = needs_kernels

ROWS = 37
LENGTHS = st.lists(st.integers(0, 30), min_size=1, max_size=70).filter(sum)


def bags(lengths, id_type=np.int32):
    count = sum(lengths)
    ids = np.random.default_rng(count).integers(ROWS, size=count).astype(id_type)
    return {"ids": ids, "lengths": np.array(lengths, id_type), "w": noise(1, count)}


def bag(op_type, last=""):
    inputs = f"table {'w' * ('Weighted' in op_type)} {'ids' * op_type.startswith('Sparse')} lengths {last}"
    return op(op_type, inputs, "y")


def float_bags(op_type, lengths, row, id_type, spoil):
    weighted = "Weighted" in op_type
    # Errors are relative to the largest result. A lone weight's gradient is one sum, which may nearly cancel.
    lengths = [5, *lengths] if weighted else lengths
    blobs = bags(lengths, id_type)
    table = noise(0, ROWS if op_type.startswith("Sparse") else sum(lengths), *row)
    blobs["table"] = spoiled(table, 2) if spoil else table
    if "Positional" in op_type:
        blobs["w"] = noise(1, 31)
    launches = "bag bag_table_gradient" + " bag_weights_gradient" * weighted
    assert_like_plain([bag(op_type)], blobs, launches=launches, varied="table" + " w" * weighted)


@settings(max_examples=2)
@given(LENGTHS, WIDTHS, ID_TYPES, st.booleans())
@pytest.mark.parametrize("op_type", ["SparseLengthsWeightedSum", "LengthsMean"])
def test_float_bags(op_type, lengths, width, id_type, spoil):
    float_bags(op_type, lengths, [width], id_type, spoil)


@pytest.mark.slow
@given(LENGTHS, st.one_of(st.tuples(WIDTHS), st.sampled_from([(), (3, 5)])), ID_TYPES, st.booleans())
@pytest.mark.parametrize(
    "op_type",
    [
        *(f"{rows}Lengths{reduced}" for rows in ("", "Sparse") for reduced in ("Sum", "WeightedSum", "Mean")),
        "SparseLengthsPositionalWeightedSum",
    ],
)
def test_every_float_bag(op_type, lengths, row, id_type, spoil):
    float_bags(op_type, lengths, row, id_type, spoil)


def test_every_half_widens_exactly():
    table = np.arange(2**16 + 1, dtype=np.uint32).astype(np.uint16)[: 2**16 // 19 * 19].view(np.float16).reshape(-1, 19)
    blobs = {"table": table, "ids": np.arange(len(table)), "lengths": np.ones(len(table), np.int32)}
    assert_like_plain([bag("SparseLengthsSum")], blobs, launches="bag", tolerance=0)


def quantized_bags(op_type, lengths, width, id_type):
    blobs, bits = bags(lengths, id_type), int(next(filter(str.isdigit, op_type)))
    table = noise(0, ROWS, width * 8 // bits)
    if "8Bits" in op_type:
        blobs["table"], blobs["last"] = map(np.asarray, ops.float_to_rowwise_quantized_8bits(table))
    else:
        levels = np.random.default_rng(0).integers(256, size=(ROWS, width), dtype=np.uint8)
        blobs["table"] = np.hstack([levels, table[:, [0, -1]].astype("f4" if bits == 8 else "f2", "C").view(np.uint8)])
    if op_type.endswith("Sparse"):
        blobs["last"] = np.random.default_rng(0).integers(-1, 5, ROWS, np.int32)
    assert_like_plain([bag(op_type, "last" * ("last" in blobs))], blobs, launches="bag")


@pytest.mark.parametrize(
    "op_type",
    ["MeanFused8BitRowwise", "SumFused4BitRowwise", "WeightedSum2BitRowwiseSparse", "WeightedMean8BitsRowwise"],
)
def test_quantized_bags(op_type):
    quantized_bags(f"SparseLengths{op_type}", [3, 0, 30, 1], 251, np.int64)


@pytest.mark.slow
@given(st.sampled_from(["Sum", "Mean", "WeightedSum"]), LENGTHS, WIDTHS, ID_TYPES)
@pytest.mark.parametrize(
    "table", ["8BitsRowwise", *(f"Fused{n}BitRowwise" for n in (8, 4, 2)), *(f"{n}BitRowwiseSparse" for n in (8, 4, 2))]
)
def test_every_quantized_bag(table, reduced, lengths, width, id_type):
    quantized_bags(f"SparseLengths{reduced}{table}", lengths, width, id_type)


def test_a_sparse_gradient_of_padded_lists():
    gradient = op("SparseLengthsIndicesInGradientMeanGradient", "dy lengths ids", "rows")
    blobs = bags([2, 0, 9] * 90) | {"table": noise(0, ROWS, 21), "dy": noise(3, 270, 21)}
    graph, blobs = padded([bag("SparseLengthsMean"), gradient], blobs)
    assert_like_plain(graph, blobs, launches="bag bag_table_gradient")


@pytest.mark.parametrize(
    ("ids", "lengths"),
    [([0, ROWS, -(2**63)], [1, 2]), ([2**32, 1, 1], [2**63 - 1, 2**63 - 1]), ([0, 1, 2], [-5, 8]), ([0, 1, 2], [1, 1])],
)
def test_bad_ids_and_lengths(ids, lengths):
    blobs = {"table": noise(0, ROWS, 9), "w": noise(1, 3), "ids": np.int64(ids), "lengths": np.int64(lengths)}
    assert_like_plain([bag("SparseLengthsWeightedSum")], blobs, launches="bag", varied="table w")


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_empty_batches(lengths):
    assert_like_plain([bag("SparseLengthsSum")], bags(lengths) | {"table": noise(0, ROWS, 4)}, launches="")
