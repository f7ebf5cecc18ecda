import gc
import pickle
import threading

import numpy as np
import pytest

import c2jax
from c2jax.io.media import batches, images
from tests.io.media.records import dataset, encoded, noise, record
from tests.nets import net, op

RECORDS = [record(encoded(noise(12, 12, 3, seed=i)), i) for i in range(5)]
ARGUMENTS = {"batch_size": 2, "minsize": 12, "crop": 4, "mirror": 1}
READ = net(op("ImageInput", "reader", "x label", **ARGUMENTS))


def steps(workspace, count=3, reading=READ):
    return np.stack([(workspace := c2jax.run(reading, workspace)).fetch("x") for _ in range(count)])


def wait_for_threads():
    for thread in threading.enumerate():
        if thread.name.startswith("c2jax-decode"):
            thread.join(10)
            assert not thread.is_alive()


def test_a_seed_decides_the_batches_whatever_the_threads():
    one_thread = net(op("ImageInput", "reader", "x label", decode_threads=1, **ARGUMENTS))
    first = steps(dataset(*RECORDS), 6)
    assert (first == steps(dataset(*RECORDS), 6, one_thread)).all()
    assert (first != steps(dataset(*RECORDS, seed=1), 6)).any()
    assert (first[0] != first[5]).any()  # the same records, an epoch later


def test_a_copy_goes_on_as_the_original_does():
    workspace = c2jax.run(READ, dataset(*RECORDS))
    copy, ahead = pickle.loads(pickle.dumps(workspace)), steps(workspace)
    assert (ahead == steps(workspace)).all() and (ahead == steps(copy)).all()


def test_a_checkpoint_resumes_at_the_next_record():
    c2jax.save_blobs(workspace := c2jax.run(READ, dataset(*RECORDS)), "checkpoint")
    assert (steps(workspace) == steps(c2jax.load_blobs("checkpoint"))).all()
    assert c2jax.run(READ, c2jax.load_blobs("checkpoint")).fetch("label").tolist() == [2, 3]


def test_the_next_batch_is_decoded_ahead_and_only_once(monkeypatch):
    wait_for_threads()
    decoded, decode = [], images.decode_image
    monkeypatch.setattr(images, "decode_image", lambda *arguments: decoded.append(1) or decode(*arguments))
    workspace = dataset(*RECORDS)
    for count in 4, 6, 8:
        workspace = c2jax.run(READ, workspace)
        wait_for_threads()
        assert len(decoded) == count


def test_it_needs_no_threads_after_the_main_one_has_ended(monkeypatch):
    want = steps(dataset(*RECORDS))
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert (steps(dataset(*RECORDS)) == want).all()


def test_the_work_goes_with_its_reader():
    gc.collect()
    before = len(batches._ahead)
    steps(dataset(*RECORDS), 5)
    gc.collect()
    assert len(batches._ahead) <= before


def test_work_done_ahead_serves_no_other_records_or_arguments():
    workspace = c2jax.run(READ, dataset(*RECORDS))
    smaller = net(op("ImageInput", "reader", "x label", **ARGUMENTS | {"crop": 2}))
    workspace = c2jax.run(smaller, workspace)
    assert workspace.fetch("x").shape == (2, 2, 2, 3)
    dataset(*(record(encoded(noise(12, 12, 3, seed=i)), i + 10) for i in range(5)))
    assert c2jax.run(smaller, workspace).fetch("label").tolist() == [14, 10]


def test_a_bad_record_fails_only_its_own_batch():
    workspace = c2jax.run(READ, dataset(*RECORDS[:2], record(b"", 2)))
    with pytest.raises(c2jax.Error, match="record b'002'"):
        c2jax.run(READ, workspace)


def test_operators_that_share_a_reader_take_turns():
    both = net(READ.op[0], op("ImageInput", "reader", "y other", **ARGUMENTS))
    workspace = c2jax.run(both, c2jax.run(both, dataset(*RECORDS)))
    assert (workspace.fetch("label").tolist(), workspace.fetch("other").tolist()) == ([4, 0], [1, 2])


def test_a_queue_gives_up_no_more_than_the_batch():
    start = [op("CreateBlobsQueue", "", "queue", capacity=5, num_blobs=1), op("CreateBlobsQueueDB", "queue", "reader")]
    fill = [op("EnqueueBlobs", f"queue r{i}", f"r{i}") for i in range(4)]
    fed = {f"r{i}": np.array([RECORDS[i]], object) for i in range(4)}
    workspace = c2jax.run(net(*start, *fill, op("CloseBlobsQueue", "queue")), fed)
    assert [c2jax.run(READ, workspace).fetch("label").tolist() for _ in range(2)] == [[0, 1], [2, 3]]


def test_an_operator_that_names_its_database_keeps_its_own_place():
    dataset(*RECORDS)
    own = net(op("ImageInput", "", "x label", db="data", db_type="minidb", **ARGUMENTS))
    assert c2jax.run(own, c2jax.run(own, {})).fetch("label").tolist() == [2, 3]


@pytest.mark.parametrize("op_type", ["ImageInput", "VideoInput"])
def test_a_model_refuses_to_read_files(op_type):
    with pytest.raises(c2jax.OperatorError, match=f"has {op_type}"):
        c2jax.load_model(net(op(op_type, "reader", "x label", **ARGUMENTS)))
