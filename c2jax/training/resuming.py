"""Going on from a checkpoint folder, if it is this run's."""

import sys
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import jax
import numpy as np

from c2jax.errors import Error
from c2jax.io.renamed_blobs import former_names, under_todays_names
from c2jax.training import fingerprints, store
from c2jax.training.batches import Data
from c2jax.training.history import Log
from c2jax.training.inputs import constants
from c2jax.training.step import Step
from c2jax.values import Value, describe, is_at_hand, is_float
from c2jax.workspace import Workspace, unwrap, with_blobs, wrap


def resume(folder: Path, step: Step, state: Workspace, fed: Set[str], log: Log, epochs: int) -> tuple[Workspace, Log]:
    """The state and the log in the folder, or the given ones if it has none."""
    if not (stored := store.load(folder, step.target.mesh)):
        return state, log
    saved = unwrap(stored[0])
    resumed = wrap(saved._replace(blobs=under_todays_names(saved.blobs, former_names(state))))
    _require_same_run(folder, resumed, stored[1], step, state, log.settings, epochs)
    return with_blobs(state | resumed, _numbers(step, state, fed)), stored[1]


def recipe(steps: Mapping[str, Step], data: Mapping[str, Data], state: Workspace, fed: Set[str]) -> dict[str, str]:
    """Digests of the nets, of the constants that the first one reads, and of the data that is no function."""
    step = next(iter(steps.values()))
    fixed = constants(step, state, {*step.updated, *fed})
    tensors = {name: x for name, x in fixed.items() if isinstance(x, jax.Array) and is_at_hand(x)}
    digests = {name: fingerprints.of_net(each.net) for name, each in steps.items()}
    digests["constants"] = fingerprints.of_blobs(tensors)
    return digests | {name: digest for name, each in data.items() if (digest := fingerprints.of_data(each))}


def require_same_answer(folder: Path, log: Log, asked: Mapping[str, str]) -> None:
    """With no step left to take, a new net or new data would have no effect on the result."""
    if changed := [name for name, digest in asked.items() if log.recipe.get(name, digest) != digest]:
        raise Error(
            f"{folder} holds a finished run that differs from this one in its {' and '.join(changed)}. To go on from "
            f"it, ask for more than {len(log.epoch_ends)} epochs, with patience enough. To start again, name another "
            "folder or delete this one."
        )


def announce(folder: Path, log: Log, finished: bool) -> None:
    done, steps = len(log.epoch_ends), f"{log.steps:,} steps"
    if finished:
        print(
            f"{folder} holds this run, which ended after epoch {done} and {steps}. Resuming adds none.", file=sys.stderr
        )
    else:
        print(f"Resuming from {folder} in epoch {done + 1}, after {steps}.", file=sys.stderr)


def _numbers(step: Step, state: Workspace, fed: Set[str]) -> dict[str, Value]:
    """A single number that the net only reads, such as a rate, is a part of the net and not of its progress."""
    return {name: x for name, x in constants(step, state, {*step.updated, *fed}).items() if is_float(x) and x.size == 1}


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
