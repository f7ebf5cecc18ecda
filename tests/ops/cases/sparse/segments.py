import numpy as np

from tests.ops.cases import case, floats, ints

DATA, TABLE, WEIGHTS, INDICES = floats(6, 2), floats(5, 2), floats(6), ints(6, dtype=np.int64)
LENGTHS, SORTED, UNSORTED = np.int32([2, 0, 3, 1]), np.int32([0, 0, 1, 1, 1, 2]), np.int32([3, 0, 3, 1, 0, 3])

REDUCERS = {
    "Sum": lambda rows: rows.sum(0),
    "Mean": lambda rows: rows.mean(0),
    "Max": lambda rows: rows.max(0),
    "LogSumExp": lambda rows: np.log(np.exp(rows).sum(0)),
    "LogMeanExp": lambda rows: np.log(np.exp(rows).mean(0)),
}


def reduce(rows, ids, reducer="Sum"):
    members = [rows[ids == i] for i in range(ids.max() + 1)]
    return np.stack([REDUCERS[reducer](each) if len(each) else 0 * rows[0] for each in members])


def row(grouped, reduced, last, sparse=False, **arguments):
    weighted = reduced == "WeightedSum"
    ids = np.repeat(np.arange(len(last)), last) if grouped == "Lengths" else last

    def want(data, *others):
        rows = data[others[-2]] if sparse else data
        return reduce(rows * others[0][:, None], ids) if weighted else reduce(rows, ids, reduced)

    inputs = [TABLE if sparse else DATA, *[WEIGHTS] * weighted, *[INDICES] * sparse, last]
    return case("Sparse" * sparse + grouped + reduced, *inputs, want=want, **arguments)


CASES = [
    *(
        row(grouped, reduced, last, sparse, **arguments)
        for grouped, last, arguments in [
            ("Lengths", LENGTHS, {}),
            ("SortedSegment", SORTED, {}),
            ("UnsortedSegment", UNSORTED, {"num_segments": 4}),
        ]
        for reduced in ("Sum", "Mean", "WeightedSum")
        for sparse in (False, True)
    ),
    *(row("SortedSegmentRange", reduced, SORTED) for reduced in REDUCERS),
    row("UnsortedSegment", "Sum", UNSORTED),
    row("Lengths", "Max", LENGTHS),
    case(
        "SparseLengthsMax", TABLE, np.int64([4, 0, 1, 4, 2, 0]), LENGTHS, want=row("Lengths", "Max", LENGTHS, True).want
    ),
    case(
        "SparseLengthsPositionalWeightedSum",
        TABLE,
        floats(3),
        INDICES,
        LENGTHS,
        want=lambda x, w, i, _: reduce(x[i] * w[[0, 1, 0, 1, 2, 0], None], np.int32([0, 0, 2, 2, 2, 3])),
    ),
]
