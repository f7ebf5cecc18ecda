"""A flipped bit in a checkpoint is never loaded."""

import os
from contextlib import suppress
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import c2jax
from c2jax.io.checkpoints import read_checkpoint, write_checkpoint
from c2jax.io.databases import lmdb_backend, minidb
from c2jax.ops.control.counters import Mutex
from c2jax.proto.caffe2_pb2 import BlobProto
from c2jax.training import shards
from c2jax.values import Int8Tensor

STREAMS = {-1: np.uint32([7, 200])}
W = np.float32([[0.5, 0.25]])


def flips(path, places):
    """Flip each bit of these bytes of a file, one at a time."""
    data = path.read_bytes()
    with path.open("r+b") as file:
        for place in places:
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([data[place] ^ 1 << bit]), place)
                yield
            os.pwrite(file.fileno(), data[place : place + 1], place)


@pytest.mark.parametrize("blobs", [{"w": W}, {"s": b"text"}, {"m": Mutex(), "q": Int8Tensor(np.uint8([1]), 0.5, 3)}])
def test_every_flipped_bit_is_refused_also_in_a_blob_that_is_not_wanted(tmp_path, blobs):
    write_checkpoint(path := tmp_path / "db", "minidb", blobs, STREAMS)
    assert read_checkpoint(path, "minidb").streams[-1].tolist() == [7, 200]
    for _ in flips(path, range(path.stat().st_size)):
        with pytest.raises(c2jax.FormatError):
            read_checkpoint(path, "minidb", lambda name: False)


def test_a_flipped_bit_in_an_lmdb_record(tmp_path):
    write_checkpoint(tmp_path, "lmdb", {"w": W}, STREAMS)
    data = (tmp_path / "data.mdb").read_bytes()
    for old, new in (W.tobytes(), (W * 2).tobytes()), (b"w#%0", b"v#%0"), (b"[7,200]", b"[6,200]"):
        (tmp_path / "data.mdb").write_bytes(data.replace(old, new))
        with pytest.raises(c2jax.FormatError, match="fails its checksum"):
            c2jax.load_blobs(tmp_path)


def test_a_flipped_bit_does_not_bring_back_an_older_lmdb(tmp_path):
    for value in W, W * 2:
        write_checkpoint(tmp_path, "lmdb", {"w": value}, {})
    for _ in flips(tmp_path / "data.mdb", [128, 144, 4096 + 128, 4096 + 144]):  # each state's root and number
        with suppress(c2jax.FormatError):
            assert c2jax.load_blobs(tmp_path)["w"].tolist() == [[1, 0.5]]


@pytest.mark.parametrize("lost", range(3))
def test_any_lost_record_is_noticed(tmp_path, lost):
    write_checkpoint(tmp_path, "lmdb", {"a": W, "b": b"", "c": W}, {})
    lmdb_backend.write(tmp_path, [record[1:] for i, record in enumerate(lmdb_backend.scan(tmp_path)) if i != lost])
    with pytest.raises(c2jax.FormatError, match="2 of 3 blobs"):
        c2jax.load_blobs(tmp_path)


def test_a_database_that_was_never_filled_is_no_checkpoint(tmp_path):
    lmdb_backend.reopen(tmp_path)
    with pytest.raises(c2jax.FormatError, match="holds no blobs"):
        c2jax.load_blobs(tmp_path)


def test_a_record_can_be_edited_once_its_checksum_is_dropped(tmp_path):
    c2jax.save_blobs({"w": W}, path := tmp_path / "db")
    ((_, _, value),) = minidb.scan(path)
    proto = BlobProto.FromString(value)
    proto.DiscardUnknownFields()
    minidb.write(path, [(b"renamed#%0", proto.SerializeToString())])
    assert c2jax.load_blobs(path)["renamed"].tolist() == W.tolist()


def test_a_flipped_bit_in_the_split_blobs_of_a_training_checkpoint(tmp_path):
    table = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)  # noise, which zstd stores as it is
    arrays = [jnp.asarray(table), jnp.float16([1, 2]), jnp.array([True, False])]
    checksums = shards.save(tmp_path / "split", arrays)
    np.testing.assert_array_equal(shards.load(tmp_path / "split", [64, 2, 2], None, checksums)[0], table)
    damaged = table.copy()
    damaged[5, 5] ^= 0x80
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        file.write_bytes(file.read_bytes().replace(table.tobytes(), damaged.tobytes()))
    with pytest.raises(c2jax.FormatError, match="Restore it from a copy"):
        shards.load(tmp_path / "split", [64, 2, 2], None, checksums)
