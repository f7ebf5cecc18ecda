"""The operators that save and load blobs. They go by the blobs' names, so each takes the whole workspace."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from c2jax.errors import OperatorError, listing, near
from c2jax.io.blobs import encode_blob
from c2jax.io.checkpoints import encoding, read_checkpoint, write_checkpoint
from c2jax.io.databases import DBReader
from c2jax.io.files import locate
from c2jax.io.renamed_blobs import former_names, under_todays_names, unsaved
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.signature import Signature
from c2jax.ir.table import Action, Operator, register
from c2jax.ir.traits import Traits
from c2jax.ops.checks import require
from c2jax.proto import OperatorDef
from c2jax.proto.caffe2_pb2 import BlobSerializationOptions, SerializationOptions
from c2jax.values import Value, describe
from c2jax.workspace import State, Workspace, read, unwrap, wrap

F = TypeVar("F", bound=Callable[..., Workspace])


class WorkspaceOperator(Operator):
    """`function(workspace, op, **arguments)`. In a nested net its workspace is just its own inputs."""

    declared = Traits(host=True, unsafe=True, differentiable=False)
    signature: Signature

    def __init__(self, name: str, function: Callable[..., Workspace]) -> None:
        self.name, self.function, self.signature = name, function, Signature.of(function)

    def on_workspace(self, op: OperatorDef) -> Action:
        return partial(self.function, op=op, **self.signature.bind(op.arg))

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        arguments = {"op": deepcopy(op), **self.signature.bind(op.arg)}
        return Node(self, site, linker.read(op.input), linker.write(op.output), arguments)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        site = node.site
        blobs = unwrap(self.function(Workspace(dict(zip(site.inputs, inputs, strict=True))), **node.arguments)).blobs
        if unnamed := blobs.keys() - {*site.inputs, *site.outputs}:
            raise OperatorError(f"here it must name its outputs, such as {listing(sorted(unnamed))}")
        return [read(blobs, output) for output in site.outputs]


def _workspace_operator(name: str) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        register(WorkspaceOperator(name, function))
        return function

    return decorate


@_workspace_operator("Save")
def save(
    workspace: Workspace,
    op: OperatorDef,
    *,
    db: str,
    db_type: str,
    absolute_path: bool = False,
    strip_prefix: str = "",
    blob_name_overrides: Sequence[str] = (),
    chunk_size: int = -1,
    options: bytes = b"",
) -> Workspace:
    """Write the inputs, and the random state, to a database."""
    require(not (blob_name_overrides and strip_prefix), "it takes blob_name_overrides or strip_prefix, not both")
    names = list(blob_name_overrides) or [_stripped(name, strip_prefix) for name in op.input]
    require(len(op.input) > 0, "it needs at least one input")
    require(len(names) == len(op.input), "blob_name_overrides must have one name for each input")
    _require_distinct(names)
    state = unwrap(workspace)
    blobs = {name: read(state.blobs, blob) for name, blob in zip(names, op.input, strict=True)}
    write_checkpoint(locate(db, absolute_path), db_type, blobs, state.streams, _options(options, chunk_size))
    return workspace


@_workspace_operator("Checkpoint")
@_workspace_operator("Snapshot")
def checkpoint(
    workspace: Workspace,
    op: OperatorDef,
    *,
    db: str,
    db_type: str,
    every: int = 1,
    absolute_path: bool = False,
    strip_prefix: str = "",
    blob_name_overrides: Sequence[str] = (),
    chunk_size: int = -1,
    options: bytes = b"",
) -> Workspace:
    """Save when `every` divides the first input, the iteration, which fills the `%d` in `db`."""
    require(every > 0, "its argument 'every' must be positive, not {}", every)
    require(len(op.input) > 0, "it needs the iteration count as its first input")
    count = read(unwrap(workspace).blobs, op.input[0])
    is_count = getattr(count, "dtype", None) == np.int64 and count.size == 1
    require(is_count, "its first input must be an iteration count, one int64, not {}", describe(count))
    iteration = np.asarray(count).item()
    if iteration % every:
        return workspace
    pattern = re.sub(r"%%|(%[-+ #\d.]*)ll", lambda match: match[1] or match[0], db)  # Python's % knows no `ll`
    return save(
        workspace,
        op,
        db=pattern % ((iteration,) if "%" in pattern.replace("%%", "") else ()),
        db_type=db_type,
        absolute_path=absolute_path,
        strip_prefix=strip_prefix,
        blob_name_overrides=blob_name_overrides,
        chunk_size=chunk_size,
        options=options,
    )


@_workspace_operator("Load")
def load(
    workspace: Workspace,
    op: OperatorDef,
    *,
    db: str = "",
    dbs: Sequence[str] = (),
    db_type: str = "",
    absolute_path: bool = False,
    add_prefix: str = "",
    strip_prefix: str = "",
    load_all: bool = False,
    allow_incomplete: bool = False,
    source_blob_names: Sequence[str] = (),
) -> Workspace:
    """Read the outputs, or with `load_all` everything, from the databases named or from readers that are inputs.

    Taking all that a database holds restores the random state too.
    """
    require(not (source_blob_names and (load_all or strip_prefix)), "source_blob_names excludes load_all, strip_prefix")
    require(len(source_blob_names) in (0, len(op.output)), "source_blob_names must have one name for each output")
    _require_distinct(source_blob_names or op.output)
    targets = dict(zip(source_blob_names or op.output, op.output, strict=True))
    state = unwrap(workspace)
    sources = [_source(read(state.blobs, name)) for name in op.input]
    sources = sources or [(locate(name, absolute_path), db_type) for name in dbs or [db] if name]
    require(len(sources) > 0, "it needs the argument 'db' or 'dbs', or readers as its inputs")

    def renamed(name: str) -> str:
        return add_prefix + _stripped(name, strip_prefix)

    formers = former_names({*targets, *(state.blobs if load_all else ())})
    wanted = {*targets, *formers}
    stored = [read_checkpoint(*source, lambda name: load_all or renamed(name) in wanted) for source in sources]
    found = [(renamed(name), value) for each in stored for name, value in each.blobs.items()]
    where = ", ".join(str(path) for path, _ in sources)
    _require_distinct([name for name, _ in found], f" in {where}")
    blobs = unsaved(targets) | under_todays_names(dict(found), formers)
    if not allow_incomplete and (missing := [name for name in targets if name not in blobs]):
        there = [renamed(name) for each in stored for name in each.names]
        raise OperatorError(f"{where} lacks {listing(missing)}{near(missing[0], there)}; set allow_incomplete to go on")
    streams = {seed: x for each in stored if len(each.blobs) == len(each.names) for seed, x in each.streams.items()}
    if not load_all:  # a net may load some input anew in each step, and must not then repeat its draws
        streams = {seed: x for seed, x in streams.items() if not _is_past(state.streams.get(seed), x)}
    loaded = {targets.get(name, name): value for name, value in blobs.items() if load_all or name in targets}
    return workspace | wrap(State(loaded, streams, {}))


@_workspace_operator("GetAllBlobNames")
def get_all_blob_names(workspace: Workspace, op: OperatorDef) -> Workspace:
    """The name of every blob, its own output included."""
    require(len(op.output) == 1, "it has one output, the names")
    return workspace | {op.output[0]: sorted({*workspace, *op.output})}


@_workspace_operator("EstimateAllBlobSizes")
def estimate_all_blob_sizes(workspace: Workspace, op: OperatorDef, *, options: bytes = b"") -> Workspace:
    """The name of every blob, its own outputs included, and about how many bytes Save would write for it."""
    require(len(op.output) == 2, "it has two outputs, the names and the sizes")
    count = len({*workspace, *op.output})
    outputs = dict(zip(op.output, [np.empty(count, object), np.empty(count, np.int64)], strict=True))
    blobs, chosen = unwrap(workspace).blobs | outputs, _options(options, -1)
    sizes = [_estimate(name, value, *encoding(name, chosen)) for name, value in blobs.items()]
    return workspace | dict(zip(op.output, [list(blobs), np.array(sizes, np.int64)], strict=True))


_STORED_BYTES: Mapping[str, int] = {"int8": 2, "uint8": 2, "int16": 3, "uint16": 3, "float16": 3, "object": 50}


def _estimate(name: str, value: Value, chunk_size: int, as_bfloat16: bool) -> int:
    if not hasattr(value, "dtype"):
        return sum(proto.ByteSize() for proto in encode_blob(name, value))
    each = 2 if as_bfloat16 and value.dtype == np.float32 else _STORED_BYTES.get(value.dtype.name, value.dtype.itemsize)
    chunks = max(math.ceil(value.size / chunk_size), 1) if chunk_size else 1
    return chunks * (len(name) + 50) + value.size * each


def _options(serialized: bytes, chunk_size: int) -> list[BlobSerializationOptions]:
    """The argument `chunk_size` has -1 for the default and 0 for no chunks. The message has them the other way."""
    fallback = BlobSerializationOptions(chunk_size={-1: 0, 0: -1}.get(chunk_size, chunk_size))
    return [*SerializationOptions.FromString(serialized).options, fallback]


def _stripped(name: str, prefix: str) -> str:
    return name.split(prefix, 1)[-1] if prefix else name


def _require_distinct(names: Sequence[str], where: str = "") -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise OperatorError(f"the name {repeated[0]!r} occurs more than once{where}")


def _source(reader: Value) -> tuple[Path, str]:
    require(isinstance(reader, DBReader), "its inputs must come from CreateDB, not be {}", describe(reader))
    return Path(reader.source), reader.db_type


def _is_past(current: Any, saved: np.ndarray) -> bool:
    """Whether a random stream has been at the saved point already."""
    return current is not None and bool(current[0] == saved[0] and current[1] >= saved[1])
