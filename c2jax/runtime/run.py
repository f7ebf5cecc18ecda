"""Running a net on a workspace."""

from collections.abc import Iterable, Mapping
from typing import Any

from jax import Array, ShapeDtypeStruct
from jax.sharding import Mesh

from c2jax.backends.sharded.placement import target_for
from c2jax.devices import Device
from c2jax.display.plan import Plan
from c2jax.errors import MissingBlobError, brief, near
from c2jax.ir.netdefs import as_names, net_of
from c2jax.kernels.target import Precision, Target, targeting
from c2jax.modes import Mode, checked, choosing
from c2jax.proto import NetDef
from c2jax.runtime.callers import WithWeights, limits_for, workspace_for
from c2jax.runtime.explain import explain_net
from c2jax.runtime.nets import Wishes, repeat_steps, run_steps
from c2jax.runtime.spans import steps_of
from c2jax.workspace import State, Workspace, give_up, read, unwrap, wrap


@brief
def run(
    net: NetDef | WithWeights,
    workspace: Mapping[str, Any],
    *,
    key: Array | None = None,
    keep: Iterable[str] | None = None,
    donate: bool = False,
    device: Device | str | None = None,
    mesh: Mesh | None = None,
    split: Iterable[str] = (),
    precision: Precision = "float32",
    mode: Mode | None = None,
) -> Workspace:
    """Run a net, and return the workspace as Caffe2 would leave it. A `Model` adds the weights that it lacks.

    Random numbers come from the workspace, or else from `key`, a PRNG key, which starts them anew.

    With `keep`, the result holds only the blobs that were there before, updated, and those named, so XLA
    is free to fuse the rest away. With `donate`, blobs that the net updates are changed in place, and the
    workspace that was passed in can no longer be used.

    The net runs on `device`, or on `mesh` with the blobs in `split` divided by rows, or else where its inputs
    lie. What it reads and writes stays there. A lower `precision` speeds up convolutions and matrix products.

    On a CPU a net runs eagerly until its shapes have recurred often enough to repay compiling. The `mode` "eager" or
    "compiled" forces either way. The default is "auto", unless `C2JAX_MODE` names another.
    """
    is_plain = key is None and not isinstance(net, WithWeights)
    workspace = workspace if is_plain and isinstance(workspace, Workspace) else workspace_for(net, workspace, key)
    if is_plain and device is None and mesh is None and split == () and precision == "float32" and mode is None:
        return _run(net, workspace, keep, donate)
    target = _checked(target_for(device, mesh, as_names(split), precision), net, workspace)
    with targeting(target), choosing(checked(mode)), limits_for(net):
        return _run(net, workspace, keep, donate)


@brief
def plan(
    net: NetDef | WithWeights,
    workspace: Mapping[str, Any],
    *,
    keep: Iterable[str] | None = None,
    donate: bool = False,
    device: Device | str | None = None,
    mesh: Mesh | None = None,
    split: Iterable[str] = (),
    precision: Precision = "float32",
    mode: Mode | None = None,
) -> Plan:
    """What `run` would do with the same arguments: the graph after the passes, its kernels, and where it is cut.

    Nothing is run or donated. In a dict, a `jax.ShapeDtypeStruct` may stand for an array.
    """
    given = {} if isinstance(workspace, Workspace) else workspace
    if isinstance(net, WithWeights):
        given = workspace = net.params | net.to_blobs(workspace)
    shapes = {str(name): x for name, x in given.items() if isinstance(x, ShapeDtypeStruct)}
    if not isinstance(workspace, Workspace):
        workspace = Workspace({name: x for name, x in given.items() if str(name) not in shapes})
    state = unwrap(workspace)
    state = state._replace(blobs=state.blobs | shapes)
    target = _checked(target_for(device, mesh, as_names(split), precision), net, state.blobs)
    with targeting(target), choosing(checked(mode)), limits_for(net):
        return explain_net(net_of(net), state, None if keep is None else as_names(keep), bool(donate))


def _checked(target: Target, net: Any, workspace: Mapping[str, Any]) -> Target:
    blobs = {*workspace, *(name for op in net_of(net).op for name in op.output)} if target.split else set()
    if stray := sorted(target.split - blobs):
        raise MissingBlobError(f"There is no blob {stray[0]!r} to split{near(stray[0], blobs)}.")
    return target


def _run(net: Any, workspace: Workspace, keep: Iterable[str] | None, donate: bool) -> Workspace:
    state, names = unwrap(workspace), None if keep is None else dict.fromkeys(as_names(keep))
    steps, wishes = steps_of(net), Wishes(names, bool(donate), rounds=True)
    after = repeat_steps(steps, state, wishes) or run_steps(steps, state, wishes)
    if names is None and not donate and state.blobs.keys().isdisjoint(after.blobs):
        return wrap(after, older=state.blobs)
    blobs = state.blobs | after.blobs
    if names is not None:
        for name in names.keys() - blobs.keys():
            read(blobs, name)  # raises
        blobs = {name: value for name, value in blobs.items() if name in names or name in state.blobs}
    if donate:
        give_up(workspace)
    return wrap(State(blobs, *after[1:]))
