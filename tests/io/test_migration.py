"""Pickles of the first release name modules that have since moved."""

import pickle
import subprocess
import sys
from importlib import import_module
from inspect import getmembers, isclass
from pathlib import Path

import numpy as np
import pytest

import c2jax
from c2jax.io.databases import DBReader
from c2jax.io.migration import MOVED
from tests.nets import net, op

STATE = Path(__file__).with_name("stored") / "state_objects.pickle"  # one of each kind; never write it again


def test_a_process_that_has_not_imported_c2jax_opens_a_pickle():
    script = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))['scope']).__module__)"
    root = Path(c2jax.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", script, STATE], cwd=root) == b"c2jax.ops.control.scopes\n"


def test_stored_state_objects_go_on_where_they_stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.tsv").write_text("a\t1\nb\t2\n")
    stored = pickle.loads(STATE.read_bytes())
    operators = net(
        op("IndexGet", "index more", "ids"),
        op("MapToKeyValue", "map", "map_keys map_values"),
        op("ReadNextBatch", "cursor keys", "second", batch_size=1),
        op("ConcatTensorVector", "vector", "collected"),
        op("AtomicFetchAdd", "mutex one one", "two before"),
        op("CountUp", "counter", "count"),
        op("CheckAtomicBool", "flag", "is_set"),
        op("HasScope", "scope", "used"),
        op("StatRegistryExport", "stats", "stat_keys stat_values times"),
        op("TextFileReaderRead", "text", "word number"),
        op("Int8Dequantize", "int8", "floats"),
    )
    after = c2jax.run(operators, stored | {"more": np.int64([5, 9]), "one": np.int32(1)})
    wanted = {"ids": [2, 3], "map_keys": [5, 7], "map_values": [2, 1], "second": [5], "collected": [1, 2], "two": 2}
    wanted |= {"count": 3, "is_set": [True], "used": [True], "stat_values": [3], "word": [b"b"], "floats": [1, 2]}
    assert {name: after.fetch(name).tolist() for name in wanted} == wanted
    assert after.fetch("count").dtype == np.int64
    assert stored["scope"].blobs["own"].tolist() == [-1, -2]
    assert (stored["timer"].started, stored["script"].archive()) == (None, b"archive")
    assert stored["reader"] == DBReader("data.minidb", "minidb", b"24", 2, 1)


def test_an_old_name_gives_the_same_classes_and_hides_no_operator():
    for old, new in MOVED.items():
        classes = {name: kind for name, kind in getmembers(import_module(new), isclass) if kind.__module__ == new}
        assert classes.items() <= vars(import_module(old)).items(), old
    assert all(callable(getattr(c2jax.ops, name)) for name in c2jax.ops.__all__)
    assert pickle.loads(b"cc2jax.ops.activations\nrelu\n.") is c2jax.ops.relu


def test_a_name_that_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        import_module("c2jax.runtime.nested.absent")
