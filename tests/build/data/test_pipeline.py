"""Pipes, queues and readers, run as tasks."""

import numpy as np
import pytest

from c2jax.build import schema
from c2jax.build.blobs import BlobReference
from c2jax.build.data import readers
from c2jax.build.data.dataio import ReaderBuilder
from c2jax.build.data.dataset import Dataset, execution_step_with_progress
from c2jax.build.data.files import CachedReader, DBFileReader
from c2jax.build.data.pipeline import NetProcessor, Output, pipe, pipe_and_output
from c2jax.build.data.queues import Queue, close_queue, dequeue, enqueue
from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import execution_step
from c2jax.build.net import Net
from c2jax.build.net_builder import ops
from c2jax.build.task import TaskGroup, WorkspaceType
from c2jax.compat.python import workspace
from c2jax.compat.python.record_queue import RecordQueue
from c2jax.compat.python.session import LocalSession
from c2jax.errors import OperatorError
from tests.compat.shell import fresh_workspaces  # noqa: F401


def numbers(count, name="numbers"):
    workspace.FeedBlob(name, np.arange(count))
    return Dataset(schema.Struct(("n", schema.Scalar(np.int64, BlobReference(name)))), name)


def results(build, fields=("n",)):
    """The sorted rows that the pipes of `build(writer)` write."""
    init, target = Net("init"), Dataset(list(fields))
    target.field_blobs = [init.ConstantFill([], f"result/{name}", shape=[0]) for name in fields]
    workspace.RunNetOnce(init)
    with TaskGroup(WorkspaceType.GLOBAL) as group:
        build(target.writer())
    LocalSession().run(group)
    columns = [column.tolist() for column in workspace.FetchBlobs(target.get_blobs())]
    return sorted(zip(*columns, strict=True) if columns[1:] else columns[0])


def doubled(record):
    return schema.Struct(("n", ops.Add([record.n(), record.n()])))


@pytest.mark.parametrize("threads", [{}, {"num_threads": 3}, {"num_runtime_threads": 3}, {"num_threads": 0}])
def test_each_record_passes_once(threads):
    def build(writer):
        first = pipe(numbers(20), capacity=2)
        pipe(pipe(first, processor=doubled, **threads), writer, num_runtime_threads=2)

    assert results(build) == list(range(0, 40, 2))


def test_a_queue_may_give_several_records_at_once():
    def sizes(record):
        return schema.Struct(("n", ops.Shape(record.n())))

    assert results(lambda w: pipe(pipe(numbers(7), Queue(2, num_dequeue_records=3)), w, processor=sizes)) == [1, 3, 3]


@pytest.mark.parametrize("how", ["ops", "pair", "output"])
def test_a_processor_that_stops_ends_the_pipes_before_it(how):
    def until_three(record):
        stop = ops.GE([record.iter(), ops.Const(3)])
        row = schema.Struct(("n", ops.ExpandDims(record.iter(), dims=[0])))
        if how == "ops":
            ops.stop_if(stop)
        return {"ops": row, "pair": (row, stop), "output": Output(None, row, stop)}[how]

    assert results(lambda w: pipe(pipe(readers.CounterReader(), capacity=1), w, processor=until_three)) == [0, 1, 2]


def test_a_net_as_a_processor_has_blobs_for_each_thread():
    init, net = Net("thread_init"), Net("shift")
    shift = init.Const([10])
    record = net.set_input_record(schema.Struct(("n", np.int64)))
    net.set_output_record(schema.Struct(("n", net.Add([record.n(), shift]))))
    processor = NetProcessor(net, thread_init_nets=[init])
    assert results(lambda w: pipe(numbers(6), w, num_threads=2, processor=processor)) == list(range(10, 16))
    assert len({names[str(shift)] for names in processor.blob_maps()}) == 2


def test_final_outputs():
    workspace.FeedBlob(total := BlobReference("total"), np.array([0]))

    def add(record):
        ops.Add([total, record.n()], total)

    with TaskGroup() as group:
        queue, output = pipe_and_output(numbers(5), processor=add, num_runtime_threads=2, final_outputs=total)
    LocalSession().run(group)
    assert (queue, output.fetch()) == (None, [10])


def test_a_failure_ends_the_pipes_that_wait():
    with pytest.raises(OperatorError, match="on purpose"):
        results(lambda w: pipe(pipe(numbers(9), processor=lambda record: ops.Fail([], []) or record), w))


@pytest.mark.parametrize(("limit", "count", "finished"), [(0, 0, False), (3, 3, False), (9, 5, True), (None, 5, True)])
def test_a_limit_counts_over_all_threads(limit, count, finished):
    reader = readers.ReaderWithLimit(numbers(5).reader(), limit)
    assert results(lambda writer: pipe(reader, writer, num_runtime_threads=3)) == list(range(count))
    assert workspace.FetchBlob(reader.data_finished()) == finished


def test_an_inner_limit_loses_no_record():
    source = numbers(5).reader(init := Net("cursor"))
    workspace.RunNetOnce(init)
    assert results(lambda w: pipe(readers.ReaderWithLimit(readers.ReaderWithLimit(source, 2), 4), w)) == [0, 1]
    assert results(lambda w: pipe(source, w)) == [2, 3, 4]


def test_a_time_limit():
    reader = readers.ReaderWithTimeLimit(readers.ReaderWithDelay(numbers(50).reader(), 0.03), 0.05)
    assert results(lambda writer: pipe(reader, writer)) in ([], [0], [0, 1])
    assert not workspace.FetchBlob(reader.data_finished())


class Numbers(ReaderBuilder):
    def __init__(self, count):
        self.dataset = numbers(count, f"to{count}")

    def schema(self):
        return self.dataset.schema

    def setup(self, **options):
        return {self.dataset.name: options}

    def new_reader(self):
        return self.dataset


def test_a_composite_reader_ends_with_its_shortest():
    twice = readers.PipedReaderBuilder(Numbers(5), lambda reader: pipe(reader, processor=doubled))
    builder = readers.CompositeReaderBuilder(["a", "b"], [twice, Numbers(3)])
    assert builder.setup(limiter=1) == {"to5": {}, "to3": {"limiter": 1}}
    assert results(lambda w: pipe(builder.new_reader(), w), ["a:n", "b:n"]) == [(0, 0), (2, 1), (4, 2)]


def test_a_cache_is_built_once(tmp_path):
    path = tmp_path / "cache.db"
    for count, overwrite, want in (5, False, 5), (7, False, 5), (7, True, 7):
        reader = CachedReader(numbers(count).reader(), path, "minidb", batch_size=2)
        LocalSession().run(reader.build_cache_step(overwrite))
        assert results(lambda writer, reader=reader: pipe(reader, writer)) == list(range(want))
    again = readers.ReaderWithLimit(DBFileReader(path, "minidb", batch_size=7, loop_over=True), 2)
    assert results(lambda writer: pipe(again, writer)) == sorted([*range(7)] * 2)


def test_a_record_queue():
    source = numbers(6).reader(init := Net("init"))
    total = init.Const([0])
    workspace.RunNetOnce(init)
    reader, fill, close, _ = RecordQueue(["n"], num_threads=2).build(source)
    step, record = reader.execution_step()
    (add := Net("add")).Add([total, record.n()], total)
    steps = [execution_step("fill", [fill, close]), step.AddNet(add)]
    workspace.RunPlan(execution_step_with_progress("all", init, steps, total))
    assert workspace.FetchBlob(total) == [15]


def test_a_record_that_holds_one_blob_twice():
    fill, take = Net("fill"), Net("take")
    queue, x = fill.CreateBlobsQueue([], num_blobs=2), fill.Const([4])
    full, (blobs, done) = enqueue(fill, queue, [x, x]), dequeue(take, queue, 2)
    workspace.RunPlan(close_queue(execution_step("fill", fill), queue))
    assert workspace.RunNetOnce(take)
    assert workspace.FetchBlobs([*blobs, full, done]) == [4, 4, False, False]
    assert workspace.RunNetOnce(take)
    assert workspace.FetchBlob(done)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pipe(3), "not from a int"),
        (lambda: pipe(numbers(1), "blob"), "not to a str"),
        (lambda: pipe(numbers(1), Queue(1), capacity=2), "Give only one"),
        (lambda: pipe(Queue(1)), "has no schema"),
        (lambda: DBFileReader("missing", "minidb"), "no database missing"),
        (lambda: readers.CompositeReader(["a"], []), "1 names for 0 readers"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(BuildError, match=message):
        build()
