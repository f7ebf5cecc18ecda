"""Rows for the operators on strings and on state: indexes, maps, collectors and cursors."""

import numpy as np

from c2jax.ops.control.counters import Mutex
from c2jax.ops.data.collectors import TensorVector
from c2jax.ops.data.datasets import TreeCursor
from c2jax.ops.data.dictionaries import Index, Map
from tests.ops.cases import case
from tests.ops.cases.sparse.lengths import gives

WORDS, KEYS, FIELDS = np.array([b"caffe", b"ca", b""], object), np.int32([8, 5]), ("a:lengths", "a:values")
DATA, PLACES = (np.int32([1, 2, 1]), np.int32([5, 6, 7, 8])), [[0, 0], [1, 1], [2, 3], [3, 4]]


class Has:
    """Equal to any state object whose attributes have these values."""

    __hash__ = None

    def __init__(self, **wanted):
        self.wanted = wanted

    def __eq__(self, state):
        return all(np.array_equal(getattr(state, name), value) for name, value in self.wanted.items())


def index(rng):
    return Index.of(KEYS, 9)


def cursor(rng):
    return TreeCursor(FIELDS, (1, 1))


def vector(rng):
    return TensorVector((KEYS, KEYS + 1), 2)


def mutex(rng):
    return Mutex()


def has(*outputs, **wanted):
    return lambda *inputs: (Has(**wanted), *outputs)


CASES = [
    case("StringPrefix", WORDS, want=gives([b"caf", b"ca", b""])),
    case("StringSuffix", WORDS, want=gives([b"ffe", b"ca", b""])),
    case("StringStartsWith", WORDS, prefix=b"ca", want=gives([True, True, False])),
    case("StringEndsWith", WORDS, suffix=b"ca", want=gives([False, True, False])),
    case("StringEquals", WORDS, want=gives([False, False, True])),
    case("StringJoin", np.float32([[1.5, 2], [1e-7, 1234567]]), want=gives([b"1.5,2,", b"1e-07,1.23457e+06,"])),
    *(
        case(f"{kind}IndexCreate", max_elements=4, want=has(keys=[], max_elements=4))
        for kind in ("Int", "Long", "String")
    ),
    case("IndexGet", index, np.int32([[9, 5], [1, 9]]), want=has([[3, 2], [4, 3]], keys=[8, 5, 9, 1])),
    case("IndexLoad", index, np.int32([1, 3, 2]), skip_first_entry=True, want=has(keys=[3, 2], max_elements=9)),
    case("IndexFreeze", index, want=has(keys=KEYS, frozen=True)),
    case("IndexSize", index, want=gives(3)),
    case("IndexStore", index, want=gives(KEYS)),
    case("CreateMap", want=has(keys=[], values=[])),
    case("KeyValueToMap", [4, 2, 4], [7, 8, 9], want=has(keys=[2, 4], values=[8, 7])),
    case("MapToKeyValue", lambda _: Map(KEYS, KEYS + 1), want=gives(KEYS, KEYS + 1)),
    case("LastNWindowCollector", [1, 2], 2, [3, 4], mutex, 2, num_to_collect=3, want=gives([4, 2, 3], 1, 4)),
    case("ReservoirSampling", [1], 1, [2, 3], mutex, num_to_collect=3, want=gives([1, 2, 3], 3)),
    case("CreateTensorVector", want=has(tensors=[])),
    case("CollectTensor", vector, KEYS + 2, num_to_collect=3, want=has(tensors=[KEYS, KEYS + 1, KEYS + 2], visited=3)),
    case("TensorVectorSize", vector, want=gives(2)),
    case("ConcatTensorVector", vector, want=gives([8, 5, 9, 6])),
    case("Append", [1], [2, 3], want=gives([1, 2, 3])),
    case("AtomicAppend", mutex, [1], [], [2], [[3]], want=gives([1, 2], [[3]])),
    case(
        "CreateTreeCursor", fields=("x", "a:lengths", "a:b:lengths", "a:b:c", "a:d"), want=has(domains=[0, 0, 1, 2, 1])
    ),
    case("ResetCursor", cursor, want=has(offsets=[])),
    case("GetCursorOffset", cursor, want=gives([1, 1])),
    case("CheckDatasetConsistency", *DATA, fields=FIELDS, want=gives()),
    case("TrimDataset", *DATA, fields=FIELDS, multiple_of=2, want=gives([1, 2], [5, 6, 7])),
    case("ReadNextBatch", cursor, *DATA, want=has([2], [6, 7], offsets=[2, 3])),
    case("ComputeOffset", cursor, *DATA, want=has(PLACES, offsets=[0, 0])),
    case("SortAndShuffle", cursor, *DATA, batch_size=2),
    case("ReadRandomBatch", cursor, [0, 2, 1], PLACES, *DATA, batch_size=2, want=has([1, 2], [8, 6, 7], offsets=[3])),
]
