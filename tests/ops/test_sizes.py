"""Operators that allocate with NumPy refuse an output beyond the byte limit before they make it."""

import tracemalloc

import numpy as np
import pytest

import c2jax
from tests.nets import net, op

f, i = np.float32, np.int32
MANY = 3 * 10**6  # 12 MB, against a limit of 1 MB
ROW, WIDE, TEXT = f([[1, 2]]), np.zeros((1, 10**4), f), np.array([b"x" * 10**4], object)
IMAGE, IDS = np.ones((1, 1, 2, 2), f), np.zeros(10**4, i)
ONE_LONG = i([10**4] + [0] * 999)


def case(op_type, *inputs, before=(), outputs="y", **arguments):
    names = [f"x{n}" for n in range(len(inputs))]
    grows = op(op_type, " ".join(names), outputs, **arguments)
    return pytest.param(
        net(*before, grows), dict(zip(names, inputs, strict=True)), id=arguments.get("operator", op_type)
    )


COPIES = [op("Tile", "x0", "x0", tiles=10**4, axis=0)]
CASES = [
    case("LengthsToSegmentIds", i([MANY])),
    case("LengthsRangeFill", np.int64([2**62] * 4)),
    case("LengthsToWeights", i([MANY])),
    case("LengthsTile", WIDE, i([10**4])),
    case("LengthsGather", WIDE.T, i([10**4]), IDS),
    case("LengthsSplit", i([1]), n_split=MANY),
    case("LengthsPad", ROW, i([1]), target_length=MANY),
    case("SegmentIdsToLengths", i([MANY])),
    case("SegmentIdsToRanges", i([MANY])),
    case("UnsortedSegmentSum", ROW, i([MANY])),
    case("SparseSortedSegmentSum", WIDE, IDS, IDS),
    case("SparseToDense", i([MANY]), ROW),
    case("GatherRanges", WIDE[0], np.tile(i([0, 10**4]), (1000, 1, 1))),
    case("GatherRangesToDense", WIDE[0], i([[[0, 0]]]), lengths=[MANY]),
    case("PackSegments", ONE_LONG, WIDE.T),
    case("PackSegments", i([1]), ROW, max_length=MANY),
    case("PackRNNSequence", WIDE.T, ONE_LONG),
    case("PadEmptySamples", IDS, WIDE[:0]),
    case("AddPadding", ROW, padding_width=MANY),
    case("KeySplit", i([0]), categorical_limit=MANY),
    case("StringJoin", IDS, delimiter="," * 10**4),
    case("StringJoin", TEXT, before=COPIES),
    case("StringPrefix", TEXT, before=COPIES, length=9999),
    case("ByteWeightDequant", TEXT, before=COPIES),
    case("UnPackRecords", TEXT, before=COPIES, fields=["a"]),
    case("Cast", np.zeros(10**5, bool), to=4),
    case("Tile", TEXT, tiles=MANY, axis=0),
    case("Expand", TEXT, i([MANY])),
    case("CTCBeamSearchDecoder", IMAGE[0], num_candidates=MANY),
    case("CTCBeamSearchDecoder", np.ones((30, 1, 4), f), beam_width=MANY),
    case("HuffmanTreeHierarchy", i([0]), num_classes=MANY),
    case("DistributeFpnProposals", np.ones((1, 5), f), roi_max_level=MANY),
    case("BoxWithNMSLimit", WIDE[:0], np.zeros((0, 4), f), WIDE[0], cls_agnostic_bbox_reg=1),
    case("RMACRegions", np.ones((1, 1, 200, 200), f), scales=MANY),
    case("ResizeNearest", IMAGE, height_scale=MANY / 2 + 0.5),
    case("UpsampleBilinear", IMAGE, height_scale=float(MANY)),
    case("SinusoidPositionEncoding", i([[1]]), embedding_size=MANY),
    case("RemoveDataBlocks", np.zeros((MANY, 0), f), i([0])),
    case("DenseVectorToIdList", np.zeros((MANY, 0), f)),
    case("ATen", operator="arange", end=MANY),
    case("ATen", WIDE[0], operator="unfold", dimension=0, size=5000, step=1),
    case("ATen", WIDE, np.ones((10**4, 1), bool), operator="masked_select"),
    case("ATen", np.ones((1, 1, 10**4), f), np.ones(1, bool), IDS, operator="index"),
    case("ATen", IMAGE, operator="upsample_bilinear2d", output_size=[MANY, 1]),
    case("ATen", np.ones((1, 2, 3), f), operator="affine_grid_generator", size=[1, 1, 3000, 3000]),
]


@pytest.mark.parametrize(("grows", "inputs"), CASES)
def test_an_output_beyond_the_limit_is_refused_before_it_is_made(grows, inputs, monkeypatch):
    monkeypatch.setenv("C2JAX_MAX_BYTES", "1e6")
    tracemalloc.start()
    try:
        with pytest.raises(c2jax.OperatorError, match="C2JAX_MAX_BYTES"):
            c2jax.run(grows, inputs)
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()


def test_an_operator_that_leads_to_a_shape_is_refused_before_it_runs():
    fills = [op("ConstantFill", "", name, shape=shape, value=0) for name, shape in (("a", [10**6, 1]), ("b", [10**6]))]
    steps = op("Add", "a b", "c"), op("ReduceSum", "c", "shape", keepdims=0), op("Reshape", "x shape", "y old")
    with pytest.raises(c2jax.OperatorError, match=r"Add.*C2JAX_MAX_BYTES"):
        c2jax.Model(net(*fills, *steps, outputs="y"), {})(ROW)


def test_a_model_has_the_limit_by_default():
    with pytest.raises(c2jax.OperatorError, match="C2JAX_MAX_BYTES"):
        c2jax.Model(net(op("LengthsRangeFill", "x", "y")), {})(np.int64([10**13]))
