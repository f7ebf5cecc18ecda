"""Workspaces in databases of BlobProtos, as Caffe2's Save writes them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from c2jax.errors import BlobError, FormatError
from c2jax.io.blobs import TENSOR, Assembly, encode_blob
from c2jax.io.checksums import verify_checksum, with_checksum
from c2jax.io.databases import backend, lmdb_backend
from c2jax.io.nets import load_net
from c2jax.io.pickles import read_pickle
from c2jax.proto.caffe2_pb2 import BlobProto, BlobSerializationOptions
from c2jax.values import Value, adopt
from c2jax.workspace import State, Workspace, read, unwrap, wrap

CHUNK_SIZE = 1_000_000
_CHUNK_MARK = "#%"
_OLD_NOTE = "c2jax:"  # files without checksums have their note after this, in the device option of the first tensor
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\(d|\}|c[\w.]+\n\w+\n")


def load_blobs(path: str | os.PathLike[str]) -> Workspace:
    """Read a checkpoint: a minidb, an LMDB or LevelDB folder, or a Detectron pickle, whatever the file's extension.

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


def kind_of(path: Path) -> Literal["minidb", "lmdb", "leveldb", "pickle"] | None:
    """A minidb has no signature, but it starts with the length of a key, and no net or pickle has two zeros there."""
    if path.is_dir():
        return "lmdb" if (path / "data.mdb").is_file() else "leveldb" if (path / "CURRENT").is_file() else None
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
    # Every record has the count, so that it shows whichever ones are lost.
    notes = chain([{"blobs": len(blobs), "random": random}], repeat({"blobs": len(blobs), "random": {}}))

    def records() -> Iterator[tuple[bytes, bytes]]:
        for name, value in blobs.items():
            for index, proto in enumerate(encode_blob(name, value, *encoding(name, options))):
                key = (f"{name}{_CHUNK_MARK}{index}" if proto.type == TENSOR else name).encode()
                yield key, with_checksum(key, proto.SerializeToString(), json.dumps(next(notes), separators=(",", ":")))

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
    random: dict[str, Any] = {}
    names, name, count = set(), "", 0
    if (store := backend(db_type)) is lmdb_backend:  # checksums cover all of a minidb, but not the pages of a tree
        lmdb_backend.verify(path)
    try:
        with closing(store.scan(path)) as records:
            for _, key, value in records:
                names.add(name := key.decode().partition(_CHUNK_MARK)[0])
                note = verify_checksum(key, value)  # of every record, since a damaged name is never a wanted one
                if wanted(name):
                    proto = _parse(value)
                    assemblies[name].add(proto)
                    note = note or _old_note(proto)
                if note:
                    claimed, drawn = _read_note(note)
                    count, random = max(count, claimed), random | drawn
        blobs = {}
        for name in list(assemblies):
            blobs[name] = adopt(assemblies.pop(name).value())
        streams = {int(seed): np.array(bits, np.uint32).reshape(2) for seed, bits in random.items()}
    except (DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{path} is not a whole checkpoint, because of blob {name!r}: {error}.") from None
    if not names:
        raise FormatError(f"{path} holds no blobs. Its first save may have failed: save it again.")
    if len(names) < count:
        raise FormatError(f"{path} is cut short: it has {len(names)} of {count} blobs. Fetch or save it again.")
    return Stored(blobs, streams, names)


def _parse(value: bytes) -> BlobProto:
    proto = BlobProto.FromString(value)
    if not proto.type:
        raise ValueError("the record is no blob. If this is a dataset, read it with CreateDB")
    return proto


def _old_note(proto: BlobProto) -> str | None:
    texts = (text for text in proto.tensor.device_detail.extra_info if str(text).startswith(_OLD_NOTE))
    return next((text.removeprefix(_OLD_NOTE) for text in texts), None)


def _read_note(note: str) -> tuple[int, dict[str, Any]]:
    """The number of blobs that were saved, and random streams by their seeds."""
    match json.loads(note):
        case {"blobs": int(count), "random": dict(random)}:
            return count, random
    raise ValueError("the note that c2jax left in it is damaged")
