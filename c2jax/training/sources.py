"""Data, joined to the net that runs on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from c2jax.backends.sharded import hosts
from c2jax.training.batches import Data, Epoch, Rows, own_batches
from c2jax.training.inputs import Feeder
from c2jax.training.step import Step
from c2jax.training.tasks import Task
from c2jax.workspace import Workspace


@dataclass(frozen=True)
class Source:
    """Some data, and the net that runs on it."""

    step: Step
    feeder: Feeder
    data: Data
    rows: Rows | None  # if c2jax cuts the batches
    batch_size: int

    @classmethod
    def of(
        cls,
        task: Task,
        state: Workspace,
        trained: set[str],
        known: set[str],
        ragged: Mapping[str, str],
        batch_size: int,
        step: Step,
        given: Any,
    ) -> Self:
        """`known` is what any net or metric of the run reads."""
        data = task.flat(given, {*step.reads, *step.collected}, known)
        if task.layout:
            ragged = {items: lengths for items, lengths in task.layout.ragged.items() if items in _names_in(data)}
        rows = Rows(data, ragged, hosts.own_share(step.target.mesh)) if isinstance(data, Mapping) else None
        return cls(
            step,
            Feeder(step, state, trained, {*known, *(rows.ragged.values() if rows else ())}),
            data,
            rows,
            batch_size,
        )

    def check(self) -> None:
        """Batches that come cut are checked as they come."""
        if self.rows:
            self.feeder.check(self.rows.arrays)

    @property
    def names(self) -> set[str]:
        """The blobs that it is known to feed."""
        return _names_in(self.data) | (self.feeder.passed or set())

    def for_training(self, order: int | None, epoch: int) -> Epoch:
        return self._checked(self.rows.for_training(self.batch_size, order, epoch) if self.rows else None, epoch)

    def for_evaluation(self, epoch: int) -> Epoch:
        return self._checked(self.rows.for_evaluation(self.batch_size) if self.rows else None, epoch)

    def _checked(self, cut: Epoch | None, epoch: int) -> Epoch:
        return self.feeder.checked(cut or own_batches(self.data, epoch, self.step.target.mesh))


def _names_in(data: Data | None) -> set[str]:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return set(map(str, first)) if isinstance(first, Mapping) else set()
