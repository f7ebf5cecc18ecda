"""Readers and writers: objects that add to a net the operators which move one batch of records."""

from typing import Any

from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import ExecutionStep, execution_step
from c2jax.build.net import Net
from c2jax.build.schema import Field, data_type_for_dtype, from_blob_list


class Reader:
    """A source of batches. A subclass writes `read`."""

    def __init__(self, schema: Field | None = None) -> None:
        self._schema = schema

    def schema(self) -> Any:
        return self._schema

    def _set_schema(self, schema: Field | None) -> None:
        self._schema = schema

    def setup_ex(self, init_net: Net, finish_net: Net | None) -> None:
        """Add what must run once before the first read, and once after the last."""

    def read(self, read_net: Net) -> tuple[Any, Any]:
        """Add operators that read a batch. Returns a blob that is true at the end, and a blob for each field."""
        raise NotImplementedError(f"{type(self).__name__} must define read().")

    def reset(self, net: Net) -> None:
        """Add operators that go back to the start."""
        raise NotImplementedError(f"A {type(self).__name__} cannot be reset. Make a new one.")

    def read_record(self, read_net: Net) -> tuple[Any, Any]:
        """`read`, with the fields as a record if the reader has a schema."""
        should_stop, fields = self.read(read_net)
        return should_stop, self._as_record(fields)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> tuple[list[Any], Any, Any]:
        """`read` into new nets or steps, which come first in the result. Look at the stop blob after each."""
        net = Net("reader_body")
        return [net], *self.read(net)

    def read_record_ex(self, local_init_net: Net, local_finish_net: Net) -> tuple[list[Any], Any, Any]:
        nets, should_stop, fields = self.read_ex(local_init_net, local_finish_net)
        return nets, should_stop, self._as_record(fields)

    def execution_step(
        self, reader_net_name: str | None = None, external_should_stop: Any = None
    ) -> tuple[ExecutionStep, Any]:
        """A step that reads batch after batch, and their record. Add to it the nets that use a batch."""
        net = Net(reader_net_name or "reader")
        should_stop, record = self.read_record(net)
        if external_should_stop is not None:
            should_stop = net.Or([external_should_stop, should_stop])
        return execution_step(f"{reader_net_name}_step", net, should_stop_blob=should_stop), record

    def _as_record(self, fields: Any) -> Any:
        return fields if self._schema is None or fields is None else from_blob_list(self._schema, fields)


class Writer:
    """A place for batches. A subclass writes `write`."""

    _schema: Field | None = None

    def schema(self) -> Any:
        return self._schema

    def setup_ex(self, init_net: Net, finish_net: Net | None) -> None:
        """Add what must run once before the first write, and once after the last."""

    def write(self, writer_net: Net, fields: Any) -> None:
        """Add operators that write a batch, given as a blob for each field."""
        raise NotImplementedError(f"{type(self).__name__} must define write().")

    def write_record(self, writer_net: Net, fields: Any) -> None:
        """`write` for a record."""
        if isinstance(fields, Field):
            self._schema, fields = fields, fields.field_blobs()
        self.write(writer_net, fields)

    def write_ex(self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any) -> list[Net]:
        """`write` into new nets. They may set `stop_blob`, if nothing more can be written."""
        self.write(net := Net("write_net"), fields)
        return [net]

    def write_record_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any = None
    ) -> tuple[list[Net], Any]:
        if isinstance(fields, Field):
            self._schema, fields = fields, fields.field_blobs()
        stop_blob = local_init_net.Const(False) if stop_blob is None else stop_blob
        return self.write_ex(fields, local_init_net, local_finish_net, stop_blob), stop_blob

    def commit(self, finish_net: Net) -> None:
        """Add what must run after the last write."""


class Pipe:
    """Something that tasks both write to and read from. Its `setup` runs once, before the tasks that use it."""

    def __init__(self, schema: Field | None = None, obj_key: str | None = None) -> None:
        self._schema, self._obj_key = schema, obj_key
        self._num_readers = self._num_writers = 0

    def schema(self) -> Any:
        return self._schema

    def setup(self, global_init_net: Net) -> None:
        """Add the operators that make it."""

    def reader(self) -> Reader:
        raise NotImplementedError(f"{type(self).__name__} must define reader().")

    def writer(self) -> Writer:
        raise NotImplementedError(f"{type(self).__name__} must define writer().")

    def num_readers(self) -> int:
        return self._num_readers

    def num_writers(self) -> int:
        return self._num_writers

    def _new_reader(self, reader_init_net: Net) -> None:
        self._num_readers += 1
        self._ask_for_setup(reader_init_net)

    def _new_writer(self, writer_schema: Field | None, writer_init_net: Net) -> None:
        self._num_writers += 1
        self._schema = writer_schema if self._schema is None else self._schema
        self._ask_for_setup(writer_init_net)

    def _ask_for_setup(self, net: Net) -> None:
        if self._obj_key is not None:
            net.add_attribute(self._obj_key, self)


class ReaderBuilder:
    """Makes readers of one source, for example one for each node."""

    def schema(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define schema().")

    def setup(self, **kwargs: Any) -> Any:
        """Prepare the source, once before all calls of `new_reader`."""
        raise NotImplementedError(f"{type(self).__name__} must define setup().")

    def new_reader(self, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define new_reader().")


def as_reader(source: Any) -> Reader:
    """A reader as it is, or that of a dataset or a queue."""
    if isinstance(source, Reader):
        return source
    if not hasattr(source, "reader"):
        raise BuildError(f"Records come from a reader, a dataset or a queue, not from a {type(source).__name__}.")
    reader: Reader = source.reader()
    return reader


class TextFileReader(Reader):
    """Reads lines of tab-separated fields, one for each column of `schema`."""

    def __init__(self, init_net: Net, filename: str, schema: Field, num_passes: int = 1, batch_size: int = 1) -> None:
        super().__init__(schema)
        types = [data_type_for_dtype(dtype) for dtype in schema.field_types()]
        self._handle = init_net.CreateTextFileReader([], filename=filename, num_passes=num_passes, field_types=types)
        self._batch_size = batch_size

    def read(self, net: Net) -> tuple[Any, Any]:
        made = net.TextFileReaderRead([self._handle], len(self.schema().field_names()), batch_size=self._batch_size)
        fields = made if isinstance(made, tuple) else (made,)
        return net.IsEmpty([fields[0]], net.NextName("should_stop")), fields
