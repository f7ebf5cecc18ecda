"""If, While, ONNXWhile and Do, as ONNX's If and Loop."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from c2jax.export.onnx.builder import Builder, Step, Tensor
from c2jax.ir.analysis import free_variables, needed
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ops.checks import require

Blobs: TypeAlias = Mapping[str, Tensor]
Inline: TypeAlias = Callable[[Sequence[Node], Mapping[Var, Tensor], Collection[Var]], dict[Var, Tensor]]
"""Adds the steps that compute some variables from the given ones, and returns their tensors."""

ControlConverter: TypeAlias = Callable[[Builder, Inline, Node, Blobs, Sequence[str]], Blobs]
"""Takes the blobs that exist before the node, each with its example, and returns the wanted ones after it."""


def _run(inline: Inline, net: Graph, blobs: Blobs, wanted: Collection[str]) -> dict[str, Tensor]:
    """The blobs after a subnet, of which only the wanted ones are brought up to date."""
    made = [var for var in net.outputs if var.name in wanted]
    results = inline(net.nodes, {Var(name): x for name, x in blobs.items()}, made)
    return {**blobs, **{var.name: y for var, y in results.items()}}


def _needs(net: Graph, wanted: Collection[str]) -> set[str]:
    """The blobs before a subnet that the wanted ones after it depend on."""
    made = [var for var in net.outputs if var.name in wanted]
    kept = set(wanted).difference(var.name for var in made)
    return kept | {var.name for var in free_variables(needed(net.nodes, made)) if not var.version}


def _unwritten(like: Tensor) -> np.ndarray:
    """Caffe2 leaves a blob that nothing wrote without contents."""
    return np.zeros(0, like.dtype)


def _is_like(x: Tensor, y: Tensor) -> bool:
    return (x.dtype, x.scale, x.zero_point) == (y.dtype, y.scale, y.zero_point)


def _either(name: str, choices: Sequence[Tensor]) -> Tensor:
    """The type of a blob that is one of these. A detector's stand-in for no masks often lacks their axes."""
    first, last = max(choices, key=lambda x: len(x.shape)), min(reversed(choices), key=lambda x: len(x.shape))
    flaw = "" if _is_like(first, last) else f"blob {name!r} has another type in each branch of an If"
    ranked = first.ranked and last.ranked and len(first.shape) == len(last.shape)
    return replace(first, flaw=first.flaw or last.flaw or flaw, ranked=ranked)


def if_(g: Builder, inline: Inline, node: Node, blobs: Blobs, wanted: Sequence[str]) -> Blobs:
    def branch(net: Graph) -> tuple[list[Step], Blobs]:
        with g.nested() as steps:
            return steps, _run(inline, net, blobs, wanted)

    branches = {key: branch(node.subgraphs[f"{key}_net"]) for key in ("then", "else")}
    choices = {name: [after[name] for _, after in branches.values() if name in after] for name in wanted}
    types = {name: _either(name, found) for name, found in choices.items() if found}
    if not (sound := {name: y for name, y in types.items() if not y.flaw}):
        return types
    bodies = {
        f"{key}_branch": g.closed([], steps, [after.get(name) or _unwritten(y) for name, y in sound.items()])
        for key, (steps, after) in branches.items()
    }
    results = g.with_outputs("If", [y.dtype for y in sound.values()], blobs[node.inputs[0].name], **bodies)
    return types | {name: replace(sound[name], name=y.name, value=None) for name, y in zip(sound, results, strict=True)}


def carry(
    g: Builder,
    trips: Tensor | None,
    go: Tensor | None,
    initial: Sequence[Tensor],
    step: Callable[..., Sequence[Tensor]],
) -> list[Tensor]:
    """`Builder.loop`, for values that converters read: each keeps its type, and has the example of the first trip."""
    ends: list[Tensor] = []

    def typed(number: Tensor, go: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        carried = tuple(replace(x, name=y.name, value=None) for x, y in zip(initial, carried, strict=True))
        again, *results = step(replace(number, example=np.zeros((), np.int64)), replace(go, example=np.True_), *carried)
        for x, y in zip(initial, results, strict=False):
            require(_is_like(x, y) and x.ndim == y.ndim, "a trip changes the dtype or the rank of {!r}", x.name)
        ends.extend(results)
        return g.scalar(again), *results

    results = g.loop(trips, go, initial, typed)
    return [replace(end, name=y.name, value=None) for end, y in zip(ends, results, strict=True)]


def while_(g: Builder, inline: Inline, node: Node, blobs: Blobs, wanted: Sequence[str]) -> Blobs:
    (body, test), condition = node.subgraphs.values(), node.inputs[0].name
    live = {*wanted, condition}
    while not (more := _needs(body, _needs(test, live))) <= live:
        live |= more

    def trip(blobs: Blobs) -> dict[str, Tensor]:
        return _run(inline, test, _run(inline, body, blobs, _needs(test, live)), live)

    before = _run(inline, test, blobs, live)
    with g.nested():  # only to learn the types of the blobs that the first trip makes
        after = trip(before)
    changed = {name: y for name, y in after.items() if name in live and y is not before.get(name)}
    names = [name for name, y in changed.items() if not y.flaw]
    require(condition in names, "no trip changes its condition")

    def step(number: Tensor, go: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        results = trip(before | {name: x for name, x in zip(names, carried, strict=True) if name in before})
        return [results[name] for name in [condition, *names]]

    initial = [before.get(n) or replace(after[n], name=g.constant(_unwritten(after[n])).name) for n in names]
    return before | changed | dict(zip(names, carry(g, None, before[condition], initial, step), strict=True))


def onnx_while(g: Builder, inline: Inline, node: Node, blobs: Blobs, wanted: Sequence[str]) -> Blobs:
    takes, gives, tested = (node.arguments[name] for name in ("takes", "gives", "tested"))
    limit, condition, *carried = node.site.inputs[: len(takes)]
    go = blobs[condition] if tested else g.constant(True)

    def step(number: Tensor, flag: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        shaped = replace(go, name=g("Reshape", flag, go.shape).name, value=None, example=np.ones(go.shape, bool))
        inner = {**blobs, **dict(zip(takes, [number, shaped, *carried], strict=True))}
        results = _run(inline, node.subgraphs["body"], inner, gives[not tested :])
        return [results[gives[0]] if tested else flag, *(results[name] for name in gives[1:])]

    results = carry(g, blobs[limit] if node.arguments["counted"] else None, go, [blobs[n] for n in carried], step)
    results[len(carried) :] = [_rows(g, y) for y in results[len(carried) :]]
    return dict(zip(node.site.outputs, results, strict=False))


def _rows(g: Builder, stacked: Tensor) -> Tensor:
    """Caffe2 joins values of one row along that row, and stacks all others. `stacked` has the type of one value.

    That decides a rank, so the run fails if it does not go as the example did.
    """
    if stacked.shape[:1] == (1,):
        return replace(stacked, name=g("Squeeze", stacked, [1]).name)
    y = g.fail_if(g("Equal", g.dim(stacked, 1), 1), stacked) if stacked.shape else stacked
    return replace(y, shape=(1, *stacked.shape), example=np.asarray(stacked.example)[None])


def do(g: Builder, inline: Inline, node: Node, blobs: Blobs, wanted: Sequence[str]) -> Blobs:
    require(not node.arguments["reuses"], "it reuses the workspace of another Do")
    outer, scope = node.arguments["bindings"], node.site.outputs[-1]
    shared = {name: blobs[outer[name]] for name in outer if outer[name] in blobs}
    results = _run(inline, node.subgraphs["net"], shared, [name for name in outer if outer[name] in wanted])
    return {**blobs, **{outer[name]: y for name, y in results.items() if name in outer}, scope: blobs[scope]}


CONVERTERS: dict[str, ControlConverter] = {"Do": do, "If": if_, "ONNXWhile": onnx_while, "While": while_}
