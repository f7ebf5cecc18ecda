"""The half of `Net` that keeps track of its blobs: what is defined, what comes in and what goes out."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from c2jax.build import reruns
from c2jax.build.blobs import BlobReference, ScopedBlobReference, ScopedName, free_name
from c2jax.build.errors import BuildError
from c2jax.build.scopes import NameScope
from c2jax.errors import MissingBlobError, near
from c2jax.proto import NetDef, OperatorDef

if TYPE_CHECKING:
    from c2jax.build.net import Net


@reruns.tracked
class NetInterface:
    def __init__(self, net: NetDef) -> None:
        self._net = net
        self._defined: set[str] | None = None  # None once the NetDef may have been edited from outside
        self._reserved: set[str] = set()
        self._input_record: Any = None
        self._output_record: Any = None

    def Name(self) -> str:
        return self._net.name

    def Proto(self) -> NetDef:
        """The NetDef itself, which may be edited."""
        self._InvalidateLookupTables()
        return self._net

    def _InvalidateLookupTables(self) -> None:
        self._defined = None

    def _CheckLookupTables(self) -> None:
        if self._defined not in (None, self._scan()):
            raise BuildError(f"Net {self.Name()!r} was edited through a NetDef kept from earlier. Call Proto() anew.")

    def _scan(self) -> set[str]:
        return {*self._net.external_input, *(name for op in self._net.op for name in op.output)}

    def _definitions(self) -> set[str]:
        if self._defined is None:
            self._defined = self._scan()
        return self._defined

    def _blob(self, name: Any) -> BlobReference:
        return BlobReference(name, cast("Net", self))

    def extend_ops(self, new_ops: Iterable[OperatorDef]) -> None:
        new_ops = list(new_ops)
        self._net.op.extend(new_ops)
        if self._defined is not None:
            self._defined.update(name for op in new_ops for name in op.output)

    _ExtendOps = extend_ops

    def BlobIsDefined(self, blob: Any) -> bool:
        """Whether the blob is an external input or some operator's output."""
        return str(blob) in self._definitions()

    def UsesBlob(self, blob: Any) -> bool:
        return self.is_external_input(blob) or any(str(blob) in op.input for op in self._net.op)

    def UsedBlobNames(self) -> set[str]:
        return {*self._scan(), *self._net.external_output, *(name for op in self._net.op for name in op.input)}

    def GetBlobRef(self, blob_name: Any) -> BlobReference:
        if not self.BlobIsDefined(name := str(blob_name)):
            raise MissingBlobError(f"Net {self.Name()!r} does not define {name!r}{near(name, self._definitions())}.")
        return self._blob(name)

    def NextBlob(self, prefix: Any = "unnamed") -> BlobReference:
        """A blob that this net has neither used nor handed out: `prefix`, or else `prefix_auto_0` and so on."""
        name = free_name(str(prefix), lambda name: name in self._reserved or self.BlobIsDefined(name))
        self._reserved.add(name)
        return self._blob(name)

    def NextScopedBlob(self, prefix: Any = "unnamed") -> BlobReference:
        return self.NextBlob(ScopedName(prefix))

    @property
    def external_inputs(self) -> list[BlobReference]:
        return list(map(self._blob, self._net.external_input))

    @property
    def external_outputs(self) -> list[BlobReference]:
        return list(map(self._blob, self._net.external_output))

    def is_external_input(self, blob: Any) -> bool:
        return self.BlobIsDefined(blob) and str(blob) in self._net.external_input

    def AddExternalInputs(self, *inputs: Any) -> Any:
        """Declare inputs, by their full names. One comes back as a reference, several as a list."""
        names = list(map(str, inputs))
        for index, name in enumerate(names):
            if self.is_external_input(name) or name in names[:index]:
                raise BuildError(f"Net {self.Name()!r} already has an input named {name!r}.")
        self._net.external_input.extend(names)
        self._definitions().update(names)
        return self._blob(names[0]) if len(names) == 1 else list(map(self._blob, names))

    AddExternalInput = AddExternalInputs

    def AddExternalOutputs(self, *outputs: Any) -> None:
        for name in map(str, outputs):
            if not self.BlobIsDefined(name):
                raise BuildError(f"Net {self.Name()!r} has no blob {name!r}{near(name, self._definitions())}.")
        self._net.external_output.extend(map(str, outputs))

    AddExternalOutput = AddExternalOutputs

    def AddScopedExternalInputs(self, *inputs: Any) -> list[BlobReference]:
        blobs = self.AddExternalInputs(*map(ScopedName, inputs))
        return blobs if isinstance(blobs, list) else [blobs]

    def AddScopedExternalOutputs(self, *outputs: Any) -> None:
        self.AddExternalOutputs(*map(ScopedBlobReference, outputs))

    def input_record(self) -> Any:
        return self._input_record

    def output_record(self) -> Any:
        return self._output_record

    def set_input_record(self, input_record: Any) -> Any:
        """Declare a schema's blobs as the net's inputs. A schema without blobs gets new ones."""
        _require_same(self._input_record, input_record, "input")
        if not input_record.has_blobs():
            with NameScope(self.Name()):
                input_record = _schema().NewRecord(self, input_record)
        self._input_record = input_record
        for blob in input_record.field_blobs():
            if not self.is_external_input(blob):
                self.AddExternalInput(blob)
        return input_record

    def set_output_record(self, record: Any) -> None:
        _require_same(self._output_record, record, "output")
        self._declare_outputs(record)
        self._output_record = record

    def AppendOutputRecordField(self, field_name: str, record: Any) -> None:
        if self._output_record is None:
            raise BuildError(f"Net {self.Name()!r} has no output record to add to. Call set_output_record first.")
        self._declare_outputs(record)
        self._output_record += _schema().Struct((field_name, record))

    def _declare_outputs(self, record: Any) -> None:
        names = dict.fromkeys(map(str, record.field_blobs()))
        self.AddExternalOutputs(*(name for name in names if name not in self._net.external_output))

    def recover_input_record_by_prefix(self, prefix: str) -> None:
        if (record := self._recover(self._net.external_input, prefix)) is not None:
            self.set_input_record(record)

    def recover_output_record_by_prefix(self, prefix: str) -> None:
        if (record := self._recover(self._net.external_output, prefix)) is not None:
            self.set_output_record(record)

    def _recover(self, names: Iterable[str], prefix: str) -> Any:
        """The record whose fields are the names that start with `prefix`, less that prefix."""
        fields = {name.removeprefix(prefix): self._blob(name) for name in names if name.startswith(prefix)}
        return _schema().from_column_list(list(fields), col_blobs=list(fields.values())) if fields else None

    def _copy_records(self, other: "NetInterface", remap: Mapping[str, str]) -> None:
        def copy(record: Any) -> Any:
            blobs = [self._blob(remap.get(str(blob), blob)) for blob in record.field_blobs()]
            return _schema().from_blob_list(record, blobs)

        records = (other._input_record, other._output_record)
        self._input_record, self._output_record = (None if record is None else copy(record) for record in records)


def _require_same(old: Any, new: Any, side: str) -> None:
    if old is not None and not (new.has_blobs() and set(old.field_blobs()) == set(new.field_blobs())):
        raise BuildError(f"The net already has an {side} record with other blobs.")


def _schema() -> Any:
    """Imported late, because schemas build nets."""
    return import_module("c2jax.build.schema")
