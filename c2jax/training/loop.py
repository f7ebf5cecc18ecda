"""`train`: from its arguments to a run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from c2jax.backends.sharded import hosts
from c2jax.backends.sharded.placement import target_for
from c2jax.devices import Device
from c2jax.errors import Error, brief
from c2jax.ir.netdefs import as_names
from c2jax.kernels.target import Precision
from c2jax.modes import Mode, checked, chosen
from c2jax.proto import NetDef
from c2jax.runtime.callers import limits_for, workspace_for
from c2jax.training.best import Best
from c2jax.training.epochs import Callback, Run
from c2jax.training.history import Log, Training
from c2jax.training.inputs import require_learning
from c2jax.training.metrics import Metric
from c2jax.training.progress import progress_bar
from c2jax.training.sources import Source
from c2jax.training.step import Step
from c2jax.training.tasks import task_for


@brief
def train(
    net: Any,
    workspace: Any = None,
    data: Any = None,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int = 0,
    key: jax.Array | None = None,
    ragged: Mapping[str, str] | None = None,
    loss: str = "loss",
    metrics: Iterable[str | Metric] | Metric = (),
    eval_net: NetDef | None = None,
    eval_data: Any = None,
    minimize: str | None = None,
    maximize: str | None = None,
    patience: int | None = None,
    callbacks: Iterable[Callback] | Callback = (),
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    progress: bool = True,
    device: Device | str | None = None,
    mesh: Mesh | None = None,
    split: Iterable[str] = (),
    precision: Precision = "float32",
    mode: Mode | None = None,
) -> Training:
    """Train a model on each batch of the data: `train(model, data)`, or `train(net, workspace, data)`.

    The model is a layer model, which keeps its trained weights, or a `ModelHelper` with an optimizer. A net must
    update its own parameters. `workspace` is left as it is.

    `data` is a table or a dict of arrays with a row for each example, where `ragged` maps each blob of lists to the
    blob of their lengths. It is shuffled by `seed` and cut into whole batches. Or it is a list of batches, or a
    function from an epoch's number to its batches, and those are used as they come.

    The means of `loss` and `metrics` are recorded at each step, and after each epoch for `eval_net` on `eval_data`.
    A `Metric`, such as `AUC`, sees all of `eval_data` at once. With a name to `minimize` or `maximize`, the result
    holds the best epoch's weights, and the run stops after `patience` epochs without a better one. Each of
    `callbacks` gets the result so far after each epoch, and stops the run by returning True.

    The folder `checkpoint` is written after each epoch and every `checkpoint_every` steps. If it holds a
    checkpoint already, the run goes on from there, to the same result as if it had never stopped.

    `key`, `device`, `mesh`, `precision` and `mode` are as for `run`. A mesh splits each batch, and the tables in
    `split`. If the loss turns NaN, a `c2jax.training.DivergedError` names the first operator that produced one.
    """
    workspace, data = (None, workspace) if data is None else (workspace, data)
    _require_counts(0, seed=seed)
    _require_counts(1, epochs=epochs, batch_size=batch_size)
    _require_counts(
        1, **{n: x for n, x in [("checkpoint_every", checkpoint_every), ("patience", patience)] if x is not None}
    )
    if checkpoint_every is not None and checkpoint is None:
        raise Error("checkpoint_every needs a folder to write to. Pass one as `checkpoint`.")
    task = task_for(net, workspace, eval_data is not None)
    eval_net = task.eval_net if eval_net is None else eval_net
    if (eval_net is None) != (eval_data is None):
        raise Error("eval_net and eval_data go together. If the net has no Dropout or SpatialBN, it can be both nets.")
    measured, whole = _measures(loss, task.metrics, metrics, eval_data is not None)
    best = Best.of(minimize, maximize, patience, [*measured, *(metric.name for metric in whole)])

    target = target_for(device, mesh, as_names(split), precision)
    step, state = Step(task.net, measured, target, task.blobs), workspace_for(task.net, task.start, key)
    eval_step = None if eval_net is None else Step(eval_net, measured, target, task.blobs, whole)
    known = {name for each in (step, eval_step) if each for name in (*each.reads, *each.collected)}
    source_for = partial(Source.of, task, state, step.trained, known, ragged or {}, batch_size)
    source = source_for(step, data)
    require_learning(step, state, source.names)
    held_out = source_for(eval_step, eval_data) if eval_step else None
    order = int(seed) % 2**32 if shuffle else None

    settings: dict[str, Any] = {"measured": measured, "evaluated": eval_net is not None}
    settings |= {"rows": source.rows.count, "batch_size": int(batch_size), "seed": order} if source.rows else {}
    settings |= {"metrics": [metric.name for metric in whole]} if whole else {}
    settings |= {best.goal: best.name} if best else {}
    folder = None if checkpoint is None else Path(checkpoint)
    run = Run(task, source, held_out, state, Log(settings), epochs, order, best, folder, checkpoint_every)
    with limits_for(net):
        run.begin(checked(mode) or chosen())
        with progress_bar(progress and hosts.own_share(target.mesh)[0] == 0) as show:
            return run.finish(show, [callbacks] if callable(callbacks) else list(callbacks))


def _measures(loss: str, declared: Sequence[str], metrics: Any, evaluates: bool) -> tuple[list[str], list[Metric]]:
    """The blobs whose means are recorded, the loss first, and the metrics of the whole evaluation set."""
    metrics = list(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
    whole = [each for each in metrics if isinstance(each, Metric)]
    means = list(dict.fromkeys(as_names([loss, *declared, *(each for each in metrics if each not in whole)])))
    if whole and not evaluates:
        raise Error(f"The metric {whole[0].name!r} is computed on eval_data, so pass some.")
    names = [*means, *(metric.name for metric in whole)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise Error(f"Two metrics are called {repeated[0]!r}. Give one of them another `name`.")
    return means, whole


def _require_counts(least: int, **counts: Any) -> None:
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise Error(f"{name} must be a whole number of at least {least}, not {value!r}.")
