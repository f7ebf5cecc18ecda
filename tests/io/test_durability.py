"""Full disks, kills and limits on address space. Each real one happens in a child process."""

import errno
import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import lmdb
import pytest

import c2jax
from c2jax.export.staging import staged
from c2jax.io.atomic import replacing
from c2jax.io.databases import lmdb_backend, minidb
from c2jax.io.databases.cursors import Mode, create_db

KINDS = pytest.mark.parametrize("kind", ["minidb", "lmdb"])
RECORDS = [(b"%08d" % i, bytes([i % 251]) * 1000) for i in range(600)]


def put(transaction, records):
    for record in records:
        transaction.put(*record)


def add(kind, path, records, mode=Mode.write):
    with create_db(kind, path, mode) as db, db.new_transaction() as transaction:
        put(transaction, records)


def each_record(kind, path):
    cursor = create_db(kind, path, Mode.read).new_cursor()
    while cursor.valid():
        yield cursor.key(), cursor.value()
        cursor.next()


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def child(source, *arguments):
    start = (
        "import os, resource, sys; from pathlib import Path; from c2jax.io.databases.cursors import Mode, create_db\n"
    )
    return subprocess.run([sys.executable, "-c", start + source, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(("kind", "ending", "out"), [("minidb", "", "on\n"), ("lmdb", "del transaction, db", "")])
def test_a_dropped_transaction_that_cannot_be_written_fails_the_process(tmp_path, kind, ending, out):
    add(kind, tmp_path / "db", RECORDS[:100])
    source = f"""
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))
db = create_db(*sys.argv[1:], Mode.write)
transaction = db.new_transaction()
transaction.put("large", bytes(10**6))
{ending}
print("on")"""
    done = child(source, kind, tmp_path / "db")
    assert (done.returncode, done.stdout) == (1, out) and "records of a dropped transaction are lost" in done.stderr
    assert list(each_record(kind, tmp_path / "db")) == RECORDS[:100]


@KINDS
def test_a_failed_commit_raises_and_can_be_tried_again(tmp_path, kind):
    add(kind, tmp_path / "db", RECORDS[:100])
    transaction = create_db(kind, tmp_path / "db", Mode.write).new_transaction()
    with pytest.raises(c2jax.Error, match="Make room"), full_disk(), transaction:
        put(transaction, RECORDS[100:])
    assert list(each_record(kind, tmp_path / "db")) == RECORDS[:100]
    transaction.commit()
    assert list(each_record(kind, tmp_path / "db")) == RECORDS


def test_an_append_that_is_killed_at_any_point_leaves_the_earlier_records(tmp_path, monkeypatch):
    path, write_at, left = tmp_path / "db", minidb._write_at, []
    add("minidb", path, RECORDS[:3])

    def watched(file, offset, data):
        write_at(file, offset, data)
        left.append(path.read_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(minidb, "_write_at", watched)
        add("minidb", path, RECORDS[3:9])
    assert len(left) == 3
    for data in left:
        path.write_bytes(data)
        assert list(each_record("minidb", path)) == RECORDS[:3]
        minidb.append(path, RECORDS[3:4])
        assert path.read_bytes() == b"".join(minidb.pack(*record) for record in RECORDS[:4])


def test_an_append_that_fills_the_disk_halfway_is_taken_back(tmp_path, monkeypatch):
    add("minidb", tmp_path / "db", RECORDS[:3])
    before, write_at = (tmp_path / "db").read_bytes(), minidb._write_at

    def filling(file, offset, data):
        write_at(file, offset, data[:100])
        if len(data) > 100:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(minidb, "_write_at", filling)
    with pytest.raises(c2jax.Error, match="No space left"):
        add("minidb", tmp_path / "db", RECORDS[3:9])
    assert (tmp_path / "db").read_bytes() == before


@pytest.mark.parametrize("count", [1, 64, 70])
def test_a_cut_dataset_gives_its_whole_records_and_takes_no_more(tmp_path, count):
    path, found = tmp_path / "db", []
    add("minidb", path, RECORDS[: count + 1])
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(c2jax.FormatError, match="cut short"):
        found.extend(each_record("minidb", path))
    assert found == RECORDS[:count]
    with pytest.raises(c2jax.FormatError, match=f"truncate a dataset to {count * 1016} bytes"):
        create_db("minidb", path, Mode.write)


def test_records_can_follow_a_final_newline(tmp_path):
    (tmp_path / "db").write_bytes(minidb.pack(*RECORDS[0]) + b"\n")
    add("minidb", tmp_path / "db", RECORDS[1:3])
    assert list(each_record("minidb", tmp_path / "db")) == RECORDS[:3]


def test_a_save_deletes_the_drafts_of_killed_writers_and_no_others(tmp_path):
    source = """
from c2jax.export.staging import replacing, staged
with replacing(Path(sys.argv[1], "a")), staged(Path(sys.argv[1], "b")) as draft:
    draft.write_bytes(b"half")
    os.kill(os.getpid(), 9)"""
    assert child(source, tmp_path).returncode == -9 and len(list(tmp_path.iterdir())) == 3
    (tmp_path / ".c2jax-notes.tmp").touch()
    with replacing(tmp_path / "c") as file, staged(tmp_path / "d") as draft:
        file.write(b"c")
        draft.write_bytes(b"d")
        c2jax.save_blobs({"w": [1.0]}, tmp_path / "e")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".c2jax-notes.tmp", "c", "d", "e"]
    assert (tmp_path / "c").read_bytes() + (tmp_path / "d").read_bytes() == b"cd"


@pytest.mark.slow
def test_an_lmdb_is_written_in_little_address_space(tmp_path):
    source = """
import lmdb
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, -1))
with create_db("lmdb", sys.argv[1], Mode.new).new_transaction() as transaction:
    for key in range(12_000):  # each takes a page, twice its size, so the first map is too small
        transaction.put(str(key), bytes(2100))"""
    done = child(source, tmp_path / "db")
    assert done.returncode == 0, done.stderr
    assert sum(1 for _ in lmdb_backend.scan(tmp_path / "db")) == 12_000


@pytest.mark.parametrize(("size", "count"), [(100, 200), (784, 200), (784, 4000)])
def test_an_lmdb_may_lack_free_pages_but_no_others(tmp_path, size, count):
    with lmdb.open(str(tmp_path), map_size=2**26, sync=False) as environment:
        for key in b"!1", b"!2", b"!3":
            with environment.begin(write=True) as transaction:
                transaction.put(key, bytes(size))
        with environment.begin(write=True) as transaction:
            put(transaction, [(b"%08d" % i, bytes(size)) for i in range(count)])
            for i in reversed(range(count // 10, count)):
                transaction.delete(b"%08d" % i)
        claimed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    data = (tmp_path / "data.mdb").read_bytes()
    assert len(data) < claimed
    add("lmdb", tmp_path, [(b"more", b"")])
    (tmp_path / "data.mdb").write_bytes(data)
    assert len(list(each_record("lmdb", tmp_path))) == 3 + count // 10
    for kept in len(data) - 1, len(data) // 2:
        (tmp_path / "data.mdb").write_bytes(data[:kept])
        for mode in Mode:
            with pytest.raises(c2jax.FormatError, match="cut short"):
                create_db("lmdb", tmp_path, mode)
