"""Datasets held in the workspace, a blob for each field, with their readers and writers."""

from collections.abc import Sequence
from typing import Any

from c2jax.build.data.dataio import Reader, Writer
from c2jax.build.execution.plans import ExecutionStep, execution_step
from c2jax.build.net import Net
from c2jax.build.schema import Field, InitEmptyRecord, SchemaError, from_blob_list, from_column_list
from c2jax.build.scopes import NameScope


class Dataset:
    """`fields` is a schema or a list of column names. A record brings its blobs along as the content."""

    def __init__(self, fields: Field | Sequence[str], name: str | None = None) -> None:
        self.schema = fields if isinstance(fields, Field) else from_column_list(list(fields))
        self.fields, self.field_types = self.schema.field_names(), self.schema.field_types()
        self.name = name or "dataset"
        self.field_blobs = self.schema.field_blobs() if self.schema.has_blobs() else None

    def init_empty(self, init_net: Net) -> None:
        """Add operators that make the fields, with no records."""
        self.field_blobs = InitEmptyRecord(init_net, self.schema.clone_schema()).field_blobs()

    def field_names(self) -> list[str]:
        return self.fields

    def get_blobs(self) -> list[Any]:
        if self.field_blobs is None:
            raise SchemaError(f"Dataset {self.name!r} has no blobs yet. Call its init_empty first.")
        return self.field_blobs

    def content(self) -> Field:
        """The record of the blobs that hold all of it."""
        return from_blob_list(self.schema, self.get_blobs())

    def trim(self, net: Net, multiple_of: int) -> None:
        """Add an operator that drops the last records, until their number is a multiple of `multiple_of`."""
        net.TrimDataset(self.get_blobs(), self.get_blobs(), fields=self.fields, multiple_of=multiple_of)

    def reader(
        self,
        init_net: Net | None = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        enforce_batch_size: bool = False,
    ) -> Reader:
        """Reads the records in their order."""
        options = {"batch_size": batch_size, "enforce_batch_size": enforce_batch_size}
        return _CursorReader(self, init_net, cursor_name, options)

    def random_reader(
        self,
        init_net: Net | None = None,
        indices: Any = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        loop_over: bool = False,
        enforce_batch_size: bool = False,
    ) -> "_RandomReader":
        """Reads the records in the order of the blob `indices`, or of its `sort_and_shuffle`."""
        options = {"batch_size": batch_size, "enforce_batch_size": enforce_batch_size, "loop_over": loop_over}
        reader = _RandomReader(self, init_net, cursor_name, options)
        reader.indices = indices
        return reader

    def writer(self, init_net: Net | None = None) -> Writer:
        """Appends records, once it has checked that their fields fit together."""
        return _Appender(self, init_net)


def execution_step_with_progress(name: str, init_net: Net, substeps: Any, rows_read: Any) -> ExecutionStep:
    """A step that runs `substeps` side by side, and prints the blob `rows_read` every five seconds."""
    report = Net("report_net")
    report.Print([rows_read], [])
    return execution_step(name, substeps, report_net=report, report_interval=5, concurrent_substeps=True)


class _CursorReader(Reader):
    def __init__(self, dataset: Dataset, init_net: Net | None, name: str | None, options: dict[str, Any]) -> None:
        super().__init__(dataset.content())
        self.dataset, self.name, self._options = dataset, name or f"{dataset.name}_cursor", options
        self.cursor = None
        if init_net is not None:
            self.setup_ex(init_net, None)

    def setup_ex(self, init_net: Net, finish_net: Net | None) -> None:
        if self.cursor is None:
            self.cursor = init_net.CreateTreeCursor([], init_net.NextScopedBlob(self.name), fields=self.dataset.fields)

    def reset(self, net: Net) -> None:
        net.ResetCursor(self._inputs()[:1], [])

    def read(self, read_net: Net) -> tuple[Any, Any]:
        return self._read(read_net, "ReadNextBatch")

    def _inputs(self, *between: Any) -> list[Any]:
        return [_made(self.cursor, "an init net, or a call of setup_ex"), *between, *self.dataset.get_blobs()]

    def _read(self, net: Net, op_type: str, *between: Any) -> tuple[Any, Any]:
        with NameScope(net.NextName(self.name)):
            made = getattr(net, op_type)(self._inputs(*between), self.dataset.fields, **self._options)
            fields = list(made) if isinstance(made, tuple) else [made]
            return net.IsEmpty([fields[0]]), fields


class _RandomReader(_CursorReader):
    indices = offsets = None

    def computeoffset(self, net: Net) -> None:
        """Add operators that find where each record starts. They must run before the first read."""
        self.reset(net)
        self.offsets = net.ComputeOffset(self._inputs(), net.NextScopedBlob("offsets"))

    def sort_and_shuffle(
        self, net: Net, sort_by_field: str | None = None, shuffle_size: int = 1, batch_size: int = 1
    ) -> None:
        """Add operators that choose the order of reading."""
        fields = self.dataset.fields
        if sort_by_field and sort_by_field not in fields:
            raise SchemaError(f"Dataset {self.dataset.name!r} has no field {sort_by_field!r}. It has {fields}.")
        self.reset(net)
        self.indices = net.SortAndShuffle(
            self._inputs(),
            net.NextScopedBlob("indices"),
            sort_by_field_idx=fields.index(sort_by_field) if sort_by_field else -1,
            shuffle_size=shuffle_size,
            batch_size=batch_size,
        )

    def read(self, read_net: Net) -> tuple[Any, Any]:
        order = _made(self.indices, "indices, or a call of sort_and_shuffle")
        return self._read(read_net, "ReadRandomBatch", order, _made(self.offsets, "a call of computeoffset"))


class _Appender(Writer):
    def __init__(self, dataset: Dataset, init_net: Net | None) -> None:
        self.dataset, self.mutex = dataset, None
        if init_net is not None:
            self.setup_ex(init_net, None)

    def setup_ex(self, init_net: Net, finish_net: Net | None) -> None:
        self.mutex = self.mutex or init_net.CreateMutex([])

    def write(self, writer_net: Net, fields: Any) -> None:
        mutex, blobs = _made(self.mutex, "an init net, or a call of setup_ex"), self.dataset.get_blobs()
        writer_net.CheckDatasetConsistency(list(fields), [], fields=self.dataset.fields)
        writer_net.AtomicAppend([mutex, *blobs, *fields], blobs)


def _made(blob: Any, need: str) -> Any:
    if blob is None:
        raise SchemaError(f"This reader or writer first needs {need}.")
    return blob
