"""Queues of records between tasks, and the operators that fill and empty them."""

from collections.abc import Callable, Sequence
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.data.dataio import Pipe, Reader, Writer
from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import ExecutionStep, execution_step
from c2jax.build.net import Net
from c2jax.build.schema import Field, from_column_list
from c2jax.build.task import TaskGroup


def enqueue(net: Net, queue: Any, data_blobs: Sequence[Any], status: Any = None) -> Any:
    """Add an operator that enqueues a record. Returns a blob that is true if the queue is closed and full."""
    names = list(map(str, data_blobs))
    # Caffe2 moves each blob into the queue, so one that a record holds twice is copied.
    blobs = [net.Copy(blob) if names.index(names[i]) < i else blob for i, blob in enumerate(data_blobs)]
    return net.SafeEnqueueBlobs([queue, *blobs], [*blobs, net.NextName("status") if status is None else status])[-1]


def dequeue(
    net: Net,
    queue: Any,
    num_blobs: int,
    status: Any = None,
    field_names: Sequence[str] | None = None,
    num_records: int = 1,
) -> tuple[list[Any], Any]:
    """Add an operator that dequeues. Returns the record's blobs, and one that is true if none is left."""
    if field_names is not None and len(field_names) != num_blobs:
        raise BuildError(f"There are {len(field_names)} field_names for {num_blobs} blobs. Give one for each.")
    if field_names is None:
        names = [net.NextName("data", i) for i in range(num_blobs)]
    else:
        names = list(map(net.NextName, field_names))
    status = net.NextName("status") if status is None else status
    *blobs, status = net.SafeDequeueBlobs(queue, [*names, status], num_records=num_records)
    return blobs, status


def close_queue(step: ExecutionStep, *queues: Any) -> ExecutionStep:
    """A step that runs `step` and then closes the queues."""
    net = Net("close_queue_net")
    for queue in queues:
        net.CloseBlobsQueue([queue], 0)
    return execution_step(f"{net}_wrapper", [step, execution_step(f"{net}_step", net)])


class QueueWrapper(Pipe):
    """The reader and the writer of the queue in blob `handler`. A task that uses either closes it at its end."""

    def __init__(self, handler: Any, schema: Field | None = None, num_dequeue_records: int = 1) -> None:
        super().__init__(schema, TaskGroup.LOCAL_SETUP)
        self._queue, self._num_dequeue_records = handler, num_dequeue_records

    def queue(self) -> Any:
        return self._queue

    def reader(self) -> Reader:
        return _QueueReader(self, self._num_dequeue_records)

    def writer(self) -> Writer:
        return _QueueWriter(self)


class Queue(QueueWrapper):
    """A queue that is made before the tasks that use it. Without a `schema`, it takes its first writer's."""

    def __init__(
        self, capacity: int, schema: Field | None = None, name: str = "queue", num_dequeue_records: int = 1
    ) -> None:
        super().__init__(BlobReference(Net(name).NextName("handler")), schema, num_dequeue_records)
        self.capacity = capacity

    def setup(self, global_init_net: Net) -> None:
        names = _schema_of(self).field_names()
        global_init_net.CreateBlobsQueue(
            [], [self._queue], capacity=self.capacity, num_blobs=len(names), field_names=names
        )


def _schema_of(wrapper: QueueWrapper) -> Any:
    if wrapper.schema() is None:
        raise BuildError(f"Queue {str(wrapper.queue())!r} has no schema. Give it one, or write to it first.")
    return wrapper.schema()


class _QueueReader(Reader):
    def __init__(self, wrapper: QueueWrapper, num_dequeue_records: int = 1) -> None:
        super().__init__(_schema_of(wrapper))
        self._wrapper, self._num_records = wrapper, num_dequeue_records

    def setup_ex(self, init_net: Net, exit_net: Net | None) -> None:
        if exit_net is not None:  # or the writers would wait for ever, once the readers have had enough
            exit_net.CloseBlobsQueue([self._wrapper.queue()], 0)

    def read(self, net: Net) -> tuple[Any, Any]:
        self._wrapper._new_reader(net)
        names = self.schema().field_names()
        fields, status = dequeue(net, self._wrapper.queue(), len(names), None, names, self._num_records)
        return status, fields


class _QueueWriter(Writer):
    def __init__(self, wrapper: QueueWrapper) -> None:
        self._wrapper = wrapper

    def setup_ex(self, init_net: Net, exit_net: Net | None) -> None:
        if exit_net is not None:
            exit_net.CloseBlobsQueue([self._wrapper.queue()], 0)

    def write(self, writer_net: Net, fields: Any, status: Any = None) -> None:
        self._wrapper._new_writer(self.schema(), writer_net)
        enqueue(writer_net, self._wrapper.queue(), fields, status)

    def write_ex(self, fields: Any, local_init_net: Net, local_finish_net: Net, status: Any) -> list[Net]:
        self.write(net := Net("enqueue"), fields, status)
        return [net]


class RecordQueue:
    """A queue that `num_threads` steps fill from one reader. `init_net` makes it."""

    def __init__(
        self,
        fields: Field | Sequence[str],
        name: str | None = None,
        capacity: int = 1,
        enforce_unique_name: bool = False,
        num_threads: int = 1,
    ) -> None:
        self.schema = fields if isinstance(fields, Field) else from_column_list(list(fields))
        self.name, self.num_threads = name or "queue", num_threads
        self.init_net, exit_net = Net(f"{self.name}/init_net"), Net(f"{self.name}/exit_net")
        self.blobs_queue = self.init_net.CreateBlobsQueue(
            [], 1, capacity=capacity, num_blobs=len(self.schema.field_names()), enforce_unique_name=enforce_unique_name
        )
        exit_net.CloseBlobsQueue(self.blobs_queue, 0)
        self.exit_step = execution_step(f"{exit_net}_close_step", exit_net)
        wrapper = QueueWrapper(self.blobs_queue, self.schema)
        self.reader, self.writer = wrapper.reader(), _QueueWriter(wrapper)

    def build(
        self, reader: Reader, process: Callable[[Net, Field], Field] | None = None
    ) -> tuple[Reader, ExecutionStep, ExecutionStep, Field]:
        """The queue's reader, the step that fills it, the step that closes it, and its schema.

        `process(net, record)` may add operators that make another record of each batch.
        """
        producers = []
        for index in range(self.num_threads):
            stop, record = reader.read_record(read := Net(f"reader_{index}"))
            write = Net(f"queue_writer{index}")
            blobs = (process(write, record) if process else record).field_blobs()
            write.CheckDatasetConsistency(blobs, [], fields=self.schema.field_names())
            self.writer.write(write, blobs, stop)
            producers.append(execution_step(f"producer_{index}", [read, write], should_stop_blob=stop))
        return (
            self.reader,
            execution_step("producers", producers, concurrent_substeps=True),
            self.exit_step,
            self.schema,
        )
