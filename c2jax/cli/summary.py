"""What can be told about a model's files without running them, whichever operators they hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from c2jax.errors import FormatError
from c2jax.io.checkpoints import kind_of, load_blobs
from c2jax.io.nets import load_net
from c2jax.io.predictors import CONSTANTS
from c2jax.io.published import find_model
from c2jax.ir.netdefs import free_blobs
from c2jax.ir.roles import weights
from c2jax.ir.shapes import infer_shapes
from c2jax.proto import NetDef
from c2jax.runtime.safety import require_within_limits
from c2jax.values import Value
from c2jax.workspace import unwrap


@dataclass(frozen=True)
class ModelSummary:
    """Values are as in shape inference: an array, a `ShapeDtypeStruct`, or None."""

    kind: str
    net: NetDef | None  # the predict net
    inits: Sequence[NetDef]
    inputs: list[str]
    params: dict[str, Value]
    examples: dict[str, Value]  # what the init net puts in the inputs
    errors: list[str]  # of the init nets


def summarize(paths: Sequence[Path]) -> ModelSummary:
    try:
        found = find_model(paths)
    except FormatError:
        if not all(map(Path.is_file, paths)) or not (alone := _weights_alone(paths)):
            raise
        return alone
    filled, errors = _fill(found.inits, found.blobs)
    kind = "model" if found.inits or found.blobs else "predict net"
    filled = found.without_stubs(filled) or dict.fromkeys(_likely_weights(found.net))
    inputs = found.real_inputs(filled)
    examples = {name: filled.pop(name) for name in inputs if name in filled}
    return ModelSummary(kind, found.net, found.inits, inputs, filled, examples, errors)


def _weights_alone(paths: Sequence[Path]) -> ModelSummary | None:
    nets = {path: load_net(path) for path in paths if not kind_of(path)}
    blobs = {name: x for path in paths if path not in nets for name, x in unwrap(load_blobs(path)).blobs.items()}
    if any(map(free_blobs, nets.values())) or CONSTANTS.META_NET_DEF in blobs:
        return None
    for path, net in nets.items():
        if not net.op:
            raise FormatError(f"{path} is empty: it holds no operators. Export or download it again.") from None
    inits = list(nets.values()) or [NetDef(name=paths[0].name)]
    filled, errors = _fill(inits, blobs)
    return ModelSummary("init net" if nets else "checkpoint", None, inits, [], filled, {}, errors)


def _fill(inits: Sequence[NetDef], blobs: Mapping[str, Value]) -> tuple[dict[str, Value], list[str]]:
    """What the init nets leave in a workspace, and their errors."""
    require_within_limits(inits)
    filled, errors = dict(blobs), []
    for init in inits:
        for step in infer_shapes(init, filled):
            filled.update(zip(step.site.outputs, step.outputs, strict=True))
            errors += [step.error] if step.error else []
    return filled, errors


def _likely_weights(net: NetDef) -> list[str]:
    """With no init net to tell: beside layers with weights, what is broadcast is a scale or a bias."""
    likely = weights(net)
    for op in net.op if likely else ():
        if any(argument.name == "broadcast" and argument.i for argument in op.arg):
            likely.update(op.input[1:])
    return [name for name in free_blobs(net) if name in likely]
