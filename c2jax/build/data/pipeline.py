"""`pipe`: a task that reads batches, processes them, and writes them to a queue or a dataset."""

from collections.abc import Callable, Sequence
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.data.dataio import Reader, Writer, as_reader
from c2jax.build.data.queues import Queue
from c2jax.build.errors import BuildError
from c2jax.build.execution.builders import NetBuilder
from c2jax.build.execution.plans import ExecutionStep, as_list, execution_step
from c2jax.build.net import Net, clone_and_bind_net
from c2jax.build.schema import Field, as_record
from c2jax.build.task import SetupNets, Task, TaskGroup

__all__ = [
    "DEFAULT_QUEUE_CAPACITY",
    "NetProcessor",
    "Output",
    "ProcessingReader",
    "make_processor",
    "normalize_processor_output",
    "pipe",
    "pipe_and_output",
    "processor_name",
]

DEFAULT_QUEUE_CAPACITY = 100


def pipe(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
) -> Any:
    """Add a task that copies `input`, a reader, a queue or a dataset, to `output`, until either ends.

    `processor` is a net, or a function that takes the record of a batch and gives an `Output` or its arguments.
    Without an `output`, the records go to a new `Queue` of that `capacity`. The queue is returned, if there is one.

    `num_threads` calls the processor once for each thread. `num_runtime_threads` calls it once, and gives each thread
    a workspace of its own. If either is 0, no task is added, and the result is a reader that processes as it reads.
    """
    return pipe_and_output(input, output, num_threads, processor, name, capacity, group, num_runtime_threads)[0]


def pipe_and_output(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
    final_outputs: Any = None,
) -> tuple[Any, Any]:
    """What `pipe` returns, and the task's outputs for the blobs `final_outputs`."""
    reader = as_reader(input) if processor is None else ProcessingReader(as_reader(input), processor)
    if 0 in (num_threads, num_runtime_threads):
        if output is not None or final_outputs is not None:
            raise BuildError("A pipe without threads only gives a reader, so it cannot have outputs.")
        return reader, None
    if name is None and processor is not None:
        name = processor_name(processor)
    name = name or (f"pipe_from:{processor_name(input)}" if output is None else f"pipe_into:{processor_name(output)}")
    with Task(name=name, group=group, num_instances=num_runtime_threads) as task:
        outputs = None if final_outputs is None else task.add_outputs(final_outputs)
        builder, init_net, exit_net = NetBuilder.current(), Net("pipe:init"), Net("pipe:exit")
        builder.current_net().add_attribute(Task.TASK_SETUP, SetupNets([init_net], [exit_net]))
        reader.setup_ex(init_net, exit_net)
        sink, threads = _Sink(output, capacity, init_net, exit_net), []
        for index in range(num_threads):
            with NetBuilder(f"t:{index}" if num_threads > 1 else None):
                threads.append(_copying(reader, sink))
        builder.add(execution_step("threads", threads, concurrent_substeps=num_threads > 1))
    return sink.queue, outputs


class _Sink:
    """Where a pipe writes. A queue of its own is made only if there turn out to be records."""

    def __init__(self, output: Any, capacity: int | None, init_net: Net, exit_net: Net) -> None:
        if output is not None and not isinstance(output, Writer) and not hasattr(output, "writer"):
            raise BuildError(f"A pipe writes to a writer, a dataset or a queue, not to a {type(output).__name__}.")
        if output is not None and capacity is not None:
            raise BuildError("A capacity is for the queue that a pipe makes if it has no output. Give only one.")
        self._output, self._capacity, self._nets = output, capacity, (init_net, exit_net)
        self._writer: Writer | None = None
        self.queue: Any = None

    def writer(self) -> Writer:
        if self._writer is None:
            output = Queue(self._capacity or DEFAULT_QUEUE_CAPACITY) if self._output is None else self._output
            self.queue, self._writer = (None, output) if isinstance(output, Writer) else (output, output.writer())
            self._writer.setup_ex(*self._nets)
        return self._writer


def _copying(reader: Reader, sink: _Sink) -> ExecutionStep:
    """What one thread does."""
    init_net, exit_net = Net("init"), Net("exit")
    nets, stop, record = reader.read_record_ex(init_net, exit_net)
    if record is not None:
        nets = [*nets, *sink.writer().write_record_ex(record, init_net, exit_net, stop)[0]]
    init_net.Const(False, stop)  # an earlier run of the task may have left it true
    return execution_step("thread", [init_net, execution_step("body", nets, should_stop_blob=stop), exit_net])


class Output:
    """What a processor gives: nets to run, the new record, and a blob that ends the pipe when it is true.

    Operators that the processor adds through `ops` run before those nets.
    """

    def __init__(self, nets: Any = None, record: Any = None, should_stop: Any = None) -> None:
        self.nets, self.should_stop = as_list(nets), should_stop
        self.record = None if record is None else as_record(record)


def normalize_processor_output(output: Any) -> Output:
    """From nothing, a record, nets, a record and a stop blob, or the arguments of an `Output`."""
    match output:
        case Output():
            return output
        case Field():
            return Output(record=output)
        case tuple((Field() as record, BlobReference() as should_stop)):
            return Output(record=record, should_stop=should_stop)
        case tuple():
            return Output(*output)
    return Output(output)


def make_processor(processor: Any, reader: Reader | None = None) -> Callable[[Any], Any]:
    """A function of a record. A processor's `schema_func(reader)`, if it has one, becomes its `schema()`."""
    if processor is None:
        return lambda record: record
    if isinstance(processor, Net):
        return NetProcessor(processor)
    if reader is not None and hasattr(processor, "schema_func"):
        processor.schema = lambda: processor.schema_func(reader)
    function: Callable[[Any], Any] = processor
    return function


def processor_name(processor: Any) -> str:
    """It names the task, and so the blobs that a checkpoint holds."""
    return str(getattr(processor, "name", type(processor).__name__))


class ProcessingReader(Reader):
    """Reads from another reader, and passes each batch through a processor."""

    def __init__(self, reader: Reader, processor: Any) -> None:
        super().__init__()
        self.reader, self.processor = reader, make_processor(processor, reader)

    def schema(self) -> Any:
        """Unless the processor tells it, it is known only after the first read."""
        return self.processor.schema() if self._schema is None and hasattr(self.processor, "schema") else self._schema

    def setup_ex(self, init_net: Net, finish_net: Net | None) -> None:
        self.reader.setup_ex(init_net, finish_net)

    def read_ex(self, init_net: Net, exit_net: Net) -> tuple[list[Any], Any, Any]:
        nets, stop, record = self.reader.read_record_ex(init_net, exit_net)
        with NetBuilder(_stop_blob=stop) as builder:
            output = normalize_processor_output(self.processor(record))
            for net in output.nets:
                builder.add(net)
            if output.should_stop is not None:
                builder.current_net("stop_net").Or([stop, output.should_stop], stop)
        if hasattr(self.processor, "setup"):
            init_net.add_attribute(TaskGroup.LOCAL_SETUP, self.processor)
        self._set_schema(output.record)
        return [*nets, *builder.get()], stop, None if output.record is None else output.record.field_blobs()


class NetProcessor:
    """Runs a copy of `net` in each thread, from its input record to its output record.

    Each copy has its own of the blobs that the net writes. So do its copies of `thread_init_nets`, which run first.
    """

    def __init__(
        self, net: Net, stop_signal: Any = None, thread_init_nets: Sequence[Net] | None = None, name: str | None = None
    ) -> None:
        self.net, self.thread_init_nets, self.name = net, list(thread_init_nets or ()), name or str(net)
        self._stop_signal = stop_signal
        self._blob_maps: list[dict[str, str]] = []
        self._init_nets: list[Net] = []

    def schema(self) -> Any:
        return self.net.output_record()

    def setup(self, init_net: Net) -> list[Net]:
        nets, self._init_nets = self._init_nets, []
        return nets

    def blob_maps(self) -> list[dict[str, str]]:
        """For each copy, the new name of each blob."""
        return self._blob_maps

    def __call__(self, rec: Field) -> Output:
        prefix, names = f"{NetBuilder.current().name}/", dict[str, str]()
        for net in self.thread_init_nets:
            copy, names = clone_and_bind_net(net, f"{prefix}{net}", prefix, names)
            self._init_nets.append(copy)
        copy, names = clone_and_bind_net(self.net, f"{prefix}{self.net}", prefix, names, rec)
        self._blob_maps.append(names)
        stop = self._stop_signal
        return Output(copy, copy.output_record(), stop and BlobReference(names.get(str(stop), str(stop))))
