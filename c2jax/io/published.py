"""Find the init nets and the predict net among the files of a published model."""

import errno
import os
import re
from collections.abc import Sequence
from pathlib import Path

from c2jax.errors import FormatError, listing
from c2jax.io.nets import Source, load_net
from c2jax.passes.dataflow import free_blobs
from c2jax.passes.roles import weights
from c2jax.proto import NetDef

_NET_LIKE = re.compile(r"init|predict|deploy|\.(pb|pbtxt|prototxt|model)$", re.IGNORECASE)


def find_nets(sources: Sequence[Source]) -> tuple[NetDef, list[NetDef]]:
    """The predict net and the init nets. An init net is one that reads nothing from outside."""
    nets: dict[str, NetDef] = {}
    for index, source in enumerate(sources):
        if isinstance(source, bytes):
            nets[f"argument {index + 1}"] = load_net(source)
        elif Path(source).is_dir():
            nets |= _in_folder(Path(source))
        elif Path(source).exists():
            nets[str(source)] = load_net(source)
        else:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(source))
    predict = [name for name, net in nets.items() if free_blobs(net)]
    if not predict:
        raise FormatError(
            f"No predict net in {listing(nets or map(str, sources))}: nothing there reads an input. Name it too."
        )
    if len(predict) > 1:
        raise FormatError(f"{listing(predict)} are all predict nets. Name one of them, and its init net.")
    net = nets.pop(predict[0])
    for name, init in nets.items():
        if init.op and not _fills_for(init, net):
            raise FormatError(f"{name} fills no blob that {predict[0]} reads. They belong to different models.")
    return net, list(nets.values())


def _fills_for(init: NetDef, net: NetDef) -> int:
    return len({name for op in init.op for name in op.output}.intersection(free_blobs(net)))


def _in_folder(folder: Path) -> dict[str, NetDef]:
    """The one predict net and the one init net of a folder, which may hold other files too."""
    nets, damaged = {}, []
    for path in sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith(".")):
        try:
            nets[path] = load_net(path)
        except FormatError as error:
            damaged += [error] if _NET_LIKE.search(path.name) or "Git LFS" in str(error) else []
    predict = _one_of([path for path, net in nets.items() if free_blobs(net)], "predict|deploy", "predict")
    inits = [path for path, net in nets.items() if net.op and not free_blobs(net)]
    if predict:
        fills = {path: _fills_for(nets[path], nets[predict]) for path in inits}
        inits = [path for path in inits if fills[path] == max(fills.values())]
    init = _one_of(inits, r"^init", "init")
    if damaged and not (predict and (init or not weights(nets[predict]))):
        raise FormatError("\n".join(map(str, damaged)))
    return {str(path): nets[path] for path in (predict, init) if path}


def _one_of(paths: list[Path], usual_name: str, role: str) -> Path | None:
    """The same net is often there twice, as `x.pb` and `x.pbtxt`."""
    paths = [path for path in paths if re.search(usual_name, path.name, re.IGNORECASE)] or paths
    distinct = {re.sub(r"\.(pb|pbtxt|prototxt)$", "", path.name, flags=re.IGNORECASE) for path in paths}
    if len(distinct) > 1:
        names = listing(path.name for path in paths)
        raise FormatError(f"{paths[0].parent} holds several {role} nets: {names}. Name the files to use.")
    return next(iter(paths), None)
