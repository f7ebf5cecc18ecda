"""A run under way: epochs of steps, with evaluation, checkpoints and callbacks between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from c2jax.backends.sharded import hosts
from c2jax.errors import BlobError, Error
from c2jax.ir.netdefs import free_blobs
from c2jax.model.prediction import Predictor
from c2jax.modes import Ledger, Way
from c2jax.training import fingerprints, resuming, store
from c2jax.training.batches import Batch, Epoch, Rows
from c2jax.training.best import Best
from c2jax.training.divergence import NanMonitor
from c2jax.training.history import Log, Training, append
from c2jax.training.progress import Show
from c2jax.training.sources import Source
from c2jax.training.tasks import Task
from c2jax.workspace import Workspace

Callback = Callable[[Training], object]


@dataclass
class Run:
    task: Task
    source: Source
    held_out: Source | None
    state: Workspace
    log: Log
    epochs: int
    order: int | None  # the seed for shuffling
    best: Best | None
    folder: Path | None
    every: int | None  # steps between checkpoints

    def __post_init__(self) -> None:
        self.step, self.mesh = self.source.step, self.source.step.target.mesh
        self.process, self.processes = hosts.own_share(self.mesh)

    def begin(self, mode: Way) -> None:
        for source in filter(None, [self.source, self.held_out]):
            source.check()
        if self.folder:
            self._resume(self.folder)
        if self.processes > 1:
            _require_agreement(self.mesh, self.log, self.source.rows)
        self.step.way = Ledger(self.log.signatures) if mode == "auto" else mode
        if self.held_out:
            self.held_out.step.way = self.step.way
        placed = self.step.place(self.state)
        self.monitor, self.state = NanMonitor(self.step, placed, self.log.steps), self.step.own(placed)

    def _resume(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        sources = {"": self.source} | ({"eval_": self.held_out} if self.held_out else {})
        steps = {f"{role}net": each.step for role, each in sources.items()}
        data = {f"{role}data": each.data for role, each in sources.items() if each.rows or self.processes == 1}
        asked = resuming.recipe(steps, data, self.state, self.source.names)
        self.state, self.log = resuming.resume(folder, self.step, self.state, self.source.names, self.log, self.epochs)
        if self.best and self.log.steps:
            self.best.restore(folder, self.log, self.mesh)
        if self.is_finished:
            if callable(batches := self.source.data) and self.processes == 1:
                asked["data"] = fingerprints.of_blobs(next(iter(batches(len(self.log.epoch_ends) - 1)), {}))
            resuming.require_same_answer(folder, self.log, asked)
        if self.log.steps and self.process == 0:
            resuming.announce(folder, self.log, self.is_finished)
        self.log.recipe = asked

    @property
    def is_finished(self) -> bool:
        is_stuck = self.best is not None and not self.log.steps_in_epoch and self.best.is_out_of_patience(self.log)
        return is_stuck or len(self.log.epoch_ends) == self.epochs

    def finish(self, show: Show, callbacks: Sequence[Callback]) -> Training:
        """A layer model gets the weights, even of a run that is interrupted."""
        try:
            self._take_epochs(show, callbacks)
        except KeyboardInterrupt:
            try:
                self.task.keep(self._chosen)
            except BlobError:  # a step was under way, and has taken them
                self.task.keep(self.monitor.snapshot)
            raise
        self.task.keep(self._chosen)
        return self._result(self._chosen)

    @property
    def _chosen(self) -> Workspace:
        return self.best.state if self.best and self.best.state is not None else self.state

    def _take_epochs(self, show: Show, callbacks: Sequence[Callback]) -> None:
        log = self.log
        show(self._caption(len(log.epoch_ends)), log.steps, log.steps or None)
        while not self.is_finished:
            number = len(log.epoch_ends)
            epoch = self.source.for_training(self.order, number)
            total = epoch.length and log.steps - log.steps_in_epoch + epoch.length * (self.epochs - number)
            for batch in self._untaken(epoch):
                self._take_step(batch)
                show(self._caption(number + 1), log.steps, total)
            self._end_epoch(number)
            stops = self._is_told_to_stop(callbacks)
            show(self._caption(number + 1), log.steps, log.steps if stops or self.is_finished else total)
            if stops:
                break
        self.monitor.check(self.state)

    def _untaken(self, epoch: Epoch) -> Iterator[Batch]:
        """The batches that no step took before the checkpoint."""
        for index, (batch, _) in enumerate(epoch.batches):
            if self.folder and callable(self.source.data) and self.processes == 1 and not index:
                self.log.recipe["data"] = fingerprints.of_blobs(batch)
            if index >= self.log.steps_in_epoch:
                yield batch

    def _take_step(self, batch: Batch) -> None:
        self.state, measures = self.step.train(self.state, batch)
        self.monitor.after(batch, self.state, measures)
        append(self.log.history, measures)
        if self.every and self.log.steps % self.every == 0:
            self._save()

    def _end_epoch(self, number: int) -> None:
        if not self.log.steps_in_epoch:
            raise Error(f"The data has no batch for epoch {number}. A function must give them anew at each call.")
        if self.held_out:
            append(self.log.evaluations, self.held_out.step.evaluate(self.state, self.held_out.for_evaluation(number)))
        self.log.epoch_ends.append(self.log.steps)
        if self.best and self.best.is_beaten(self.log):
            self.monitor.check(self.state)
            self.best.take(self.step.own(self.state), self.log)
            if self.folder:
                self.best.save(self.folder, self.log, self.mesh)
        self._save()

    def _save(self) -> None:
        if self.folder:
            self.monitor.check(self.state)  # so that NaN never replaces a good checkpoint
            store.save(self.folder, self.state, self.log, self.mesh)

    def _is_told_to_stop(self, callbacks: Sequence[Callback]) -> bool:
        """Only True stops a run, and not whatever else a callback may return in passing."""
        if not callbacks:
            return False
        so_far = self._result(self.step.own(self.state))
        self.task.keep(so_far.workspace)
        stops = [answer for callback in callbacks if isinstance(answer := callback(so_far), bool | np.bool_) and answer]
        return bool(hosts.told(self.mesh, len(stops)).any())

    def _result(self, state: Workspace) -> Training:
        last = self.held_out or self.source
        fed = self.source.names | last.names
        predictor = self.task.predictor or Predictor.of(
            last.step.net, [name for name in free_blobs(last.step.net) if name in fed], self.step.trained
        )
        return Training.of(state, self.log, predictor, self.best.epoch or None if self.best else None)

    def _caption(self, epoch: int) -> str:
        """The latest loss, and the latest evaluation of the last metric."""
        parts = [f"{name} {values[-1]:.4g}" for name, values in list(self.log.history.items())[:1]]
        parts += [f"eval {name} {values[-1]:.4g}" for name, values in list(self.log.evaluations.items())[-1:]]
        return ", ".join([f"epoch {epoch}/{self.epochs}", *parts])


def _require_agreement(mesh: Mesh | None, log: Log, rows: Rows | None) -> None:
    """The processes compare their steps so far and, since the data may be large, only its first and last rows."""
    ends = [end for x in rows.arrays.values() for end in (x[:1], x[-1:])] if rows else []
    if np.ptp(hosts.told(mesh, log.steps, rows.count if rows else 0, hosts.digest(ends)), axis=0).any():
        raise Error("The processes differ in their data or checkpoints. Give each the same folder, and the whole dict.")
