import numpy as np
import pytest

import c2jax
from c2jax.build import schema
from c2jax.build.data.dataio import TextFileReader
from c2jax.build.data.dataset import Dataset
from c2jax.build.net import Net

SCHEMA = schema.Struct(("label", np.int32), ("ids", schema.List(np.int64)))
BATCH = {"a": np.int32([7, 8, 9]), "b": np.int32([2, 0, 1]), "c": np.int64([1, 2, 3])}


def filled(init):
    dataset = Dataset(SCHEMA)
    dataset.init_empty(init)
    dataset.writer(init).write(init, init.AddExternalInputs(*BATCH))
    return dataset


def batches(init, reader, blobs):
    step = Net("step")
    done, record = reader.read_record(step)
    workspace = c2jax.run(init, c2jax.Workspace(blobs))
    while not (workspace := c2jax.run(step, workspace)).fetch(done):
        yield [workspace.fetch(blob).tolist() for blob in record.field_blobs()]


def test_reads_what_was_written():
    init = Net("init")
    reader = filled(init).reader(init, batch_size=2)
    assert list(batches(init, reader, BATCH)) == [[[7, 8], [2, 0], [1, 2]], [[9], [1], [3]]]


def test_a_random_reader_gives_each_record_once():
    init = Net("init")
    reader = filled(init).random_reader(init)
    reader.sort_and_shuffle(init, "ids:lengths")
    with pytest.raises(schema.SchemaError, match="first needs a call of computeoffset"):
        reader.read(Net("early"))
    reader.computeoffset(init)
    assert sorted(batches(init, reader, BATCH)) == [[[7], [2], [1, 2]], [[8], [0], []], [[9], [1], [3]]]


def test_reads_a_text_file(tmp_path):
    (tmp_path / "words").write_text("a\nb\nc\n")
    init = Net("init")
    reader = TextFileReader(init, str(tmp_path / "words"), schema.Struct(("word", str)), batch_size=2)
    assert list(batches(init, reader, {})) == [[[b"a", b"b"]], [[b"c"]]]
