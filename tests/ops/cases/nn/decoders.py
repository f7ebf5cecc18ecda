from collections import Counter
from itertools import groupby, product

import numpy as np

from tests.ops.cases import case, floats


def two_best(p):
    """Sums over every alignment, which a beam this wide must match."""
    chances = Counter()
    for path in product(range(3), repeat=len(p)):
        chances[tuple(label for label, _ in groupby(path) if label)] += p[range(len(p)), 0, path].prod()
    labels, totals = zip(*chances.most_common(2), strict=True)
    return list(map(len, labels)), np.concatenate(labels), totals


def best_path(scores, moves):
    paths = product(range(3), repeat=len(scores))
    return np.array(
        max(paths, key=lambda path: scores[range(len(path)), path].sum() + moves[path[:-1], path[1:]].sum())
    )


def swapped(scores, path):
    result = scores.copy()
    for row, label in zip(result, path, strict=True):
        row[[label, row.argmax()]] = row[[row.argmax(), label]]
    return result


ONE_HOT = np.eye(3, dtype=np.float32)[[[1, 2], [1, 2], [0, 1], [1, 1]]]

CASES = [
    case("CTCGreedyDecoder", ONE_HOT, np.int32([4, 2]), want=lambda *_: ([2, 1], [1, 1, 2])),
    case("CTCGreedyDecoder", ONE_HOT, np.int32([3, 0]), merge_repeated=False, want=lambda *_: ([2, 0], [1, 1])),
    case("CTCBeamSearchDecoder", floats(4, 1, 3, low=0.1, high=0.6), beam_width=50, num_candidates=2, want=two_best),
    case("ViterbiPath", floats(4, 3), floats(3, 3), want=best_path),
    case("SwapBestPath", floats(3, 3), np.int32([0, 2, 1]), want=swapped),
]
