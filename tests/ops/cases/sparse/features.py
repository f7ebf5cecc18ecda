"""Rows for the operators on sparse features: id lists, their dense forms, and maps of features."""

import numpy as np

from tests.ops.cases import case, floats
from tests.ops.cases.sparse.lengths import LENGTHS, VECTOR, gives

IDS, FIRST, BOTH = np.int64([3, 1, 0, 3, 3]), np.bool_([1, 0]), np.bool_([1, 1])
ONE, TWO, THREE = floats(1), floats(2), floats(3)


def merged(name, *inputs, heads, order, **arguments):
    """The values are the drawn inputs. `order` picks among them all."""

    def want(*drawn):
        values = np.concatenate([x.ravel() for x, given in zip(drawn, inputs, strict=True) if callable(given)])
        return *heads, values[order]

    return case(f"Merge{name}FeatureTensors", *inputs, want=want, **arguments)


SINGLE = {"feature_ids": [7, 5]}
LISTS = [[2, 1], [7, 5, 5], [1, 2, 1]]
MULTI = [[2, 1], [8, 9, 6], [1, 2, 1]]

CASES = [
    case(
        "SparseToDenseMask",
        *(IDS, VECTOR, np.float32(9), LENGTHS),
        mask=[3, 1],
        want=lambda _, x, *rest: ([[x[0], x[1]], [9, 9], [x[4], 9]], np.bool_([[1, 1], [0, 0], [1, 0]])),
    ),
    case(
        "BatchSparseToDense",
        *(LENGTHS, IDS, VECTOR),
        dense_last_dim=4,
        default_value=9.0,
        want=lambda _, ids, x: np.array([[9, x[1], 9, x[0]], [9] * 4, [x[2], 9, 9, x[4]]]),
    ),
    case("BatchDenseToSparse", LENGTHS, IDS, floats(3, 4), want=lambda _, ids, x: x[[0, 0, 2, 2, 2], ids]),
    case("SegmentOneHot", LENGTHS, IDS, 4, want=gives([[0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 0, 1]])),
    case("BatchOneHot", [[2, 3], [4, 9]], [2, 1], [4, 2, 3], want=gives([[0, 1, 1], [1, 0, 0]])),
    case(
        "BatchBucketOneHot",
        *(np.float32([[2, 1], [2.5, 0]]), [1, 2], np.float32([2, 1, 1])),
        want=gives([[1, 0, 0, 1, 0], [0, 1, 1, 0, 0]]),
    ),
    case("CopyRowsToTensor", floats(3, 2), [2, 0], TWO, want=lambda x, _, row: np.stack([row, x[1], row])),
    case("Find", IDS, np.int64([[3, 2, 1]]), missing_value=-7, want=gives([[4, -7, 1]])),
    case("IsMemberOf", IDS, value=[0, 1, 2**40], want=lambda ids: ids < 2),
    case("FindDuplicateElements", IDS, want=gives([3, 4])),
    case(
        "NGramFromCategorical",
        np.float32([[1.7, 5], [2, 6], [3, 9]]),
        col_ids=[0, 1],
        categorical_limits=[3, 2],
        vals=[0, 1, 2, 5, 6],
        want=gives([2, 5, 0]),
    ),
    case("IndexHash", np.int32([-5, 200]), seed=2**33 + 7, modulo=1000, as_int64=False, want=gives([297, 849])),
    case("MergeIdLists", LENGTHS, IDS, [1, 1, 0], np.int64([3, 8]), want=gives([2, 1, 2], [1, 3, 8, 0, 3])),
    case("DenseVectorToIdList", np.float32([[0.4, 1, -2], [0, -1, 0]]), want=gives([2, 0], [1, 2])),
    case("SparseDropoutWithReplacement", IDS, LENGTHS, ratio=1.0, replacement_value=7, want=gives([7] * 3, [1] * 3)),
    case("SparseItemwiseDropoutWithReplacement", IDS, LENGTHS, ratio=1.0, want=gives([0] * 5, LENGTHS)),
    case("UniqueUniformFill", np.zeros(1), [1, 3], min=1, max=3, want=gives([2])),
    merged("Dense", floats(2, 2), [BOTH, ~FIRST], heads=LISTS[:2], order=[0, 1, 3], **SINGLE),
    merged("SingleScalar", TWO, FIRST, TWO, BOTH, heads=LISTS[:2], order=[0, 2, 3], **SINGLE),
    merged("SingleList", [1, 4], ONE, FIRST, [2, 1], THREE, BOTH, heads=LISTS, order=[0, 1, 2, 3], **SINGLE),
    merged(
        "SingleMap",
        *([1, 0], [4], ONE, FIRST, [2, 1], [1, 2, 3], THREE, BOTH),
        heads=[*LISTS, [4, 1, 2, 3]],
        order=[0, 1, 2, 3],
        **SINGLE,
    ),
    merged("MultiScalar", [1, 1], [8, 6], TWO, [1, 0], [9], ONE, heads=MULTI[:2], order=[0, 2, 1]),
    merged("MultiList", [1, 1], [8, 6], [1, 1], TWO, [1, 0], [9], [2], TWO, heads=MULTI, order=[0, 2, 3, 1]),
    merged(
        "MultiMap",
        *([1, 1], [8, 6], [1, 1], [1, 2], TWO, [1, 0], [9], [2], [3, 4], TWO),
        heads=[*MULTI, [1, 3, 4, 2]],
        order=[0, 2, 3, 1],
    ),
]
