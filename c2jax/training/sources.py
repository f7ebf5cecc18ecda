"""Data, joined to the net that runs on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from c2jax.backends.sharded import hosts
from c2jax.training.batches import Data, Epoch, Rows, own_batches
from c2jax.training.inputs import Feeder, require_learning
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


def sources_for(
    task: Task, state: Workspace, ragged: Mapping[str, str], batch_size: int, pairs: Sequence[tuple[Any, Any]]
) -> list[Any]:
    """For the step of training and its data, and for those of evaluation, or None."""
    trainer, sources = pairs[0][0], []
    known = {name for step, _ in pairs if step for name in (*step.reads, *step.collected)}
    for step, given in pairs:
        data = step and task.flat(given, {*step.reads, *step.collected}, known)
        lists = {items: each for items, each in ragged.items() if items in _names_in(data)} if task.layout else ragged
        rows = Rows(data, lists, hosts.own_share(step.target.mesh)) if isinstance(data, Mapping) else None
        if step is trainer:
            require_learning(step, state, _names_in(data))
        feeder = step and Feeder(step, state, trainer.trained, {*known, *map(str, ragged.values())})
        if rows:
            feeder.check(rows.arrays)
        sources.append(step and Source(step, feeder, data, rows, batch_size))
    return sources


def _names_in(data: Data | None) -> set[str]:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return set(map(str, first)) if isinstance(first, Mapping) else set()
