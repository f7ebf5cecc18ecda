"""Walking and renaming the operators of a NetDef."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from c2jax.ir.netdefs import nets_in
from c2jax.proto import NetDef, OperatorDef

Version = tuple[str, int]
Ssa = list[tuple[list[Version], list[Version]]]

_RECURRENT_BLOB_LISTS = ("link_internal", "link_external", "recurrent_states", "alias_src", "alias_dst")


def subnets(op: OperatorDef) -> Iterator[NetDef]:
    for argument in op.arg:
        yield from [argument.n] if argument.HasField("n") else argument.nets


def rename(net: NetDef, new_name: Callable[[str], str]) -> None:
    """Rename the blobs of a net in place, also in the nets that its operators carry."""
    for names in [net.external_input, net.external_output]:
        names[:] = map(new_name, list(names))
    for op in net.op:
        rename_operator(op, new_name)


def rename_operator(op: OperatorDef, new_name: Callable[[str], str]) -> None:
    for names in [op.input, op.output, op.control_input]:
        names[:] = map(new_name, list(names))
    rename_arguments(op, new_name)


def rename_arguments(op: OperatorDef, new_name: Callable[[str], str]) -> None:
    for argument in op.arg if op.type.startswith("RecurrentNetwork") else ():
        if argument.name in _RECURRENT_BLOB_LISTS:
            argument.strings[:] = [new_name(name.decode()).encode() for name in argument.strings]
        elif argument.name == "timestep":
            argument.s = new_name(argument.s.decode()).encode()
        elif argument.name == "step_net" and argument.HasField("s"):
            argument.n.CopyFrom(nets_in(argument)[0])
            argument.ClearField("s")
    # A net that comes with `inner_blobs` has a workspace of its own, which the operator binds by position.
    if all(argument.name != "inner_blobs" for argument in op.arg):
        for inner in subnets(op):
            rename(inner, new_name)


def remap_input(op: OperatorDef, blob_name_remapping: Mapping[str, str]) -> None:
    op.input[:] = [str(blob_name_remapping.get(name, name)) for name in op.input]


def get_ssa(net: Any, blob_versions: dict[str, int] | None = None) -> tuple[Ssa, dict[str, int]]:
    """The versions that each operator reads and writes, and the last version of each blob. Inputs have version 0."""
    versions = {} if blob_versions is None else blob_versions
    if isinstance(net, list):
        return [get_ssa(each, versions) for each in net], versions  # type: ignore[misc]
    net = net.Proto() if hasattr(net, "Proto") else net
    for name in net.external_input:
        versions.setdefault(name, 0)
    ssa = []
    for op in net.op:
        inputs = [(name, versions.setdefault(name, 0)) for name in op.input]
        for name in op.output:
            versions[name] = versions.get(name, 0) + 1
        ssa.append((inputs, [(name, versions[name]) for name in op.output]))
    return ssa, versions


class OpSSA(NamedTuple):
    op: OperatorDef
    in_versions: dict[str, int]
    out_versions: dict[str, int]


class IR:
    """The versions that each operator reads and writes, in the form that TensorBoard's exporters take.

    Unlike in `get_ssa`, a blob's first version is 0 even if an operator writes it. `frontier` has the last ones.
    """

    def __init__(self, operators: Iterable[OperatorDef]) -> None:
        self.ssa: list[OpSSA] = []
        self.frontier: dict[str, int] = {}
        for op in operators:
            read = {name: self.frontier.setdefault(name, 0) for name in op.input}
            written = {name: self.frontier.get(name, -1) + 1 for name in op.output}
            self.frontier |= written
            self.ssa.append(OpSSA(op, read, written))


def get_undefined_blobs(ssa: Ssa) -> set[str]:
    return {name for inputs, _ in ssa for name, version in inputs if not version}


def get_output_producers(ssa: Ssa) -> dict[Version, int]:
    return {output: index for index, (_, outputs) in enumerate(ssa) for output in outputs}


def get_op_ids_in_path(
    ssa: Ssa, blob_versions: Mapping[str, int], inputs: Iterable[Any], outputs: Iterable[Any]
) -> list[int]:
    """The operators that compute `outputs` from `inputs`."""
    given, live = ({(str(name), blob_versions[str(name)]) for name in names} for names in (inputs, outputs))
    path = []
    for index, (reads, writes) in reversed(list(enumerate(ssa))):
        if any(version in live and version not in given for version in writes):
            path.append(index)
            live.update(reads)
    return path[::-1]


def boundary(ops: Sequence[OperatorDef]) -> tuple[list[str], list[str]]:
    """The blobs that the operators read before they write them, and those that they write and never read."""
    inputs: dict[str, None] = {}
    written: dict[str, None] = {}
    for op in ops:
        inputs |= {name: None for name in op.input if name not in written}
        written |= dict.fromkeys(op.output)
    read = {name for op in ops for name in op.input}
    return list(inputs), [name for name in written if name not in read]
