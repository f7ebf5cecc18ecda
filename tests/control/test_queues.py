"""What the operators on queues compute. Those that wait for other threads are in compat/test_waiting.py."""

import numpy as np
import pytest

import c2jax
from c2jax import OperatorError, run
from c2jax.proto.caffe2_pb2 import TensorProtos
from tests.nets import nested, net, op

CLOSE = op("CloseBlobsQueue", "q")
PUT, TAKE = op("EnqueueBlobs", "q x", "x"), op("DequeueBlobs", "q", "y")


def filled(*values, capacity=4, closed=True):
    space = run(net(op("CreateBlobsQueue", "", "q", capacity=capacity)), {})
    for value in values:
        run(net(PUT), space | {"x": value})
    return run(net(CLOSE), space) if closed else space


def test_records_leave_in_order_with_their_dtypes():
    values = [np.array([2**40]), np.array([b"a", b"bc"], object), np.float16([[1, 2]])]
    space = filled(*values)
    for value in values:
        np.testing.assert_array_equal(run(net(TAKE), space).fetch("y"), value, strict=True)
    with pytest.raises(OperatorError, match="closed and empty"):
        run(net(TAKE), space)


def test_a_closed_queue_takes_records_until_it_is_full():
    space, put = filled([1.0], capacity=2) | {"x": [2.0]}, net(op("SafeEnqueueBlobs", "q x", "x full"))
    assert [run(put, space).fetch("full") for _ in range(2)] == [False, True]
    with pytest.raises(OperatorError, match="its queue is closed"):
        run(net(PUT), space)


def test_several_records_are_concatenated_and_the_last_batch_stays():
    space, take = filled([1.0], [2.0, 3.0], [4.0]), net(op("SafeDequeueBlobs", "q", "y done", num_records=2))
    seen = [((space := run(take, space)).fetch("y").tolist(), space.fetch("done")) for _ in range(3)]
    assert seen == [([1, 2, 3], False), ([4], False), ([4], True)]


@pytest.mark.parametrize("other", [[[2.0, 3.0]], np.int32([2])])
def test_records_that_cannot_be_joined_stay_in_the_queue(other):
    space = filled([1.0], other)
    with pytest.raises(OperatorError, match=r"cannot join records that hold float32\[1\]"):
        run(net(op("SafeDequeueBlobs", "q", "y done", num_records=2)), space)
    assert run(net(TAKE), space).fetch("y") == [1]


def test_a_time_out():
    with pytest.raises(OperatorError, match=r"stayed empty for 0\.01 seconds"):
        run(net(op("DequeueBlobs", "q", "y", timeout_secs=0.01)), filled(closed=False))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (op("DequeueBlobs", "q", "y z"), "records have 1 blobs, not 2"),
        (op("EnqueueBlobs", "q x x", "x x"), "records have 1 blobs, not 2"),
        (op("EnqueueBlobs", "q x", "y"), "must begin with the blobs that it enqueues"),
        (op("SafeEnqueueBlobs", "q x", "x"), "and a status"),
        (op("DequeueBlobs", "x", "y"), "must come from CreateBlobsQueue"),
        (op("DequeueRebatchingQueue", "q", "y"), "must come from CreateRebatchingQueue"),
        (op("WeightedSampleDequeueBlobs", "q", "y done", weights=[1.0, 1.0]), "1 queues, but 2 weights"),
        (op("CreateBlobsQueue", "", "q", field_names=["a", "b"]), "1 blobs, but 2 field_names"),
    ],
)
def test_a_wrong_operator_takes_nothing(wrong, message):
    space = filled([1.0]) | {"x": [0.0]}
    with pytest.raises(OperatorError, match=message):
        run(net(wrong), space)
    assert run(net(TAKE), space).fetch("y") == [1]


def test_queues_are_drawn_by_weight():
    space = c2jax.Workspace({name: filled(*[[0.0]] * 40, capacity=40)["q"] for name in "abc"}, seed=0)
    take = net(op("WeightedSampleDequeueBlobs", "a b c", "index done", weights=[3.0, 0.0, 1.0], table_idx_blob=0))
    counts = np.bincount([(space := run(take, space)).fetch("index").item() for _ in range(40)])
    assert counts[0] > counts[2] > counts[1] == 0


def test_rebatching():
    space = run(net(op("CreateRebatchingQueue", "", "q", capacity=8)), {"batch": [[1, 2], [3, 4]], "one": [5, 6]})
    puts = op("EnqueueRebatchingQueue", "q batch", enqueue_batch=True), op("EnqueueRebatchingQueue", "q one")
    run(net(*puts, op("CloseRebatchingQueue", "q")), space)
    take = net(op("DequeueRebatchingQueue", "q", "y", num_elements=2))
    assert [run(take, space).fetch("y").tolist() for _ in range(2)] == [[[1, 2], [3, 4]], [[5, 6]]]
    for closed in take, net(*puts):
        with pytest.raises(OperatorError, match="closed"):
            run(closed, space)


def test_a_queue_as_a_database():
    examples = [TensorProtos(protos=[{"data_type": "INT32", "int32_data": [i]}]).SerializeToString() for i in range(3)]
    space = run(net(op("CreateBlobsQueueDB", "q", "db")), filled(examples[0], [examples[1]], examples[2]))
    read = net(op("TensorProtosDBInput", "db", "label", batch_size=2))
    assert run(read, space).fetch("label").tolist() == [0, 1]
    with pytest.raises(OperatorError, match="holds 1 of 2 records"):
        run(read, space)
    assert run(net(TAKE), space).fetch("y") == examples[2]


def test_a_backward_net_that_is_run_apart_takes_no_second_record():
    space = run(net(TAKE, op("Sqr", "y", "y"), op("Sin", "y", "z")), filled([2.0], [3.0]))
    space = run(net(op("SinGradient", "y z_grad", "y_grad")), space | {"z_grad": [1.0]})
    np.testing.assert_allclose(space.fetch("y_grad"), np.cos([4]), rtol=1e-6)
    assert run(net(TAKE), space).fetch("y") == [3]


def test_a_gradient_cannot_repeat_a_subnet_that_dequeues():
    forward = [nested(op("If", "yes", "y"), then_net=[TAKE]), op("Sin", "y", "z"), op("Sqr", "z", "y")]
    space = run(net(*forward), filled([2.0], [3.0]) | {"yes": True})
    with pytest.raises(OperatorError, match="what this took from a queue"):
        run(net(op("SinGradient", "y z_grad", "y_grad")), space | {"z_grad": [1.0]})
    assert run(net(TAKE), space).fetch("y") == [3]


def test_a_plan_shows_the_dequeue_apart_and_takes_nothing():
    space = filled([1.0])
    assert [stage.kind for stage in c2jax.plan(net(TAKE, op("Relu", "y", "z")), space).stages] == ["host", "compiled"]
    assert run(net(TAKE), space).fetch("y") == [1]


def test_a_model_may_not_wait():
    with pytest.raises(OperatorError, match="DequeueBlobs"):
        c2jax.Model(net(TAKE, inputs="q", outputs="y"), {})
