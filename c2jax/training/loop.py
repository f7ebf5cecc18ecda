"""`train`: epochs of steps, with evaluation and checkpoints between them."""

import os
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from c2jax.backends.sharded import hosts
from c2jax.backends.sharded.placement import target_for
from c2jax.devices import Device
from c2jax.errors import Error
from c2jax.io.renamed_blobs import former_names, under_todays_names
from c2jax.ir.netdefs import as_names
from c2jax.kernels.target import Precision
from c2jax.modes import Ledger, Mode, checked, chosen
from c2jax.proto import NetDef
from c2jax.training import fingerprints, store
from c2jax.training.batches import Data, Epoch, Rows, own_batches
from c2jax.training.divergence import NanMonitor
from c2jax.training.history import Log, Training, append
from c2jax.training.inputs import Feeder, constants, require_learning
from c2jax.training.progress import progress_bar
from c2jax.training.step import Step
from c2jax.values import Value, describe, is_at_hand, is_float
from c2jax.workspace import Workspace, unwrap, with_blobs, wrap


def train(
    net: NetDef,
    workspace: Mapping[str, Any],
    data: Data,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int = 0,
    ragged: Mapping[str, str] | None = None,
    loss: str = "loss",
    metrics: Iterable[str] = (),
    eval_net: NetDef | None = None,
    eval_data: Data | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    progress: bool = True,
    device: Device | str | None = None,
    mesh: Mesh | None = None,
    split: Iterable[str] = (),
    precision: Precision = "float32",
    mode: Mode | None = None,
) -> Training:
    """Run a net that updates its own parameters on each batch of `data`. `workspace` is left as it is.

    `data` is a dict of arrays with a row for each example, where `ragged` maps each blob of lists to the blob of
    their lengths. It is shuffled by `seed` and cut into whole batches. Or it is a list of batches, or a function
    from an epoch's number to its batches, and those are used as they come.

    The means of `loss` and `metrics` are recorded at each step, and after each epoch for `eval_net` on `eval_data`.
    The folder `checkpoint` is written after each epoch and every `checkpoint_every` steps. If it holds a
    checkpoint already, the run goes on from there, to the same result as if it had never stopped.

    `device`, `mesh`, `precision` and `mode` are as for `run`. A mesh splits each batch, and the tables in `split`.

    If the loss turns NaN, a `c2jax.training.DivergedError` names the first operator that produced one.
    """
    _require_counts(1, epochs=epochs, batch_size=batch_size)
    _require_counts(0, seed=seed)
    if checkpoint_every is not None:
        _require_counts(1, checkpoint_every=checkpoint_every)
        if checkpoint is None:
            raise Error("checkpoint_every needs a folder to write to. Pass one as `checkpoint`.")
    if (eval_net is None) != (eval_data is None):
        raise Error("eval_net and eval_data go together. If the net has no Dropout or SpatialBN, it can be both nets.")
    measured = list(dict.fromkeys([str(loss), *as_names(metrics)]))
    target = target_for(device, mesh, as_names(split), precision)
    wish = checked(mode) or chosen()
    mesh, share = target.mesh, hosts.own_share(target.mesh)
    step, eval_step = Step(net, measured, target), None if eval_net is None else Step(eval_net, measured, target)
    rows, eval_rows = (
        Rows(each, ragged or {}, share) if isinstance(each, Mapping) else None for each in (data, eval_data)
    )
    order = int(seed) % 2**32 if shuffle else None

    settings: dict[str, Any] = {"measured": measured, "evaluated": eval_net is not None}
    settings |= {"rows": rows.count, "batch_size": int(batch_size), "seed": order} if rows else {}
    state, log = Workspace(workspace), Log(settings)
    first = data[0] if isinstance(data, list | tuple) and data else data
    fed = set(map(str, first)) if isinstance(first, Mapping) else set()
    require_learning(step, state, fed)
    known = {*step.reads, *(eval_step.reads if eval_step else ()), *(rows.ragged.values() if rows else ())}
    feeder = Feeder(step, state, step.trained, known)
    eval_feeder = eval_step and Feeder(eval_step, state, step.trained, known)
    for checker, arrays in (feeder, rows), (eval_feeder, eval_rows):
        if checker and arrays:
            checker.check(arrays.arrays)
    folder = None if checkpoint is None else Path(checkpoint)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        fixed = {n: x for n, x in constants(step, state, {*step.updated, *fed}).items() if _is_tensor(x)}
        if stored := store.load(folder, mesh):
            saved, log = unwrap(stored[0]), stored[1]
            resumed = wrap(saved._replace(blobs=under_todays_names(saved.blobs, former_names(state))))
            _require_same_run(folder, resumed, log, step, state, settings, epochs)
            state = with_blobs(state | resumed, _numbers(step, state, fed))
        asked = {"net": fingerprints.of_net(step.net), "constants": fingerprints.of_blobs(fixed)}
        asked |= {"eval_net": fingerprints.of_net(eval_step.net)} if eval_step else {}
        for name, each in ("data", data), ("eval_data", eval_data):
            if (
                each is not None
                and (share[1] == 1 or isinstance(each, Mapping))
                and (digest := fingerprints.of_data(each))
            ):
                asked[name] = digest
        if callable(data) and share[1] == 1 and len(log.epoch_ends) == epochs:
            asked["data"] = fingerprints.of_blobs(next(iter(data(epochs - 1)), {}))
        _require_same_answer(folder, log, asked, epochs)
        log.recipe = asked
    if share[1] > 1:
        _require_agreement(mesh, log, rows)
    step.way = Ledger(log.signatures) if wish == "auto" else wish
    if eval_step:
        eval_step.way = step.way
    state = step.place(state)
    monitor, state = NanMonitor(step, state, log.steps), step.own(state)

    def save() -> None:
        monitor.check(state)  # so that NaN never replaces a good checkpoint
        if folder:
            store.save(folder, state, log, mesh)

    with progress_bar(progress and share[0] == 0) as show:
        show(_caption(log, len(log.epoch_ends), epochs), log.steps, log.steps or None)
        for number in range(len(log.epoch_ends), epochs):
            epoch = rows.for_training(batch_size, order, number) if rows else own_batches(data, number, mesh)
            total = epoch.length and log.steps - log.steps_in_epoch + epoch.length * (epochs - number)
            for index, (batch, _) in enumerate(feeder.checked(epoch).batches):
                if folder and callable(data) and share[1] == 1 and not index:
                    log.recipe["data"] = fingerprints.of_blobs(batch)
                if index < log.steps_in_epoch:  # taken before the checkpoint
                    continue
                state, measures = step.train(state, batch)
                monitor.after(batch, state, measures)
                append(log.history, measures)
                show(_caption(log, number + 1, epochs), log.steps, total)
                if checkpoint_every and log.steps % checkpoint_every == 0:
                    save()
            if not log.steps_in_epoch:
                raise Error(f"The data has no batch for epoch {number}. A function must give them anew at each call.")
            if eval_step and eval_feeder and eval_data is not None:
                held_out = eval_rows.for_evaluation(batch_size) if eval_rows else own_batches(eval_data, number, mesh)
                append(log.evaluations, _evaluate(eval_step, state, eval_feeder.checked(held_out)))
            log.epoch_ends.append(log.steps)
            show(_caption(log, number + 1, epochs), log.steps, total)
            if folder or number + 1 == epochs:
                save()
    return Training.of(state, log)


def _evaluate(step: Step, state: Workspace, epoch: Epoch) -> dict[str, float]:
    found = [(step.evaluate(state, batch), weight) for batch, weight in epoch.batches]
    if not found:
        raise Error("eval_data has no batch. A function must give them anew at each call.")
    measures, weights = zip(*found, strict=True)
    return {name: float(np.average([each[name] for each in measures], weights=weights)) for name in step.measured}


def _caption(log: Log, epoch: int, epochs: int) -> str:
    """The latest loss, and the latest evaluation of the last metric."""
    parts = [f"{name} {values[-1]:.4g}" for name, values in list(log.history.items())[:1]]
    parts += [f"eval {name} {values[-1]:.4g}" for name, values in list(log.evaluations.items())[-1:]]
    return ", ".join([f"epoch {epoch}/{epochs}", *parts])


def _require_counts(least: int, **counts: Any) -> None:
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise Error(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _require_agreement(mesh: Mesh | None, log: Log, rows: Rows | None) -> None:
    """The processes compare their steps so far and, since the data may be large, only its first and last rows."""
    ends = [end for x in rows.arrays.values() for end in (x[:1], x[-1:])] if rows else []
    if np.ptp(hosts.told(mesh, log.steps, rows.count if rows else 0, hosts.digest(ends)), axis=0).any():
        raise Error("The processes differ in their data or checkpoints. Give each the same folder, and the whole dict.")


def _is_tensor(value: Value) -> bool:
    return isinstance(value, jax.Array) and is_at_hand(value)


def _numbers(step: Step, state: Workspace, fed: Set[str]) -> dict[str, Value]:
    """A single number that the net only reads, such as a rate, is a part of the net and not of its progress."""
    return {name: x for name, x in constants(step, state, {*step.updated, *fed}).items() if is_float(x) and x.size == 1}


def _require_same_answer(folder: Path, log: Log, asked: Mapping[str, str], epochs: int) -> None:
    """With no step left to take, a new net or new data would have no effect on the result."""
    changed = [name for name, digest in asked.items() if log.recipe.get(name, digest) != digest]
    if changed and len(log.epoch_ends) == epochs:
        raise Error(
            f"{folder} holds a finished run that differs from this one in its {' and '.join(changed)}. To go on from "
            f"it, ask for more than {epochs} epochs. To start again, name another folder or delete this one."
        )


def _require_same_run(
    folder: Path, stored: Workspace, log: Log, step: Step, given: Workspace, settings: Mapping[str, Any], epochs: int
) -> None:
    """A changed learning rate is welcome. Changed parameters or batches mean that the folder is another run's."""
    then, now = dict(log.settings), dict(settings)
    for name in step.updated:
        if name in given and np.size(value := unwrap(given).blobs[name]):  # an empty blob is one that will grow
            now[f"blob {name!r}"] = describe(value)
            then[f"blob {name!r}"] = describe(unwrap(stored).blobs[name]) if name in stored else "absent"
    cure = "Name another folder, or delete this one to start again."
    for key in now | then:
        if then.get(key) != now.get(key):
            raise Error(f"{folder} holds another run: {key} was {then.get(key)} and is now {now.get(key)}. {cure}")
    if (begun := len(log.epoch_ends) + bool(log.steps_in_epoch)) > epochs:
        raise Error(f"{folder} holds a run that has reached epoch {begun}, but epochs is {epochs}. {cure}")
