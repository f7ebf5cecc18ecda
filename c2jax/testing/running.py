"""Running one operator on given inputs, and comparing what comes out."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from c2jax.autodiff.shapes import shapes_and_types
from c2jax.proto import DeviceOption, NetDef, OperatorDef
from c2jax.runtime.run import run
from c2jax.workspace import Workspace, unwrap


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


def scattered(piece: tuple[Any, Any], like: Any) -> np.ndarray:
    """A sparse gradient, given as its values and indices, as a dense array of the shape and dtype of `like`."""
    (values, indices), dense = piece, np.zeros_like(like)
    np.add.at(dense, indices, values)
    return dense


def assert_close(got: Any, want: Any, rtol: float, atol: float, what: str) -> None:
    """Numbers within a tolerance, and strings exactly. A single wanted value may stand for all."""
    got, want = np.asarray(got), np.asarray(want)
    if got.dtype.kind in "OSU":
        np.testing.assert_array_equal(got, want, err_msg=what)
    else:
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=what)


def assert_inferred(net: NetDef, ws: Workspace) -> None:
    """Shape inference must know each output of the net's last operator, and be right."""
    shapes, _ = shapes_and_types([net], unwrap(ws).blobs)
    for name, output in zip(net.op[-1].output, outputs_of(net, ws), strict=True):
        if name not in shapes or tuple(shapes[name]) != output.shape:
            raise AssertionError(f"The shape of {name!r} is {output.shape}, but inference gives {shapes.get(name)}.")
