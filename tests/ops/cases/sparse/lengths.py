"""Rows for the operators on runs of rows: lengths, ranges, shards and packing."""

import numpy as np

from tests.ops.cases import case, floats

LENGTHS, IDS, ROWS, VECTOR = np.int32([2, 0, 3]), np.int32([0, 0, 2, 2, 2]), floats(5, 2), floats(5)
KEYS, RANGES = np.int64([4, -1, 7, 2, 6]), np.int32([[[3, 2], [0, 1]], [[0, 0], [2, 1]]])


def gives(*outputs):
    return lambda *inputs: tuple(map(np.array, outputs))


def picked(x, rows, fill=0):
    return np.concatenate([x, np.full_like(x[:1], fill)])[np.array(rows)]


def top_two(x, lengths):
    first, last = np.argsort(-x[:2]), np.argsort(-x[2:])[:2]
    return np.stack([x[first], np.zeros(2), x[2 + last]]), np.stack([first, [-1, -1], last])


CASES = [
    case("LengthsToOffsets", LENGTHS, include_last_offset=True, want=gives([0, 2, 2, 5])),
    case("LengthsToRanges", LENGTHS, want=gives([[0, 2], [2, 0], [2, 3]])),
    case("LengthsToShape", np.int32([3, 3]), want=gives([2, 3])),
    *(
        row
        for size in (None, 5)
        for row in [
            case("LengthsToSegmentIds", LENGTHS, size=size, want=gives(IDS)),
            case("LengthsRangeFill", LENGTHS, size=size, want=gives([0, 1, 0, 1, 2])),
            case("LengthsToWeights", LENGTHS, size=size, want=lambda lengths: lengths[IDS] ** -0.5),
            case("LengthsTile", floats(3, 2), LENGTHS, size=size, want=lambda x, _: x[IDS]),
        ]
    ),
    case("SegmentIdsToLengths", IDS, want=gives(LENGTHS)),
    case("SegmentIdsToLengths", IDS, np.zeros(4), want=gives([2, 0, 3, 0])),
    case("SegmentIdsToRanges", IDS, np.zeros(4), want=gives([[0, 2], [2, 0], [2, 3], [0, 0]])),
    case("LengthsSplit", LENGTHS, n_split=2, want=gives([1, 1, 0, 0, 2, 1])),
    case("BooleanMaskLengths", LENGTHS, IDS > 0, want=gives([0, 0, 3])),
    case("LengthsGather", ROWS, LENGTHS, [2, 1, 0], want=lambda x, *_: x[[2, 3, 4, 0, 1]]),
    case("LengthsTopK", VECTOR, LENGTHS, k=2, want=top_two),
    case("SplitByLengths", ROWS, [1, 1, 0, 3], axis=0, num_outputs=2, want=lambda x, _: (x[:2], x[2:])),
    case("GatherRanges", VECTOR, RANGES, want=lambda x, _: (x[[3, 4, 0, 2]], [3, 1])),
    case(
        "GatherRangesToDense",
        *(VECTOR, RANGES, -KEYS),
        lengths=[2, 1],
        want=lambda x, *_: (picked(x, [[4, 3], [-1, -1]]), picked(x, [[0], [2]])),
    ),
    case(
        "Partition",
        *(KEYS, ROWS),
        pack_first_input=True,
        num_outputs=4,
        want=lambda _, x: ([2, 1, 3], x[[0, 3, 4]], [-1, 3], x[1:3]),
    ),
    case(
        "LengthsPartition",
        *(LENGTHS, KEYS, ROWS),
        num_outputs=6,
        want=lambda _, keys, x: ([1, 0, 2], [4, 2, 6], x[[0, 3, 4]], [1, 0, 1], [-1, 7], x[1:3]),
    ),
    case("GatherByKey", KEYS, floats(3, 2), floats(2, 2), want=lambda _, a, b: np.vstack([a[:1], b, a[1:]])),
    case("KeySplit", IDS, categorical_limit=3, want=gives([0, 1], [], [2, 3, 4])),
    case("BooleanUnmask", IDS > 0, [7, 8, 9], IDS >= 0, [5, 6], want=gives([5, 6, 7, 8, 9])),
    case("RemoveDataBlocks", ROWS, [3, 0, 3], want=lambda x, _: x[[1, 2, 4]]),
    case("PackSegments", LENGTHS, ROWS, want=lambda _, x: picked(x, [[0, 1, -1], [-1, -1, -1], [2, 3, 4]])),
    case(
        "PackSegments",
        *(LENGTHS, ROWS),
        max_length=1,
        want=lambda _, x: (picked(x, [[0], [-1], [2]]), [[True], [False], [True]]),
    ),
    case("UnpackSegments", LENGTHS, floats(3, 3, 2), want=lambda _, x: np.vstack([x[0, :2], x[2]])),
    case("LengthsPad", ROWS, LENGTHS, target_length=3, want=lambda x, _: picked(x, [0, 1, *[-1] * 4, 2, 3, 4], -1)),
    case("PadEmptySamples", LENGTHS, ROWS, want=lambda _, x: ([2, 1, 3], picked(x, [0, 1, -1, 2, 3, 4]))),
    case(
        "AddPadding",
        *(ROWS, LENGTHS, floats(2), floats(2)),
        want=lambda x, _, a, b: (np.vstack([a, x[:2], b, a, b, a, x[2:], b]), LENGTHS + 2),
    ),
    case("RemovePadding", ROWS, [2, 3], end_padding_width=0, want=lambda x, _: (x[[1, 3, 4]], [1, 2])),
    case("GatherPadding", ROWS, [2, 3], want=lambda x, _: (x[0] + x[2], x[1] + x[4])),
]
