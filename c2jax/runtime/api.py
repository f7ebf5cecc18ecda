"""Running a net on a workspace."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from c2jax.devices import Device
from c2jax.errors import MissingBlobError, OperatorError, listing, near
from c2jax.kernels.target import TARGET, Precision, targeting
from c2jax.proto import NetDef
from c2jax.runtime import tape
from c2jax.runtime.graph import net_of, require_known
from c2jax.runtime.linked import Linked, link_once
from c2jax.runtime.node import STREAM, Node, Var
from c2jax.runtime.parallel.placement import target_for
from c2jax.runtime.program import Program
from c2jax.values import Value
from c2jax.workspace import DEFAULT_STREAM, State, Workspace, give_up, new_stream, read, unwrap, wrap


def run(
    net: NetDef,
    workspace: Mapping[str, Any],
    *,
    keep: Iterable[str] | None = None,
    donate: bool = False,
    device: Device | str | None = None,
    mesh: Mesh | None = None,
    split: Iterable[str] = (),
    precision: Precision = "float32",
) -> Workspace:
    """Run a net, and return the workspace as Caffe2 would leave it.

    With `keep`, the result holds only the blobs that were there before, updated, and those named, so XLA
    is free to fuse the rest away. With `donate`, blobs that the net updates are changed in place, and the
    workspace that was passed in can no longer be used.

    The net runs on `device`, or on `mesh` with the blobs in `split` divided by rows, or else where its inputs
    lie. What it reads and writes stays there. A lower `precision` speeds up convolutions and matrix products.
    """
    workspace = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    if device is None and mesh is None and split == () and precision == "float32":
        return _run(net, workspace, keep, donate)
    target = target_for(device, mesh, as_names(split), precision)
    blobs = {*workspace, *(name for op in net_of(net).op for name in op.output)} if target.split else set()
    if stray := sorted(target.split - blobs):
        raise MissingBlobError(f"There is no blob {stray[0]!r} to split{near(stray[0], blobs)}.")
    with targeting(target):
        return _run(net, workspace, keep, donate)


def _run(net: NetDef, workspace: Workspace, keep: Iterable[str] | None, donate: bool) -> Workspace:
    linked = link_once(net, unwrap(workspace).tapes)
    if not linked.pieces:
        return _run_whole(linked, workspace, keep, donate)
    require_known(linked.graph.nodes)
    result = workspace
    for piece in linked.pieces:
        if isinstance(piece, range):  # only the last may donate, or a failed Save would take the weights with it
            last = piece is linked.pieces[-1]
            result = _run_whole(link_once(net, unwrap(result).tapes, piece), result, None, donate and last)
        else:
            result = Workspace(piece(result))
    if keep is not None:
        state = unwrap(result)
        kept = {name: read(state.blobs, name) for name in as_names(keep)}
        result = wrap(state._replace(blobs={n: v for n, v in state.blobs.items() if n in kept or n in workspace}))
    if donate:
        give_up(workspace)
    return result


def _run_whole(linked: Linked, workspace: Workspace, keep: Iterable[str] | None, donate: bool) -> Workspace:
    state, graph = unwrap(workspace), linked.graph
    names = None
    if keep is not None:
        kept = {graph.var(name).name for name in as_names(keep) if name not in state.blobs}
        names = frozenset(name for name in graph.final if name in kept or name in state.blobs)

    def make() -> Program:
        outputs = [var for name, var in graph.final.items() if var.version and (names is None or name in names)]
        reuse = {Var(var.name): var for var in outputs} if donate else {}
        return Program([*linked.replay, *graph.nodes], outputs, reuse)

    program = linked.program((names, donate), make)
    given, target = gather(program.inputs, state), TARGET.get()
    if target.device or target.mesh:
        given = program.place(given, target)
        state = state._replace(blobs=state.blobs | {v.name: x for v, x in given.items() if _is_blob(v, state)})
    results = program(given)
    if donate:
        give_up(workspace)
    return wrap(advance(state, linked, given, results))


def _is_blob(var: Var, state: State) -> bool:
    return var == Var(var.name) and var.name in state.blobs


def advance(state: State, linked: Linked, given: dict[Var, Value], results: dict[Var, Value]) -> State:
    """The state after a run that read `given` and left `results`."""
    drawn = {int(var.name): step for var, step in given.items() if var.version == STREAM and not var.run}
    tapes = state.tapes
    if given and not linked.graph.looks_back:
        tapes = tape.record(
            tapes, linked.name, tape.Tape(linked.graph.nodes, given | results, linked.operators, linked.size)
        )
    blobs = state.blobs | {var.name: value for var, value in results.items()}
    return State(
        blobs,
        state.streams | {seed: stream + np.array([0, 1], np.uint32) for seed, stream in drawn.items()},
        tape.trim(tapes, blobs),
    )


def gather(inputs: Mapping[Var, Node], state: State) -> dict[Var, Value]:
    """The values of some free variables, each of which comes with its first reader."""
    given, missing = {}, []
    for var in inputs:
        if var.run:
            if not (recorded := state.tapes[var.run].values):
                raise OperatorError(
                    f"{inputs[var].site.describe()}: a gradient needs {var.name!r} as an earlier run saw it, but "
                    "later runs have replaced or freed that run's blobs. Run the forward net again before the "
                    "backward net, or put both in one net."
                )
            given[var] = read({var.name: recorded[var._replace(run=b"")]}, var.name)
        elif var.version == STREAM:
            seed = int(var.name)
            given[var] = state.streams.get(seed, new_stream(0 if seed == DEFAULT_STREAM else seed))
        elif var.name in state.blobs:
            given[var] = read(state.blobs, var.name)
        elif inputs[var].may_lack(var):
            given[var] = None
        else:
            missing.append(var)
    if missing:
        name, others = missing[0].name, [var.name for var in missing[1:]]
        unread = state.blobs.keys() - {var.name for var in given}
        raise MissingBlobError(
            f"{inputs[missing[0]].site.describe()}: the workspace has no blob {name!r}{near(name, unread)}. "
            + (f"Also missing: {listing(others)}. " if others else "")
            + "Feed what is missing, or run the init net first."
        )
    return given


def as_names(names: Iterable[Any]) -> list[str]:
    """Blob names from a list of them, or from a single one."""
    return [str(name) for name in (names if isinstance(names, Iterable) and not isinstance(names, str) else [names])]
