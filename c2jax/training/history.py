"""What a run has done so far, and what it hands back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from c2jax.display import curves, html
from c2jax.errors import brief
from c2jax.model import Model
from c2jax.model.prediction import Predictor
from c2jax.workspace import Workspace


@dataclass
class Log:
    """With the workspace, all that a run needs in order to go on. The fields are a stored format."""

    settings: dict[str, Any]  # what must stay the same when it does
    history: dict[str, list[float]] = field(default_factory=dict)
    evaluations: dict[str, list[float]] = field(default_factory=dict)
    epoch_ends: list[int] = field(default_factory=list)
    recipe: dict[str, str] = field(default_factory=dict)  # digests of the latest call's nets and data
    signatures: dict[str, int] = field(default_factory=dict)  # the counts of its `Ledger`

    @property
    def steps(self) -> int:
        return max(map(len, self.history.values()), default=0)

    @property
    def steps_in_epoch(self) -> int:
        return self.steps - max(self.epoch_ends, default=0)

    def latest(self, name: str) -> float:
        """A measure of the last whole epoch: on the evaluation data if there is any, or else its steps' mean."""
        if self.evaluations:
            return self.evaluations[name][-1]
        start, end = [0, *self.epoch_ends][-2:]
        return float(np.mean(self.history[name][start:end]))


def append(series: dict[str, list[float]], measures: Mapping[str, float]) -> None:
    for name, value in measures.items():
        series.setdefault(name, []).append(value)


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """What `train` returns."""

    workspace: Workspace
    history: dict[str, np.ndarray]  # the loss and each metric, at every step
    evaluations: dict[str, np.ndarray]  # the same on the evaluation data, after every epoch
    epoch_ends: np.ndarray  # how many steps had been taken by the end of each epoch
    best_epoch: int | None  # counted from 1, if a measure was named to choose it by
    _predictor: Predictor

    @classmethod
    def of(cls, workspace: Workspace, log: Log, predictor: Predictor, best_epoch: int | None) -> "Training":
        history, evaluations = ({name: np.array(x) for name, x in s.items()} for s in (log.history, log.evaluations))
        return cls(workspace, history, evaluations, np.array(log.epoch_ends), best_epoch, predictor)

    @brief
    def to_model(self, outputs: Iterable[str] | None = None, *, inputs: Iterable[str] = ()) -> Model:
        """The part of the net that predicts, in test mode, with the parameters in `workspace`.

        `outputs` default to a layer model's own, or else to what the loss compares with the labels. `inputs` names
        blobs to feed in place of computing them.
        """
        return self._predictor.to_model(self.workspace, outputs, inputs)

    def _by_epoch(self) -> dict[str, list[float]]:
        means = {name: [x.mean() for x in np.split(xs, self.epoch_ends[:-1])] for name, xs in self.history.items()}
        return means | {f"eval {name}": list(xs) for name, xs in self.evaluations.items()}

    def __repr__(self) -> str:
        shown = (self.best_epoch or 0) - 1
        facts = [f"epochs={len(self.epoch_ends)}", f"steps={self.epoch_ends[-1]}"]
        facts += [f"best_epoch={self.best_epoch}"] if self.best_epoch else []
        return f"Training({', '.join(facts + [f'{name}={xs[shown]:.4g}' for name, xs in self._by_epoch().items()])})"

    def _repr_html_(self) -> str:
        numbers = [f"{n} (best)" if n == self.best_epoch else n for n in range(1, len(self.epoch_ends) + 1)]
        means = self._by_epoch()
        table = html.table(["Epoch", "Steps", *means], zip(numbers, self.epoch_ends, *means.values(), strict=True))
        charts = curves.charts(self.history, self.evaluations, self.epoch_ends, self.best_epoch)
        return html.panel(repr(self), charts, html.folded("The mean of each epoch", table))
