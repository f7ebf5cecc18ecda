"""What can be told about a model's files without running them, whichever operators they hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from c2jax.errors import FormatError
from c2jax.io.nets import load_net
from c2jax.io.published import find_nets
from c2jax.passes.dataflow import free_blobs
from c2jax.passes.roles import real_inputs, weights
from c2jax.proto import NetDef
from c2jax.runtime.shapes import infer_shapes
from c2jax.values import Value


@dataclass(frozen=True)
class Survey:
    """Values are as in shape inference: an array, a `ShapeDtypeStruct`, or None."""

    net: NetDef | None  # the predict net
    inits: Sequence[NetDef]
    inputs: list[str]
    params: dict[str, Value]
    examples: dict[str, Value]  # what the init net puts in the inputs
    errors: list[str]  # of the init nets


def survey(paths: Sequence[Path]) -> Survey:
    net, inits = _nets(paths)
    steps = [step for init in inits for step in infer_shapes(init, {})]
    filled = {name: value for step in steps for name, value in zip(step.site.outputs, step.outputs, strict=True)}
    if net and not filled:
        filled = dict.fromkeys(_likely_weights(net))
    spelt_out = {name for step in steps if step.site.type != "ConstantFill" for name in step.site.outputs}
    inputs = real_inputs(net, filled, spelt_out) if net else []
    examples = {name: filled.pop(name) for name in inputs if name in filled}
    return Survey(net, inits, inputs, filled, examples, [step.error for step in steps if step.error])


def _nets(paths: Sequence[Path]) -> tuple[NetDef | None, list[NetDef]]:
    try:
        return find_nets(paths)
    except FormatError:
        nets = [load_net(path) for path in paths] if all(map(Path.is_file, paths)) else []
        if not nets or any(map(free_blobs, nets)):
            raise
        for path, net in zip(paths, nets, strict=True):
            if not net.op:
                raise FormatError(f"{path} is empty: it holds no operators. Export or download it again.") from None
        return None, nets


def _likely_weights(net: NetDef) -> list[str]:
    """With no init net to tell: beside layers with weights, what is broadcast is a scale or a bias."""
    likely = weights(net)
    for op in net.op if likely else ():
        if any(argument.name == "broadcast" and argument.i for argument in op.arg):
            likely.update(op.input[1:])
    return [name for name in free_blobs(net) if name in likely]
