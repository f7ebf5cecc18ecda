"""`load_model`."""

import os
from collections.abc import Iterable

from c2jax import limits
from c2jax.backends.sharded.placement import target_for
from c2jax.devices import Device
from c2jax.errors import MissingBlobError, brief, near
from c2jax.io.nets import Source
from c2jax.io.published import find_model
from c2jax.ir.link import link, require_known
from c2jax.ir.netdefs import as_names, free_blobs, net_of
from c2jax.kernels.target import TARGET, Precision
from c2jax.model.core import Model, Owned
from c2jax.modes import Mode, checked
from c2jax.proto import NetDef
from c2jax.runtime.nets import gather
from c2jax.runtime.program import Program
from c2jax.runtime.safety import require_safe
from c2jax.workspace import State


@brief
@limits.enforced()
def load_model(
    *paths: Source | NetDef,
    inputs: Iterable[str] | None = None,
    tune: bool = True,
    precision: Precision = "float32",
    mode: Mode | None = None,
    device: Device | str | None = None,
    allow: Iterable[str] = (),
) -> Model:
    """Load a model from a folder, a predictor file, or a predict net and its weights in any order.

    The weights are an init net, a checkpoint or a Detectron pickle. Only a predictor file says which blobs
    are inputs; name them with `inputs` if c2jax infers others. A net may also come as bytes or as an object.
    Operators that run code or touch files are refused, unless `allow` names their types.
    """
    if not paths:
        raise TypeError("load_model needs a folder, or an init net and a predict net.")
    device, mode = target_for(device, precision=precision).device, checked(mode)
    inputs = None if inputs is None else as_names(inputs)
    named, allow = inputs or (), as_names(allow)
    sources = [path if isinstance(path, str | bytes | os.PathLike) else net_of(path) for path in paths]
    require_safe([source for source in sources if isinstance(source, NetDef)], allow)
    found = find_model(sources, named)
    net, inits, filled = found.net, found.inits, dict(found.blobs)
    require_safe([*inits, net], allow)
    for graph in map(link, inits):  # not through `prepare`, whose cache would keep a second copy of the weights
        require_known(graph.nodes)
        given = gather(graph.inputs, State(filled, {}, {}))
        filled |= {var.name: value for var, value in Program(graph, TARGET.get())(given).items()}
    filled = found.without_stubs(filled)
    inputs = found.real_inputs(filled) if inputs is None else inputs
    readable = [*net.external_input, *free_blobs(net)]
    if stray := [name for name in named if name not in readable]:
        raise MissingBlobError(f"Net {net.name!r} has no input {stray[0]!r}{near(stray[0], readable)}.")
    model = Model(net, Owned(filled), inputs=inputs, tune=tune, precision=precision, mode=mode, allow=allow)
    return model.to(device) if device else model
