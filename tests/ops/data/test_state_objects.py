"""Indexes, maps, collectors, cursors and readers, as nets use them from run to run."""

import pickle

import jax
import numpy as np
import pytest

import c2jax
from c2jax import ops
from c2jax.errors import OperatorError
from c2jax.io.blobs import deserialize_blob, serialize_blob
from c2jax.ops.control.counters import Mutex
from c2jax.proto import TensorProto
from tests.nets import net, op

FIELDS = ["label", "a:lengths", "a:values:lengths", "a:values:values"]
DATA = {"label": [b"x", b"y", b"z"], "outer": [2, 0, 1], "inner": [1, 2, 3], "values": [1, 2, 3, 4, 5, 6]}
NAMES = " ".join(DATA)


def run(workspace, *operators):
    return c2jax.run(net(*operators), c2jax.Workspace(workspace))


def lists(workspace, names):
    return [workspace.fetch(name).tolist() for name in names.split()]


def test_an_index_grows_in_the_new_workspace_only():
    before = run({"a": [b"q", b"p", b"q"], "b": [b"r", b"p", b"o"]}, op("StringIndexCreate", "", "index"))
    after = run(before, op("IndexGet", "index a", "x"), op("IndexGet", "index b", "y"), op("IndexGet", "index b", "z"))
    assert lists(after, "x y z") == [[1, 2, 1], [3, 2, 4], [3, 2, 4]]
    assert lists(run(before, op("IndexFreeze", "index", "index"), op("IndexGet", "index a", "x")), "x") == [[0, 0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.index_get(ops.long_index_create(max_elements=2), [5, 6]), "full; raise max_elements"),
        (lambda: ops.index_get(ops.int_index_create(), [5]), "holds int32"),
        (lambda: ops.index_load(ops.long_index_create(), [5, 5]), "must be distinct"),
        (lambda: ops.index_size(np.zeros(1)), "must come from IntIndexCreate"),
        (lambda: ops.append([[1]], [1]), "rows of one shape"),
        (lambda: ops.create_tree_cursor(fields=FIELDS[::-1]), "must come after 'a:values:lengths'"),
        (lambda: ops.check_dataset_consistency([1], [5, 6], fields=["a:lengths", "a:b"]), "2 rows instead of 1"),
        (lambda: ops.trim_dataset([3], [5, 6], fields=["a:lengths", "a:b"]), "more rows than there are"),
        (lambda: ops.string_prefix([1]), "tensor of strings"),
    ],
)
def test_refuses_bad_input(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


@pytest.mark.parametrize(
    "written",  # by Caffe2
    [
        b'\n\x01x\x12"std::unique_ptr<caffe2::IndexBase>\x1a\x12\x08\x02\x10\x02"\x02\x05\x06B\x02\x08\x00'
        b'Z\x04\x08\x00\x10\x02"\x033 1',
        b'\n\x01x\x12&(std::unordered_map<int32_t, int64_t>)"&\n\x11\x08\x01\x10\x02"\x01\x01B\x02\x08\x00'
        b"Z\x04\x08\x00\x10\x01\n\x11\x08\x01\x10\nB\x02\x08\x00R\x01\x03Z\x04\x08\x00\x10\x01",
        b"\n\x01x\x12\x1bstd::unique_ptr<TreeCursor>\x1a\x12\x08\x02\x10\nB\x02\x08\x00R\x02\x02\x03"
        b'Z\x04\x08\x00\x10\x02"\x15x a:lengths a:values ',
    ],
    ids=["index", "map", "cursor"],
)
def test_state_is_saved_byte_for_byte(written):
    assert serialize_blob("x", deserialize_blob(written)) == written


def test_a_cursor_reads_nested_records_to_the_end():
    workspace, batches = run(DATA, op("CreateTreeCursor", "", "cursor", fields=FIELDS)), []
    for _ in range(3):
        workspace = run(workspace, op("ReadNextBatch", f"cursor {NAMES}", "a b c d", batch_size=2))
        batches.append(lists(workspace, "a b c d"))
    assert batches == [[[b"x", b"y"], [2, 0], [1, 2], [1, 2, 3]], [[b"z"], [1], [3], [4, 5, 6]], [[], [], [], []]]


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({}, [b"zx", b"y", b""]),
        ({"loop_over": 1}, [b"zx", b"y", b"zx"]),
        ({"enforce_batch_size": 1}, [b"zx", b"", b""]),
        ({"enforce_batch_size": 1, "loop_over": 1}, [b"zx"] * 3),
    ],
)
def test_random_batches_at_the_end_of_the_order(arguments, wanted):
    workspace = run(
        DATA | {"order": [2, 0, 1]},
        op("CreateTreeCursor", "", "cursor", fields=FIELDS),
        op("ComputeOffset", f"cursor {NAMES}", "places"),
        *(op("ReadRandomBatch", f"cursor order places {NAMES}", x, batch_size=2, **arguments) for x in "abc"),
    )
    assert [b"".join(labels) for labels in lists(workspace, "a b c")] == wanted


def test_shuffled_batches_hold_neighbours_in_the_sorted_order():
    cursor = ops.create_tree_cursor(fields=["x"])
    order = ops.sort_and_shuffle(cursor, -np.arange(21), key=jax.random.key(0), sort_by_field_idx=0, batch_size=2)
    pairs = np.sort(order[:20].reshape(10, 2)).tolist()
    assert order[20] == 0
    assert pairs[::-1] != sorted(pairs) == [[i, i + 1] for i in range(1, 21, 2)]


def test_packed_records_move_like_any_strings():
    workspace = run(
        DATA | {"chosen": [2, 0]},
        op("PackRecords", NAMES, "packed", fields=FIELDS),
        op("Gather", "packed chosen", "some"),
        op("UnPackRecords", "some", "a b c d", fields=FIELDS),
    )
    assert lists(workspace, "a b c d") == [[b"z", b"x"], [1, 2], [3, 1, 2], [4, 5, 6, 1, 2, 3]]
    with pytest.raises(OperatorError, match="must come from PackRecords"):
        run(DATA, op("UnPackRecords", "label", "a b c d", fields=FIELDS))


def test_a_window_keeps_the_end_of_a_long_batch():
    window, cursor = ops.last_n_window_collector([10, 20, 7], 2, np.arange(5), num_to_collect=3)
    assert (window.tolist(), cursor) == ([2, 3, 4], 0)


def test_a_window_needs_no_initial_value():
    collect = op("LastNWindowCollector", "window at rows", "window at", num_to_collect=3)
    assert lists(run({"at": 0, "rows": [[1], [2]]}, collect, collect), "window at") == [[[2], [2], [1]], 1]


def test_a_reservoir_samples_evenly_and_holds_each_object_once():
    rows, empty = np.arange(2000), np.zeros(0, np.int64)
    sample, seen, places, objects = ops.reservoir_sampling(
        empty, 0, rows, Mutex(), rows // 2, ops.create_map(), empty, key=jax.random.key(0), num_to_collect=200
    )
    assert len(set(objects)) == 200 <= seen < 2000
    assert 900 < sample.mean() < 1400
    np.testing.assert_array_equal(sample // 2, objects)
    np.testing.assert_array_equal(objects[places.values], places.keys)


def test_a_text_file_is_read_pass_after_pass(tmp_path):
    path, types = tmp_path / "rows.tsv", [TensorProto.STRING, TensorProto.FLOAT]
    path.write_text("a b\t1.5\n\t2e3\n")
    create = op("CreateTextFileReader", "", "reader", filename=str(path), num_passes=2, field_types=types)
    reads = [op("TextFileReaderRead", "reader", outputs, batch_size=3) for outputs in ("a b", "c d", "e f")]
    assert lists(run({}, create, *reads), "a b d e") == [[b"a b", b"", b"a b"], [1.5, 2000, 1.5], [2000], []]
    for text, message in [("a\n", "does not have 2 fields"), ("a\tb\n", "is not of its type")]:
        path.write_text(text)
        with pytest.raises(OperatorError, match=message):
            run({}, create, *reads)


def test_a_pickled_counter_keeps_its_64_bits():
    workspace = pickle.loads(pickle.dumps(run({}, op("CreateCounter", "", "counter", init_count=2**40))))
    assert lists(run(workspace, op("RetrieveCount", "counter", "count")), "count") == [2**40]
