"""What a net takes from its batches and what from the workspace. Mistakes in that would train in silence."""

import math
from collections.abc import Collection, Iterator, Sequence

import jax
import numpy as np

from c2jax.errors import BlobError, Error, listing, near
from c2jax.ir.analysis import free_variables, needed
from c2jax.ir.roles import weights
from c2jax.ops.pullback import PULLBACK
from c2jax.runtime.function import as_function
from c2jax.training.batches import Batch, Epoch
from c2jax.training.step import Step
from c2jax.values import Value, as_numpy, is_at_hand, is_float, outermost
from c2jax.workspace import Workspace, unwrap


def require_learning(step: Step, workspace: Workspace, fed: Collection[str] = ()) -> None:
    """A net may update running statistics, counters and its own batch, and yet have no optimizer."""
    graph, blobs = step.graph, unwrap(workspace).blobs
    statistics = {
        node.inputs[slot].name for node in graph.nodes if node.traits.differentiable for slot in node.traits.constant
    }
    has_gradients = any(node.op is PULLBACK for node in graph.nodes)
    learned = step.trained - {*fed, *(() if has_gradients else statistics)}
    if not any(name not in blobs or is_float(blobs[name]) for name in learned):
        raise Error(
            f"Net {step.net.name!r} updates no blob that is a parameter, so it would learn nothing. "
            "Call AddGradientOperators and an optimizer, such as c2jax.build.optimizer.build_sgd, on its model first."
        )


def constants(step: Step, workspace: Workspace, updated: Collection[str]) -> dict[str, Value]:
    """What the net would read from the workspace, other than weights and the blobs that training updates."""
    blobs, skipped = unwrap(workspace).blobs, {*updated, *weights(step.net)}
    return {name: blobs[name] for name in step.reads - skipped if name in blobs}


class Feeder:
    """Checks that a net's batches feed it, and not some blob that an earlier run left in the workspace.

    A key that no net reads may be a spare column or a mistake. It counts as a mistake if the net would meanwhile
    read a blob from the workspace that has a like name, or that goes into the measures and has a like shape. With or
    without such a key, it is a mistake to take from the workspace a blob that has a row of its own for each example.
    """

    def __init__(self, step: Step, workspace: Workspace, updated: Collection[str], known: Collection[str]) -> None:
        """`known` keys have a use even if this net does not read them."""
        self.workspace, self.step, self.known = workspace, step, {*known, *step.reads}
        measured = needed(step.graph.nodes, map(step.graph.var, step.measured))
        self.measured = {var.name for var in free_variables(measured)}
        self.shapes = {name: getattr(x, "shape", ()) for name, x in constants(step, workspace, updated).items()}
        self.first: set[str] | None = None
        self.passed: set[str] | None = None

    def checked(self, epoch: Epoch) -> Epoch:
        def batches() -> Iterator[tuple[Batch, int]]:
            for batch, weight in epoch.batches:
                self.check(batch)
                yield batch, weight

        return Epoch(batches(), epoch.length)

    def check(self, batch: Batch) -> None:
        fed = {str(name): value for name, value in batch.items()}
        if fed.keys() == self.passed:
            return
        unfed = sorted(self.shapes.keys() - fed.keys())
        for key in sorted(fed.keys() - self.known):
            shape = as_numpy(key, fed[key]).shape
            alike = [name for name in unfed if near(key, [name])]
            alike += [name for name in unfed if name in self.measured and _is_like(shape, self.shapes[name])]
            if alike and (near(key, alike) or not self._traces(fed)):
                raise BlobError(
                    f"The data has {key!r}, which net {self.step.net.name!r} does not read, and lacks {alike[0]!r}, "
                    f"which the net would take from the workspace in every step. Name it {alike[0]!r} or, if that "
                    f"blob is a constant, leave {key!r} out of the data."
                )
        if stale := self._per_example(fed, unfed):
            raise BlobError(
                f"The data lacks {stale!r}, which has a row for each example, so net {self.step.net.name!r} would take "
                "the same rows from the workspace in every step. Put it in the data."
            )
        inputs = fed.keys() & self.measured
        if fed and self.step.reads.isdisjoint(fed):
            hint = near(min(fed), self.step.reads)
            raise BlobError(
                f"Net {self.step.net.name!r} reads none of {listing(fed)}{hint}. Name the data's blobs anew."
            )
        if self.first is not None and (odd := (inputs ^ self.first) & self.shapes.keys()):
            raise BlobError(
                f"Some batches have {min(odd)!r} and others lack it, so the net would take it from the workspace "
                "for those. Put it in every batch."
            )
        self.first, self.passed = inputs, set(fed)

    def _per_example(self, fed: Batch, unfed: Sequence[str]) -> str | None:
        """A blob whose rows differ, and must be as many as the batch's. Equal rows, as of fixed lengths, are fine."""
        blobs = unwrap(self.workspace).blobs
        varied = [name for name in unfed if name in self.measured and _has_unequal_rows(blobs[name])]
        if not varied or not fed or self._traces(fed):
            return None
        groups = {len(blobs[name]): [n for n in varied if len(blobs[n]) == len(blobs[name])] for name in varied}
        return next((group[0] for group in groups.values() if self._traces(fed, group)), None)

    def _traces(self, fed: Batch, resized: Collection[str] = ()) -> bool:
        """Whether the measures can be computed for a batch of twice the size, if `resized` blobs grow with it."""
        blobs, arrays = unwrap(self.workspace).blobs, {n: as_numpy(n, x) for n, x in fed.items() if n in self.measured}
        if not arrays or any(x.dtype.kind not in "biuf" for x in arrays.values()):
            return False
        rows = {name: 2 * len(x) for name, x in arrays.items() if x.ndim}
        rows |= dict.fromkeys(resized, min(rows.values(), default=0))
        shaped = {name: x for name, x in blobs.items() if is_float(x) or name in resized} | arrays
        specs = {
            name: jax.ShapeDtypeStruct((rows[name], *x.shape[1:]) if name in rows else x.shape, x.dtype)
            for name, x in shaped.items()
        }
        try:
            with outermost():
                function = as_function(self.step.net, self.step.measured)
                jax.eval_shape(lambda specs: function(blobs | specs, key=jax.random.key(0)), specs)
        except Error:
            return False
        return True


def _has_unequal_rows(x: Value) -> bool:
    return (
        isinstance(x, jax.Array) and x.ndim > 0 and is_at_hand(x) and bool((np.asarray(x) != np.asarray(x)[:1]).any())
    )


def _is_like(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether two shapes may be those of batches of one column. A single number is a constant."""
    if not one or not other or math.prod(other) == 1 < math.prod(one):
        return False
    return len(one) == len(other) or math.prod(one[1:]) == math.prod(other[1:])
