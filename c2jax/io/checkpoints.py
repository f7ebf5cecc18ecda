"""Workspaces in databases of BlobProtos, as Caffe2's Save writes them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from c2jax.errors import BlobError, FormatError
from c2jax.io.blobs import TENSOR, Assembly, encode_blob
from c2jax.io.databases import backend
from c2jax.io.nets import load_net
from c2jax.io.pickles import read_pickle
from c2jax.proto.caffe2_pb2 import BlobProto, BlobSerializationOptions
from c2jax.values import Value, adopt
from c2jax.workspace import State, Workspace, read, unwrap, wrap

CHUNK_SIZE = 1_000_000
_CHUNK_MARK = "#%"
_NOTE = "c2jax:"  # starts the free text, which Caffe2 ignores, in the device option of a file's first tensor
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\(d|\}|c[\w.]+\n\w+\n")


def load_blobs(path: str | os.PathLike[str]) -> Workspace:
    """Read a checkpoint: a minidb, an LMDB folder, or a Detectron pickle, whatever the file's extension.

    A file that c2jax wrote also restores the random state.
    """
    path = Path(path)
    kind = kind_of(path)
    if kind == "pickle":
        return wrap(State(read_pickle(path), {}, {}))
    if kind is None:
        raise FormatError(f"{path} is {_instead(path)}")
    stored = read_checkpoint(path, kind)
    return wrap(State(stored.blobs, stored.streams, {}))


def save_blobs(workspace: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a workspace, with its random state, as a minidb that Caffe2 can load. A failure keeps the old file."""
    state = unwrap(Workspace(workspace))
    if not state.blobs:
        raise BlobError(f"The workspace has no blobs, so {path} was not written.")
    write_checkpoint(Path(path), "minidb", {name: read(state.blobs, name) for name in state.blobs}, state.streams)


def kind_of(path: Path) -> Literal["minidb", "lmdb", "pickle"] | None:
    """A minidb has no signature, but it starts with the length of a key, and no net or pickle has two zeros there."""
    if path.is_dir():
        return "lmdb" if (path / "data.mdb").is_file() else None
    with path.open("rb") as file:
        head = file.read(256)
    return "minidb" if head[2:4] == b"\0\0" else "pickle" if _PICKLE.match(head) else None


def _instead(path: Path) -> str:
    if path.is_dir():
        return "a folder. Name a file in it, or use load_model."
    try:
        load_net(path)
    except FormatError as error:
        if "NetDef" not in str(error):
            raise
        return "neither a minidb nor a pickle. It may be damaged: fetch or save it again."
    return "a net. To get the blobs of an init net, use c2jax.run(c2jax.load_net(path), {})."


def write_checkpoint(
    path: Path,
    db_type: str,
    blobs: Mapping[str, Value],
    streams: Mapping[int, Any],
    options: Sequence[BlobSerializationOptions] = (),
) -> None:
    if unfit := [name for name in blobs if not name or _CHUNK_MARK in name]:
        raise BlobError(f"Blob {unfit[0]!r} cannot be saved: a name may not be empty or hold {_CHUNK_MARK!r}.")
    random = {seed: np.asarray(stream).tolist() for seed, stream in streams.items()}
    notes = [_NOTE + json.dumps({"blobs": len(blobs), "random": random})]

    def records() -> Iterator[tuple[bytes, bytes]]:
        for name, value in blobs.items():
            for index, proto in enumerate(encode_blob(name, value, *encoding(name, options))):
                if notes and proto.type == TENSOR:
                    proto.tensor.device_detail.extra_info.append(notes.pop())
                key = f"{name}{_CHUNK_MARK}{index}" if proto.type == TENSOR else name
                yield key.encode(), proto.SerializeToString()

    backend(db_type).write(path, records())


def encoding(name: str, options: Sequence[BlobSerializationOptions]) -> tuple[int, bool]:
    """A blob's chunk size, 0 for no chunks, and whether it goes as bfloat16. The first options that match decide."""
    matching = (each for each in options if re.fullmatch(each.blob_name_regex or "(?s).*", name))
    chosen = next(matching, BlobSerializationOptions())
    return max(chosen.chunk_size or CHUNK_SIZE, 0), chosen.float_format == chosen.FLOAT_BFLOAT16


@dataclass(frozen=True)
class Stored:
    blobs: dict[str, Value]
    streams: dict[int, np.ndarray]
    names: set[str]  # of all that is in the database, wanted or not


def read_checkpoint(path: Path, db_type: str, wanted: Callable[[str], bool] = lambda name: True) -> Stored:
    assemblies: dict[str, Assembly] = defaultdict(Assembly)
    note: dict[str, Any] = {}
    names, name = set(), ""
    try:
        with closing(backend(db_type).scan(path)) as records:
            for _, key, value in records:
                names.add(name := key.decode().partition(_CHUNK_MARK)[0])
                if wanted(name):
                    proto = _parse(value)
                    assemblies[name].add(proto)
                    note |= _note(proto)
        blobs = {}
        for name in list(assemblies):
            blobs[name] = adopt(assemblies.pop(name).value())
        streams = {int(seed): np.array(bits, np.uint32).reshape(2) for seed, bits in note.get("random", {}).items()}
    except (DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{path} is not a whole checkpoint, because of blob {name!r}: {error}.") from None
    if len(names) < note.get("blobs", 0):
        raise FormatError(f"{path} is cut short: it has {len(names)} of {note['blobs']} blobs. Fetch or save it again.")
    return Stored(blobs, streams, names)


def _parse(value: bytes) -> BlobProto:
    proto = BlobProto.FromString(value)
    if not proto.type:
        raise ValueError("the record is no blob. If this is a dataset, read it with CreateDB")
    return proto


def _note(proto: BlobProto) -> dict[str, Any]:
    texts = [text for text in proto.tensor.device_detail.extra_info if str(text).startswith(_NOTE)]
    match json.loads(texts[0].removeprefix(_NOTE)) if texts else None:
        case {"blobs": int(count), "random": dict(random)}:
            return {"blobs": count, "random": random}
        case None:
            return {}
    raise ValueError("the note that c2jax left in it is damaged")
