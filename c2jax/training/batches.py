"""Data as batches. An epoch's batches depend on its number alone, which is what lets a run resume."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from c2jax.backends.sharded import hosts
from c2jax.errors import BlobError, Error, near
from c2jax.values import as_numpy, describe

Batch = Mapping[Any, Any]
Data = Batch | Sequence[Batch] | Callable[[int], Iterable[Batch]]


@dataclass(frozen=True)
class Epoch:
    """Each batch comes with its weight in a mean. `length` is None where only the end will tell."""

    batches: Iterable[tuple[Batch, int]]
    length: int | None


def own_batches(data: Data, epoch: int, mesh: Mesh | None) -> Epoch:
    """The batches that a caller has cut already."""
    if not callable(data) and not isinstance(data, Sequence):
        raise Error(
            "The data must be a dict from blob names to arrays, a list of such batches, or a function from an "
            f"epoch's number to its batches, not {describe(data)}. An iterator cannot be read again in each epoch."
        )
    batches = data(epoch) if callable(data) else data
    weighted = ((_own(batch), 1) for batch in hosts.in_step(mesh, batches))
    return Epoch(weighted, len(batches) if isinstance(batches, Sized) else None)


def _own(batch: Any) -> Batch:
    """A copy, since recent batches are kept, and a loader may fill the same arrays again."""
    if not isinstance(batch, Mapping):
        raise Error(f"A batch is a dict from blob names to arrays, not a {type(batch).__name__}.")
    return {name: x if isinstance(x, jax.Array) else deepcopy(x) for name, x in batch.items()}


class Rows:
    """Arrays with one row for each example, except that `ragged` maps some to the blob that counts their rows."""

    def __init__(self, data: Batch, ragged: Mapping[Any, Any], share: tuple[int, int] = (0, 1)) -> None:
        if not isinstance(ragged, Mapping):
            raise Error("`ragged` maps each blob of lists to the blob of their lengths, as in {'ids': 'lengths'}.")
        self.share = share  # which part of each batch this process takes, and of how many
        self.arrays = {str(name): as_numpy(str(name), value) for name, value in data.items()}
        self.ragged = {str(values): str(lengths) for values, lengths in ragged.items()}
        for name in (*self.ragged, *self.ragged.values()):
            if name not in self.arrays:
                raise BlobError(f"`ragged` names {name!r}, which the data lacks{near(name, self.arrays)}.")
        dense = {name: x for name, x in self.arrays.items() if name not in self.ragged}
        sizes = {x.shape[:1] for x in dense.values()}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            found = ", ".join(f"{name!r} {describe(x)}" for name, x in dense.items()) or "nothing"
            raise BlobError(
                f"The data needs one row for each example in every array, but it holds {found}. "
                "Name lists of ids in ragged={'ids': 'lengths'}, and put constants in the workspace."
            )
        (self.count,) = sizes.pop()
        self.ends = {values: self._ends(values, lengths) for values, lengths in self.ragged.items()}

    def _ends(self, values: str, lengths: str) -> np.ndarray:
        x, counts = self.arrays[values], self.arrays[lengths]
        if (
            counts.ndim != 1
            or counts.dtype.kind not in "iu"
            or counts.min(initial=0) < 0
            or x.shape[:1] != (counts.sum(),)
        ):
            raise BlobError(
                f"{lengths!r} must be a vector of counts that add up to the rows of {values!r} {describe(x)}."
            )
        return np.cumsum(counts, dtype=np.int64)

    def for_training(self, size: int, seed: int | None, epoch: int) -> Epoch:
        """Rows that do not fill a last batch wait for another epoch, so that one compilation serves every step."""
        # NumPy promises that RandomState's draws never change, and makes no such promise for Generator.
        order = np.arange(self.count) if seed is None else np.random.RandomState([seed, epoch]).permutation(self.count)
        size = min(size, self.count)
        return Epoch(self._cut(order[: self.count // size * size], size), self.count // size)

    def for_evaluation(self, size: int) -> Epoch:
        return Epoch(self._cut(np.arange(self.count), size), -(-self.count // size))

    def _cut(self, order: np.ndarray, size: int) -> Iterator[tuple[Batch, int]]:
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            own = np.array_split(rows, self.share[1])[self.share[0]]
            yield {name: x[self._within(name, own)] for name, x in self.arrays.items()}, len(rows)

    def _within(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Where these examples lie in one array."""
        if name not in self.ragged:
            return rows
        rows = self._within(self.ragged[name], rows)  # the lengths may themselves be the items of a list
        counts = self.arrays[self.ragged[name]][rows].astype(np.int64)
        return np.arange(counts.sum()) + np.repeat(self.ends[name][rows] - np.cumsum(counts), counts)
