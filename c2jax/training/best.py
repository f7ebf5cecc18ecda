"""The best epoch so far, and when to stop waiting for a better one."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from jax.sharding import Mesh

from c2jax.errors import Error, listing, near
from c2jax.training import store
from c2jax.training.history import Log
from c2jax.workspace import Workspace

_FOLDER = "best"  # within the checkpoint folder


@dataclass
class Best:
    name: str
    goal: str  # "minimize" or "maximize"
    patience: int | None
    epoch: int = 0  # counted from 1
    value: float = math.nan
    state: Workspace | None = None

    @classmethod
    def of(
        cls, minimize: str | None, maximize: str | None, patience: int | None, names: Collection[str]
    ) -> "Best | None":
        """`names` are what a run records, the loss first. None, if nothing asks for a best epoch."""
        if minimize is not None and maximize is not None:
            raise Error("Pass either `minimize` or `maximize`, since only one measure can choose the best epoch.")
        if minimize is None and maximize is None and patience is None:
            return None
        name = str(maximize if maximize is not None else minimize if minimize is not None else next(iter(names)))
        if name not in names:
            raise Error(f"The run records no {name!r}{near(name, names)}, only {listing(names)}. Add it to `metrics`.")
        return cls(name, "minimize" if maximize is None else "maximize", patience)

    def is_beaten(self, log: Log) -> bool:
        """By the latest epoch. NaN is worse than any number."""
        value = log.latest(self.name)
        is_better = value < self.value if self.goal == "minimize" else value > self.value
        return is_better or (math.isnan(self.value) and not math.isnan(value))

    def take(self, state: Workspace, log: Log) -> None:
        """Nothing may donate `state`."""
        self.state, self.epoch, self.value = state, len(log.epoch_ends), log.latest(self.name)

    def is_out_of_patience(self, log: Log) -> bool:
        """While the measure has been NaN throughout, there is no epoch to improve on."""
        return self.patience is not None and self.epoch > 0 and len(log.epoch_ends) - self.epoch >= self.patience

    def save(self, folder: Path, log: Log, mesh: Mesh | None) -> None:
        assert self.state is not None
        (folder / _FOLDER).mkdir(exist_ok=True)
        store.save(folder / _FOLDER, self.state, log, mesh)

    def restore(self, folder: Path, log: Log, mesh: Mesh | None) -> None:
        """The best epoch is written before the latest, so a run that has had one finds it."""
        if stored := store.load(folder / _FOLDER, mesh):
            self.take(*stored)
        elif log.epoch_ends and not math.isnan(log.latest(self.name)):
            raise Error(f"{folder / _FOLDER} has lost the best epoch of its run. Restore it, or name another folder.")
