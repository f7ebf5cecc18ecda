"""Find the predict net and its weights among the files of a published model."""

import errno
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from google.protobuf.message import DecodeError

from c2jax.errors import FormatError, listing
from c2jax.io.checkpoints import kind_of, load_blobs
from c2jax.io.databases import minidb
from c2jax.io.nets import Source, load_net
from c2jax.io.predictors import CONSTANTS, Published, unpack_predictor
from c2jax.ir.netdefs import free_blobs
from c2jax.ir.roles import weights
from c2jax.proto import NetDef
from c2jax.proto.caffe2_pb2 import BlobProto
from c2jax.values import Value
from c2jax.workspace import unwrap

_NET_LIKE = re.compile(r"init|predict|deploy|\.(pb|pbtxt|prototxt|model)$", re.IGNORECASE)
_RANDOM_FILLS = {"GaussianFill", "MSRAFill", "UniformFill", "XavierFill"}
_DEVICE_SCOPE = re.compile(r"^gpu_\d+/")


def find_model(sources: Sequence[Source | NetDef], inputs: Collection[str] = ()) -> Published:
    """An init net is one that reads nothing from outside. Weights named in `inputs` need not be in the files."""
    nets, stores = _read(sources)
    predictors = {
        name: unpack_predictor(Path(name), stores.pop(name))
        for name in list(stores)
        if CONSTANTS.META_NET_DEF in stores[name]
    }
    predictors |= {name: Published(nets.pop(name)) for name in list(nets) if free_blobs(nets[name])}
    if not predictors:
        raise FormatError(
            f"No predict net in {listing([*nets, *stores] or map(str, sources))}: nothing there reads an input. "
            "Name it too."
        )
    if len(predictors) > 1:
        raise FormatError(f"{listing(predictors)} are all predict nets. Name one of them, and its init net.")
    ((predict, found),) = predictors.items()
    stored = {name: _read_by(found.net, blobs) for name, blobs in stores.items()}
    foreign = [name for name, init in nets.items() if init.op and not _fills_for(init, found.net)]
    if foreign := foreign + [name for name, blobs in stored.items() if not blobs]:
        raise FormatError(f"{foreign[0]} fills no blob that {predict} reads. They belong to different models.")
    blobs = {name: value for each in (found.blobs, *stored.values()) for name, value in each.items()}
    found = replace(found, inits=[*found.inits, *nets.values()], blobs=blobs)
    if stored and (missing := _unfilled(found, inputs)):
        raise FormatError(
            f"{predict} needs the weights {listing(missing)}, which are not in {listing(stored)}. "
            "The file may be cut short or belong to another model. To feed them yourself, name them as inputs."
        )
    return found


def _read(sources: Sequence[Source | NetDef]) -> tuple[dict[str, NetDef], dict[str, dict[str, Value]]]:
    """The nets and the files of blobs, by name."""
    nets: dict[str, NetDef] = {}
    stores: list[Path] = []
    for index, source in enumerate(sources):
        if isinstance(source, bytes | NetDef):
            nets[f"argument {index + 1}"] = source if isinstance(source, NetDef) else load_net(source)
        elif not (path := Path(source)).exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(source))
        elif (path.is_file() or path.is_dir()) and kind_of(path):  # a pipe can be read only once
            stores.append(path)
        elif path.is_dir():
            found, store = _in_folder(path)
            nets |= found
            stores += [store] if store else []
        else:
            nets[str(source)] = load_net(source)
    return nets, {str(path): unwrap(load_blobs(path)).blobs for path in stores}


def _read_by(net: NetDef, blobs: Mapping[str, Value]) -> dict[str, Value]:
    """A checkpoint also holds the optimizer's state. And Detectron saves `gpu_0/w` as `w`."""
    keys = {name: name if name in blobs else _DEVICE_SCOPE.sub("", name) for name in free_blobs(net)}
    return {name: blobs[key] for name, key in keys.items() if key in blobs}


def _unfilled(found: Published, inputs: Collection[str]) -> list[str]:
    filled = {*found.blobs, *inputs, *(name for init in found.inits for op in init.op for name in op.output)}
    return sorted(weights(found.net).intersection(free_blobs(found.net)) - filled)


def _fills_for(init: NetDef, net: NetDef) -> int:
    return len({name for op in init.op for name in op.output}.intersection(free_blobs(net)))


def _draws_weights(init: NetDef, net: NetDef) -> bool:
    return not weights(net).isdisjoint(name for op in init.op if op.type in _RANDOM_FILLS for name in op.output)


def _in_folder(folder: Path) -> tuple[dict[str, NetDef], Path | None]:
    """The one predict net and the one init net of a folder, which may hold other files too.

    A checkpoint stands in where the init net is lacking or draws the weights at random, as one for training does.
    A predictor file stands in where the predict net is lacking.
    """
    nets, stores, damaged = {}, [], []
    for path in sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith(".")):
        try:
            if kind_of(path):
                stores.append(path)
            else:
                nets[path] = load_net(path)
        except FormatError as error:
            damaged += [error] if _NET_LIKE.search(path.name) or "Git LFS" in str(error) else []
    predict = _one_of([path for path, net in nets.items() if free_blobs(net)], "predict|deploy", "predict nets")
    inits = [path for path, net in nets.items() if net.op and not free_blobs(net)]
    if predict:
        fills = {path: _fills_for(nets[path], nets[predict]) for path in inits}
        inits = [path for path in inits if fills[path] == max(fills.values())]
    init = _one_of(inits, r"^init", "init nets")
    roles = {path: _role(path) for path in stores}
    if predict and init and "weights" in roles.values() and _draws_weights(nets[init], nets[predict]):
        init = None
    if predict and (init or not weights(nets[predict])):
        return {str(path): nets[path] for path in (predict, init) if path}, None
    store = _one_of([path for path in stores if roles[path] == "weights"], "final", "weight files") if predict else None
    if not store and (whole := _one_of([p for p in stores if roles[p] == "predictor"], "predict|deploy", "predictors")):
        return {}, whole
    if damaged:
        raise FormatError("\n".join(map(str, damaged)))
    return {str(path): nets[path] for path in (predict, init) if path}, store


def _role(path: Path) -> str:
    """What a pickle or a minidb is, by its first record."""
    if kind_of(path) == "pickle":
        return "weights"
    try:
        with closing(minidb.scan(path)) as records:
            _, key, value = next(records)
        is_blob = bool(BlobProto.FromString(value).type)
    except (DecodeError, FormatError):  # other binary files can start as a minidb does
        return "weights" if path.suffix in (".minidb", ".db") else "other"
    return "predictor" if key.decode("latin1") == CONSTANTS.META_NET_DEF else "weights" if is_blob else "other"


def _one_of(paths: list[Path], usual_name: str, role: str) -> Path | None:
    """The same net is often there twice, as `x.pb` and `x.pbtxt`."""
    paths = [path for path in paths if re.search(usual_name, path.name, re.IGNORECASE)] or paths
    distinct = {re.sub(r"\.(pb|pbtxt|prototxt)$", "", path.name, flags=re.IGNORECASE) for path in paths}
    if len(distinct) > 1:
        names = listing(path.name for path in paths)
        raise FormatError(f"{paths[0].parent} holds several {role}: {names}. Name the files to use.")
    return next(iter(paths), None)
