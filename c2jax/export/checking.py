"""Checking an export against c2jax's own answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from c2jax.errors import Error, OperatorError, listing
from c2jax.export.distance import TOLERANCE, agree, distance
from c2jax.export.subgraphs import Subgraph, as_array
from c2jax.ir.graph import Node, Var
from c2jax.values import Value, describe

Arrays = Mapping[str, np.ndarray]

_HALF_TOLERANCE = 2e-2
_INT8_TOLERANCE = 0.25  # one value that rounds the other way moves many in the next layer: 0.16 after 51 layers


@dataclass(frozen=True)
class Check:
    """What an export found when it checked itself."""

    difference: float  # the largest, in absolute terms
    blob: str  # where that is
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Check":
        return replace(self, notes=(*self.notes, *notes))

    def __str__(self) -> str:
        return " ".join([f"The largest difference from c2jax is {self.difference:.3g}, in {self.blob!r}.", *self.notes])


class OtherBatchError(Error):
    """An export is right for the example, but not for a batch of another size."""


def batched_inputs(subgraph: Subgraph, fed: Arrays) -> list[str]:
    """The inputs that have a batch: all but those that serve only as weights, as a condition or as a shape."""

    def fixes(node: Node, slot: int) -> bool:
        if slot == 0 and node.site.type in ("If", "While"):
            return True
        return slot in node.traits.static or (slot in node.traits.weights and slot not in node.traits.lookup)

    def varies(name: str) -> bool:
        uses = [
            fixes(node, slot) for node in subgraph.nodes for slot, var in enumerate(node.inputs) if var == Var(name)
        ]
        return not uses or not all(uses)

    return [name for name, x in fed.items() if x.ndim and name not in subgraph.params and varies(name)]


@dataclass(frozen=True)
class Checker:
    """Compares what an export gives, when `run`, with the model's answers."""

    subgraph: Subgraph
    fed: Arrays  # the examples
    run: Callable[[Arrays], Arrays]
    tolerance: float | None = None

    @property
    def allowed(self) -> float:
        return _usual_tolerance(self.subgraph, self.fed) if self.tolerance is None else self.tolerance

    def compare(self, inputs: Arrays, wanted: Mapping[str, Value]) -> Check:
        random, got = self.subgraph.random, self.run(inputs)
        # A blob that nothing wrote has no contents. c2jax must give it zeros where it compiles an If.
        blank = [name for name in self.subgraph.optional if not as_array(wanted[name]).any()]
        wanted = {**wanted, **{name: got[name] for name in blank if np.shape(got[name]) == (0,)}}

        def deterministic(blobs: Mapping[str, Value]) -> dict[str, Value]:
            return {name: np.zeros_like(as_array(x)) if name in random else x for name, x in blobs.items()}

        check = check_arrays(deterministic(wanted), deterministic(got), self.allowed)
        note = f"Of the random blobs {listing(sorted(random))}, only the shapes were compared."
        return check.noting(note) if random else check

    def on_examples(self) -> Check:
        return self.compare(self.fed, self.subgraph.answers(self.fed))

    def on_larger_batch(self, batch: Mapping[str, int], check: Check) -> Check:
        """`check`, extended to a batch of twice the size along these axes."""
        if not batch:
            return check
        try:
            wanted = self.subgraph.answers(more := doubled(self.fed, batch))
        except OperatorError:
            return check.noting("No other batch size was tried, since the net itself refuses one of twice the size.")
        try:
            return worst(check, self.compare(more, wanted)).noting("That includes a batch of twice the size.")
        except Error as error:
            raise OtherBatchError(f"With a batch of twice the size: {error}") from None


def doubled(fed: Arrays, batch: Mapping[str, int]) -> dict[str, np.ndarray]:
    """The same examples twice over, along these axes, which also keeps ids in step with their lengths."""
    return {name: np.concatenate([x, x], batch[name]) if name in batch else x for name, x in fed.items()}


def worst(*checks: Check) -> Check:
    """The largest difference, with the notes of all."""
    notes = dict.fromkeys(note for check in checks for note in check.notes)
    return replace(max(checks, key=lambda check: check.difference), notes=tuple(notes))


def check_arrays(wanted: Mapping[str, Value], got: Mapping[str, Value], tolerance: float) -> Check:
    """The largest difference between two sets of blobs, or an error if any exceeds the tolerance."""
    distances = {}
    for name in wanted:
        ours, theirs = as_array(wanted[name]), as_array(got[name])
        if ours.shape != theirs.shape:
            raise Error(f"The export gives {describe(theirs)} for {name!r}, not {describe(ours)}. Nothing was written.")
        distances[name] = distance(ours, theirs)
        if not agree(ours, theirs, tolerance):
            raise Error(
                f"The export differs from c2jax by {distances[name]:.3g} in {name!r}, so nothing was written. "
                f"If rounding explains that, give another example or a tolerance above {tolerance:g}."
            )
    blob = max(distances, key=distances.__getitem__, default="")
    return Check(distances.get(blob, 0.0), blob)


def _usual_tolerance(subgraph: Subgraph, fed: Arrays) -> float:
    types = {node.site.type for node in subgraph.nodes}
    if any(op_type.startswith("Int8") for op_type in types):
        return _INT8_TOLERANCE
    half = "FloatToHalf" in types or any(x.dtype == np.float16 for x in fed.values())
    return _HALF_TOLERANCE if half else TOLERANCE
