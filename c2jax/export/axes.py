"""Which axes of an export's inputs may vary, and the check at other sizes along them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np

from c2jax.errors import BlobError, Error, MissingBlobError, OperatorError, listing, near
from c2jax.export.checking import Arrays, Check, Checker, batched_inputs, worst
from c2jax.export.subgraphs import Subgraph
from c2jax.ir.analysis import free_variables, needed
from c2jax.ir.graph import Node, Var
from c2jax.values import describe

DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str] | Iterable[int]]
Axis: TypeAlias = tuple[str, int]  # of an input

_LOOPS = "RecurrentNetwork", "InferenceLSTM"
_BATCH_INPUT = {"RecurrentNetwork": 0, "InferenceLSTM": 1, "LSTMUnit": 2, "GRUUnit": 1}  # one that is [_, batch, ...]

# In the order of trial. The first has the other parity, and makes a square oblong. A feature pyramid takes only
# multiples of its stride, and a table of positions may have room for no more.
_OTHER_LENGTHS: list[Callable[[int, int], int]] = [
    lambda n, axis: n + 3 + axis % 2 * 2,
    lambda n, axis: n + 1,
    lambda n, axis: n + 32 * (1 + axis % 2),
    lambda n, axis: 2 * n,
    lambda n, axis: n - 1,
]


@dataclass(frozen=True)
class Axes:
    batch: Mapping[str, int]  # each input's batch axis
    named: Mapping[Axis, str]  # the others, and batch axes with a name of the user's. Equal names vary together

    @classmethod
    def of(cls, subgraph: Subgraph, fed: Arrays, asked: DynamicAxes | None = None) -> Self:
        """The batch, the steps of a recurrent net, and those that were asked for."""
        batch, steps = _usual_axes(subgraph, fed)
        named = {(name, axis): f"{name}_steps" for name, axis in steps.items()}
        for (name, axis), label in _parse(asked or {}, fed).items():
            if label or batch.get(name) != axis:
                named[name, axis] = label or named.get((name, axis), f"{name}_axis{axis}")
        for label in named.values():
            if len(lengths := {fed[name].shape[axis] for (name, axis), its in named.items() if its == label}) > 1:
                raise BlobError(
                    f"The axes named {label!r} must be equally long, but the examples have {sorted(lengths)}."
                )
        return cls(batch, named)

    @property
    def labels(self) -> dict[Axis, str]:
        """The name of each axis that may vary. Batches differ in name, since ids and their lengths vary apart."""
        usual = {axis: "batch" if len(self.batch) == 1 else f"{axis[0]}_batch" for axis in self.batch.items()}
        return usual | dict(self.named)

    @property
    def beyond_batch(self) -> list[str]:
        """The names that a larger batch does not try."""
        return list(dict.fromkeys(label for axis, label in self.named.items() if axis not in self.batch.items()))

    def resized(self, fed: Arrays, labels: Collection[str]) -> Iterator[dict[str, np.ndarray]]:
        """The examples at one size after another, along the axes with these names."""
        places = {label: axis for (_, axis), label in self.named.items()}
        for other_length in _OTHER_LENGTHS:
            inputs = dict(fed)
            for (name, axis), label in self.named.items():
                if label in labels:
                    inputs[name] = _stretched(inputs[name], axis, other_length(fed[name].shape[axis], places[label]))
            if all(x.size or not fed[name].size for name, x in inputs.items()):
                yield inputs


def check_sizes(checker: Checker, axes: Axes, check: Check) -> Check:
    """`check`, extended to another size along the axes beyond the batch: all at once, or else each alone."""
    if not (labels := axes.beyond_batch):
        return check
    if len(labels) > 1:
        with suppress(_RefusedError):
            return _at_another_size(checker, axes, labels, check)
    for label in labels:
        try:
            check = _at_another_size(checker, axes, [label], check)
        except _RefusedError as error:
            check = check.noting(
                f"Axis {label!r} is unchecked, since the net itself refuses every other size that was tried: {error}"
            )
    return check


class _RefusedError(Exception):
    """The net takes none of the other sizes."""


def _at_another_size(checker: Checker, axes: Axes, labels: Collection[str], check: Check) -> Check:
    fed, refusals = checker.fed, []
    for inputs in axes.resized(fed, labels):
        try:
            wanted = checker.subgraph.answers(inputs)
        except OperatorError as error:
            refusals.append(str(error).rstrip("."))
            continue
        shapes = " and ".join(f"{name!r} of shape {list(x.shape)}" for name, x in inputs.items() if x is not fed[name])
        try:
            return worst(check, checker.compare(inputs, wanted)).noting(f"It was also checked with {shapes}.")
        except Error as error:
            raise Error(f"The export is right for the example, but not with {shapes}. {error}") from None
    raise _RefusedError(f"{refusals[0]}.")


def _stretched(x: np.ndarray, axis: int, length: int) -> np.ndarray:
    """By repeating neighbours, so that a photo still shows its objects, and ids stay valid."""
    if x.shape[axis]:
        return x.take(np.arange(length) * x.shape[axis] // max(length, 1), axis)
    return np.full((*x.shape[:axis], max(length, 1), *x.shape[axis + 1 :]), b"" if x.dtype == object else 0, x.dtype)


def _parse(asked: Any, fed: Arrays) -> dict[Axis, str]:
    """Each axis with its name, or with "" if it was only listed."""
    usage = 'as in {"data": {2: "height", 3: "width"}} or {"data": [2, 3]}'
    if not isinstance(asked, Mapping):
        raise TypeError(f"dynamic_axes must be a dict by input, {usage}, not {asked!r:.80}.")
    found = {}
    for name, axes in ((str(name), axes) for name, axes in asked.items()):
        if name not in fed:
            raise MissingBlobError(
                f"The dynamic axes name {name!r}{near(name, fed)}, but the inputs are {listing(fed)}. "
                "The outputs' axes follow from those."
            )
        listed = isinstance(axes, Iterable) and not isinstance(axes, Mapping | str)
        labels = dict.fromkeys(axes, "") if listed else axes
        if not isinstance(labels, Mapping) or not all(
            isinstance(axis, Integral) and isinstance(label, str) for axis, label in labels.items()
        ):
            raise TypeError(
                f"The dynamic axes of {name!r} must be numbers with or without names, {usage}, not {axes!r}."
            )
        for axis, label in labels.items():
            if not -(rank := fed[name].ndim) <= axis < rank:
                raise BlobError(f"Input {name!r} has no axis {axis}: its example is {describe(fed[name])}.")
            found[name, int(axis) % rank] = label
    return found


def _usual_axes(subgraph: Subgraph, fed: Arrays) -> tuple[dict[str, int], dict[str, int]]:
    """Each input's batch axis and time axis. The batch comes first, except in what a recurrent net reads."""
    batch = dict.fromkeys(batched_inputs(subgraph, fed), 0)
    if not (cells := [node for node in subgraph.nodes if node.site.type in _BATCH_INPUT]):
        return batch, {}
    var = cells[0].inputs[_BATCH_INPUT[cells[0].site.type]]
    size = subgraph.evaluate(fed, [var])[var].shape[1]
    sequences = [node.inputs[0] for node in cells if node.site.type in _LOOPS]
    sources = {*sequences, *free_variables(needed(subgraph.nodes, sequences))}
    states = {var.name for node in cells for var in _initial_states(node)}
    steps = {}
    for name in list(batch):
        x = fed[name]
        if name in states:
            batch[name] = x.ndim - 2
        elif x.ndim in (3, 5) or (x.ndim == 2 and (x.dtype.kind != "f" or len(x) != size)):  # no features, no images
            batch[name] = int(x.shape[1] == size)
            time = 1 - batch[name]
            if sequences and size in x.shape[:2] and (x.shape[time] > 1 or Var(name) in sources):
                steps[name] = time
    return {name: axis for name, axis in batch.items() if axis >= 0}, steps


def _initial_states(cell: Node) -> list[Var]:
    slots = cell.arguments["wiring"].states.values() if "wiring" in cell.arguments else ()
    return [cell.inputs[slot] for slot in ((1, 2) if cell.site.type == "InferenceLSTM" else slots)]
