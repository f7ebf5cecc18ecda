"""What the test helpers share: running one operator on given inputs, apart from any named workspace."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from c2jax.compat.python import workspace
from c2jax.proto import DeviceOption, NetDef, OperatorDef
from c2jax.runtime.api import run
from c2jax.workspace import Workspace


def on_device(op: OperatorDef, device_option: DeviceOption | None) -> NetDef:
    """A net of a copy of `op`."""
    net = NetDef(name=op.type, op=[op])
    if device_option is not None:
        net.op[0].device_option.MergeFrom(device_option)
    return net


def feed(names: Iterable[Any], inputs: Sequence[Any]) -> Workspace:
    names = [str(name) for name in names]
    if len(inputs) < len(names):
        raise ValueError(f"The operator has the inputs {names}, but there are only {len(inputs)} values.")
    return Workspace(dict(zip(names, inputs, strict=False)))


def outputs_of(net: NetDef, ws: Workspace, positions: Iterable[int] | None = None) -> list[Any]:
    """The outputs of a net's last operator: all, or those at `positions`."""
    after, names = run(net, ws), net.op[-1].output
    return [after.fetch(names[i]) for i in (range(len(names)) if positions is None else positions)]


def assert_close(got: Any, want: Any, rtol: float, atol: float, what: str) -> None:
    """Numbers within a tolerance, and strings exactly. A single wanted value may stand for all."""
    got, want = np.asarray(got), np.asarray(want)
    if got.dtype.kind in "OSU":
        np.testing.assert_array_equal(got, want, err_msg=what)
    else:
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=what)


def assert_inferred(net: NetDef, ws: Workspace) -> None:
    """Shape inference must know each output of the net's last operator, and be right."""
    with workspace.WorkspaceGuard("shape_inference_check"):
        for name in ws:
            workspace.FeedBlob(name, ws.fetch(name))
        try:
            shapes, _ = workspace.InferShapesAndTypes([net])
        finally:
            workspace.ResetWorkspace()
    for name, output in zip(net.op[-1].output, outputs_of(net, ws), strict=True):
        if name not in shapes or tuple(shapes[name]) != output.shape:
            raise AssertionError(f"The shape of {name!r} is {output.shape}, but inference gives {shapes.get(name)}.")
