"""Readers that count, and readers that limit, delay or join others."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from c2jax.build.blobs import BlobReference
from c2jax.build.data.dataio import Reader, ReaderBuilder, as_reader
from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import execution_step
from c2jax.build.net import Net
from c2jax.build.schema import Struct
from c2jax.errors import listing

Read = tuple[list[Any], Any, Any]
"""What `read_ex` gives: nets or steps, the stop blob, and a blob for each field."""


class CounterReader(Reader):
    """Reads 0, 1, 2 and so on without end, as the field `iter`."""

    def __init__(self) -> None:
        super().__init__(Struct(("iter", np.int64)))
        self.counter = None

    def setup_ex(self, global_init_net: Net, global_finish_net: Net | None) -> None:
        self.counter = global_init_net.CreateCounter([], init_count=0)

    def read(self, read_net: Net) -> tuple[Any, Any]:
        return read_net.Const(False), [read_net.CountUp([self.counter], 1)]


class ReaderWithLimitBase(Reader):
    """Reads from another reader until that ends or a condition holds. A subclass writes the `limiter` methods."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.schema())
        self.reader, self.net = reader, Net("reader_with_limit")
        self._data_finished = BlobReference(self.net.NextName("data_finished"))

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net | None) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define setup_limiter().")

    def check_limiter_condition(self, stop_condition_net: Net) -> Any:
        """Add operators that run before each read. Returns a blob that is true once the limit is reached."""
        raise NotImplementedError(f"{type(self).__name__} must define check_limiter_condition().")

    def data_finished(self) -> BlobReference:
        """A blob that tells afterwards whether the data ran out, and not the limit."""
        return self._data_finished

    def setup_ex(self, global_init_net: Net, global_finish_net: Net | None) -> None:
        global_init_net.Const(False, self._data_finished)
        self.reader.setup_ex(global_init_net, global_finish_net)
        self.setup_limiter(global_init_net, global_finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Read:
        stop = self.check_limiter_condition(before := Net("limited_reader_condition"))
        inner, ended, fields = _read_within(self.reader, local_init_net, local_finish_net)
        self._set_schema(self.reader.schema())  # a processor may tell it only now
        after = Net("limited_reader_post")
        after.Copy(ended, stop)
        after.Or([self._data_finished, ended], self._data_finished)
        return [before, *inner, after], stop, fields


class ReaderWithLimit(ReaderWithLimitBase):
    """Reads at most `num_iter` batches each time that its task runs, over all threads. None means no limit."""

    def __init__(self, reader: Reader, num_iter: int | None = 1) -> None:
        super().__init__(reader)
        self.num_iter = num_iter
        self.counter = None if num_iter is None else BlobReference(self.net.NextName("counter"))

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net | None) -> None:
        if self.num_iter is not None:
            global_init_net.CreateCounter([], [self.counter], init_count=int(self.num_iter))

    def check_limiter_condition(self, stop_condition_net: Net) -> Any:
        net = stop_condition_net
        return net.Const(False) if self.counter is None else net.CountDown([self.counter], 1)


def CountUntil(num_iter: int) -> ReaderWithLimit:
    return ReaderWithLimit(CounterReader(), num_iter)


class ReaderWithTimeLimit(ReaderWithLimitBase):
    """Begins no read later than `duration` seconds after its task did. 0 means no limit."""

    def __init__(self, reader: Reader, duration: float | None = 0) -> None:
        super().__init__(reader)
        self.duration, self.timer = duration or 0, None

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net | None) -> None:
        if self.duration > 0:
            self.timer = global_init_net.TimerBegin([])

    def check_limiter_condition(self, stop_condition_net: Net) -> Any:
        net = stop_condition_net
        if self.timer is None:
            return net.Const(False)
        return net.GE([net.TimerGet(self.timer), net.Const(np.int64(self.duration * 1e9))])


class ReaderWithDelay(Reader):
    """Sleeps for `delay` seconds before each read."""

    def __init__(self, reader: Reader, delay: float) -> None:
        super().__init__(reader.schema())
        self.reader, self.delay = reader, delay

    def setup_ex(self, global_init_net: Net, global_finish_net: Net | None) -> None:
        self.reader.setup_ex(global_init_net, global_finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Read:
        sleep = Net("reader_delay")
        sleep.Python(lambda inputs, outputs: time.sleep(self.delay))([], [])
        nets, stop, fields = self.reader.read_ex(local_init_net, local_finish_net)
        self._set_schema(self.reader.schema())
        return [sleep, *nets], stop, fields


class CompositeReader(Reader):
    """Reads a batch from each of several readers, as the fields `names` of one record, until any of them ends."""

    def __init__(self, names: Sequence[str], readers: Sequence[Reader]) -> None:
        super().__init__(_joined(names, readers))
        self._readers = readers

    def setup_ex(self, init_net: Net, finish_net: Net | None) -> None:
        for reader in self._readers:
            reader.setup_ex(init_net, finish_net)

    def reset(self, net: Net) -> None:
        for reader in self._readers:
            reader.reset(net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Read:
        nets, fields, stop = [], [], local_init_net.Const(False)
        for reader in self._readers:
            inner, ended, found = _read_within(reader, local_init_net, local_finish_net)
            check = Net("composite_reader_stop")  # at once, or this thread would take another's part of a record
            check.Copy(ended, stop)
            nets += [*inner, check]
            fields += found
        return nets, stop, fields


class PipedReaderBuilder(ReaderBuilder):
    """Passes each reader of `builder` to `piper`, which returns another reader or a queue."""

    def __init__(self, builder: ReaderBuilder, piper: Callable[..., Any]) -> None:
        self._builder, self._piper = builder, piper

    def schema(self) -> Any:
        return self._builder.schema()

    def setup(self, **kwargs: Any) -> Any:
        return self._builder.setup(**kwargs)

    def new_reader(self, **kwargs: Any) -> Reader:
        return as_reader(self._piper(reader=self._builder.new_reader(**kwargs), **kwargs))


class CompositeReaderBuilder(ReaderBuilder):
    """Makes a `CompositeReader` from a reader of each builder."""

    def __init__(self, names: Sequence[str], reader_builders: Sequence[ReaderBuilder]) -> None:
        self._names, self._builders, self._schema = names, reader_builders, _joined(names, reader_builders)

    def schema(self) -> Any:
        return self._schema

    def setup(self, **kwargs: Any) -> dict[Any, Any]:
        """The dicts of all builders as one. Only the last gets a `limiter`, so that each record counts once."""
        unlimited = {name: value for name, value in kwargs.items() if name != "limiter"}
        merged: dict[Any, Any] = {}
        for count, builder in enumerate(self._builders, 1):
            found = builder.setup(**(kwargs if count == len(self._builders) else unlimited)) or {}
            if twice := merged.keys() & found.keys():
                raise BuildError(f"Two reader builders both set up {listing(map(str, twice))}.")
            merged |= found
        return merged

    def new_reader(self, **kwargs: Any) -> CompositeReader:
        return CompositeReader(self._names, [as_reader(builder.new_reader(**kwargs)) for builder in self._builders])


def _joined(names: Sequence[str], sources: Sequence[Any]) -> Struct:
    if len(names) != len(sources):
        raise BuildError(f"There are {len(names)} names for {len(sources)} readers. Give one for each.")
    return Struct(*((name, source.schema()) for name, source in zip(names, sources, strict=True)))


def _read_within(reader: Reader, init_net: Net, finish_net: Net) -> Read:
    """`read_ex` for a caller with a stop blob of its own. The reader's nets must still heed theirs."""
    nets, stop, fields = reader.read_ex(init_net, finish_net)
    if len(nets) > 1:
        init_net.Const(False, stop)
        nets = [execution_step("read", nets, should_stop_blob=stop, only_once=True)]
    return nets, stop, fields
