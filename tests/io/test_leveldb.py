import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import c2jax
from c2jax.io.databases import DBReader, leveldb_backend
from c2jax.io.databases.cursors import Mode, create_db
from c2jax.io.tensors import encode_tensors
from tests.nets import net, op

plyvel = pytest.importorskip("plyvel")

DATA = Path("data")
RECORDS = [(b"%03d" % i, encode_tensors([np.array(i, np.int32), np.arange(200.0) * i])) for i in range(50)]


@pytest.fixture(autouse=True)
def in_a_folder_with_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    leveldb_backend.write(DATA, RECORDS)


def records(path=DATA):
    return [record[1:] for record in leveldb_backend.scan(path)]


def files():
    return {path.name: path.read_bytes() for path in DATA.iterdir()}


def test_two_readers_keep_their_places_while_a_script_writes():
    reading = net(*(op("TensorProtosDBInput", name, f"{name}_y x", batch_size=n) for name, n in [("a", 30), ("b", 2)]))
    workspace = c2jax.run(net(op("CreateDB", "", "a", db="data"), op("CreateDB", "", "b", db="data")), {})
    workspace = c2jax.run(reading, workspace)
    for name in "other", "data":
        with create_db("leveldb", name, Mode.write).new_transaction() as transaction:
            transaction.put("050", RECORDS[7][1])
    workspace = c2jax.run(reading, workspace)
    assert workspace.fetch("a_y").tolist() == [*range(30, 50), 7, *range(9)]
    assert workspace.fetch("b_y").tolist() == [2, 3] and records(Path("other")) == [(b"050", RECORDS[7][1])]


def test_reading_changes_no_file_and_needs_no_lock():
    with plyvel.DB("data") as theirs:
        theirs.put(b"new", b"value")
        before = files()
        assert records() == [*RECORDS, (b"new", b"value")] and files() == before
        with pytest.raises(c2jax.Error, match="open elsewhere"):
            create_db("leveldb", "data", Mode.write)


@pytest.mark.parametrize("mode", [Mode.new, Mode.write])
def test_a_transaction_for_each_record_adds_no_file(mode):
    with create_db("leveldb", "many", mode) as database:
        for count, (key, value) in enumerate(RECORDS, 1):
            database.new_transaction().put(key, value)
            assert count % 20 or records(Path("many")) == RECORDS[:count]
    assert records(Path("many")) == RECORDS and len(list(Path("many").iterdir())) < 12


@pytest.mark.parametrize("end", [lambda held: held[0].close(), list.clear])
def test_a_writer_that_is_closed_or_dropped_frees_the_database(end):
    held = [create_db("leveldb", "data", Mode.write)]
    held[0].new_transaction().put("new", "value")
    end(held)
    with plyvel.DB("data") as theirs:
        assert theirs.get(b"new") == b"value"


@pytest.mark.parametrize("mode", [Mode.new, Mode.write])
def test_a_deleted_database_is_made_again_while_its_old_writer_lives(mode):
    old = create_db("leveldb", "data", Mode.write)
    shutil.rmtree(DATA)
    create_db("leveldb", "data", mode).new_transaction().put("new", "value")
    old.close()
    assert records() == [(b"new", b"value")]


def test_views_leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert DBReader("data", "LevelDB").take(2)[0] == RECORDS[:2] and len(list(tmp_path.iterdir())) == 2
    leveldb_backend._view.cache_clear()
    assert len(list(tmp_path.iterdir())) == 1 and records() == RECORDS


def test_save_replaces_all_or_nothing():
    where = {"db": "data", "db_type": "leveldb"}
    c2jax.run(net(op("Save", "x y", **where)), {"x": [1.0], "y": [2]})
    c2jax.run(net(op("Save", "x", **where)), {"x": [3.0]})

    def failing():
        yield b"key", b"value"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        leveldb_backend.write(DATA, failing())
    loaded = c2jax.run(net(op("Load", load_all=1, **where)), {})
    assert list(loaded) == ["x"] and loaded.fetch("x").tolist() == [3]


def test_a_checkpoint_is_found():
    where = {"db_type": "leveldb"}
    saving = net(op("Save", "x", db="saved", **where), op("DBExists", "", "found", db_name="saved", **where))
    assert c2jax.run(saving, {"x": [1.0]}).fetch("found") and c2jax.load_blobs("saved").fetch("x").tolist() == [1]


def test_reading_makes_no_database():
    Path("empty").mkdir()
    Path("file").touch()
    for name, cause in {"absent": "No such file", "empty": "no LevelDB database", "file": "db_type 'minidb'"}.items():
        with pytest.raises(c2jax.Error, match=cause):
            c2jax.run(net(op("CreateDB", "", "reader", db=name)), {})
    assert not Path("absent").exists() and not any(Path("empty").iterdir())


@pytest.mark.parametrize("pattern", ["*.ldb", "MANIFEST-*", "CURRENT"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "lost"])
def test_damage_is_reported(pattern, damage):
    (path,) = DATA.glob(pattern)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= damage == "flipped"
    path.unlink() if damage == "lost" else path.write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    with pytest.raises(c2jax.FormatError, match=r"data is (a damaged|no LevelDB)"):
        records()


def test_writing_spares_the_tables_of_a_damaged_database():
    (DATA / "CURRENT").unlink()
    before = files()
    with pytest.raises(c2jax.FormatError, match="no file CURRENT"):
        create_db("leveldb", "data", Mode.write)
    assert files() == before


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "plyvel", None)
    with pytest.raises(c2jax.Error, match=r"pip install 'c2jax\[leveldb\]'"):
        records()


def test_no_flipped_bit_in_a_table_loses_records_unseen():
    (path,) = DATA.glob("*.ldb")
    whole = path.read_bytes()
    for place in range(0, len(whole), len(whole) // 20):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        leveldb_backend._view.cache_clear()
        with pytest.raises(c2jax.FormatError, match="damaged"):
            records()
