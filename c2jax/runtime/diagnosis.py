"""A failed run's message, worked out anew from the net as it was written."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jax import ShapeDtypeStruct

from c2jax.errors import NeedsValuesError, OperatorError
from c2jax.ir.analysis import free_variables, needed, reached
from c2jax.ir.graph import Graph, Node, Var
from c2jax.ir.shapes import abstract, infer
from c2jax.kernels.symbolic import is_symbolic
from c2jax.values import Value, describe

_MOST_SUSPECTS = 4
_SPATIAL = {3: "W", 4: "HW", 5: "DHW"}  # by rank


def diagnosed(source: Graph, env: Mapping[Var, Value], fed: Collection[Var], error: OperatorError) -> Exception | None:
    """The same fault with the shapes that the user knows, since the passes may have transposed or split the tensors.

    If the axes of a fed image are the cause, it says so. None means that `error` says it all.
    """
    source = _inlined(source)
    failed = next((node for node in source.nodes if str(error).startswith(node.site.heading)), None)
    if not failed or failed.host or isinstance(error, NeedsValuesError):
        return None
    static = [node.inputs[i] for node in source.nodes for i in node.traits.static]
    known = abstract({**source.constants, **env}, keep=static)
    nodes = [*needed(source.nodes, failed.inputs, known), failed]
    types, errors = infer(nodes, known)
    if not (plain := errors.get(failed)):
        return None
    if hint := _about_axes(source, nodes, known, fed):
        plain.args = (f"{plain}. {hint}",)
        return plain
    told_so = str(error).startswith(failed.site.describe({var.name: types.get(var) for var in failed.inputs}))
    return None if told_so else plain


def _inlined(graph: Graph) -> Graph:
    """The errors of a transparent node, such as the one of `gradients`, are those of the nodes inside it."""
    nodes: list[Node] = []
    for node in graph.nodes:
        inner = [each for part in node.subgraphs.values() for each in part.nodes]
        nodes += inner if inner and node.traits.transparent else [node]
    return replace(graph, nodes=tuple(nodes))


class _Mistake(NamedTuple):
    fault: str
    cure: str
    shape: tuple[int, ...]  # after the cure


def _about_axes(source: Graph, nodes: Sequence[Node], known: Mapping[Var, Value], fed: Collection[Var]) -> str:
    """Each usual mistake is undone in turn, until the last of `nodes` accepts its inputs."""
    weights = {node.inputs[slot] for node in source.nodes for slot in node.traits.weights}
    suspects = [var for var in free_variables(nodes) if var in fed and var not in weights and not var.version]
    for var in [var for var in suspects if _is_image(source, var, known[var])][:_MOST_SUSPECTS]:
        fits = partial(_fits, var, known)
        cures = [mistake for mistake in _mistakes(known[var].shape) if fits(nodes, mistake)]
        for mistake in [mistake for mistake in cures if len(cures) > 1 and fits(source.nodes, mistake)] or cures:
            return f"Input {var.name!r} is {describe(known[var])}, which {mistake.fault}. Pass x{mistake.cure} for it."
    return ""


def _fits(var: Var, known: Mapping[Var, Value], nodes: Sequence[Node], mistake: _Mistake) -> bool:
    return not infer(nodes, {**known, var: ShapeDtypeStruct(mistake.shape, known[var].dtype)}).errors


def _is_image(source: Graph, var: Var, value: Value) -> bool:
    """Whether it reaches an operator that has channels, such as Conv or MaxPool."""
    if not isinstance(value, ShapeDtypeStruct) or is_symbolic(*value.shape):
        return False
    later = reached(source.nodes, [var])
    readers = (node for node in source.nodes if not later.isdisjoint(node.inputs[:1]))
    return any(node.traits.ordered or (node.traits.weights and "order" in node.arguments) for node in readers)


def _mistakes(shape: tuple[int, ...]) -> Iterator[_Mistake]:
    rank, axes = len(shape), range(len(shape))

    def transposed(fault: str, *order: int, batch: bool = False) -> _Mistake:
        return _Mistake(fault, f".transpose{order}{'[None]' * batch}", (1,) * batch + tuple(shape[i] for i in order))

    if rank in _SPATIAL:
        first, last = f"NC{_SPATIAL[rank]}", f"N{_SPATIAL[rank]}C"
        yield transposed(f"looks like {last}, but the net takes {first}", 0, rank - 1, *axes[1:-1])
        yield transposed(f"looks like {first}, but the net takes {last}", 0, *axes[2:], 1)
    if rank + 1 in _SPATIAL:
        yield _Mistake("lacks a batch axis", "[None]", (1, *shape))
        yield _Mistake("lacks a channel axis", "[:, None]", (shape[0], 1, *shape[1:]))
        yield _Mistake("lacks a channel axis", "[..., None]", (*shape, 1))
    if rank == 3:
        yield transposed("looks like one HWC image, but the net takes NCHW", 2, 0, 1, batch=True)
        yield transposed("looks like one CHW image, but the net takes NHWC", 1, 2, 0, batch=True)
    if rank == 2:
        yield _Mistake("lacks a batch and a channel axis", "[None, None]", (1, 1, *shape))
        yield _Mistake("lacks a batch and a channel axis", "[None, ..., None]", (1, *shape, 1))
