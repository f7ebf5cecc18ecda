"""A race: each contestant is a process, their answers must agree, and then they take turns."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

CHECKED_CALLS = 3  # a loss depends on the updates before it, and rounding errors grow with each
ON_CPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
ON_GPU = {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # the contestants share the card


class RaceError(Exception):
    """A contestant failed, or the answers disagree."""


@dataclass(frozen=True)
class Entry:
    """A function of `engines`, and how to start it."""

    engine: str
    settings: Mapping[str, Any]
    python: str = sys.executable
    environment: Mapping[str, str] = field(default_factory=dict)
    if_wrong: Mapping[str, str] = field(default_factory=dict)  # the environment for a second try
    gpu: bool = False


@dataclass(frozen=True)
class Race:
    entries: Mapping[str, Entry]  # the first is the one that the others are compared with
    tolerance: float | None = 1e-4  # of the norm of an answer; None where the work differs
    calls: int = 1  # before the clock starts
    fresh: bool = False  # time a new process's first answer


class Contestant:
    def __init__(self, entry: Entry) -> None:
        self.entry, self.log = entry, tempfile.TemporaryFile("w+")  # noqa: SIM115
        inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [entry.python, "-m", "benchmarks.contestant", entry.engine, json.dumps(entry.settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            cwd=Path(__file__).parent.parent,
            env=inherited | (ON_GPU if entry.gpu else ON_CPU) | dict(entry.environment),
        )
        self.answers = [self.ask("answer")]
        self.first = time.perf_counter() - started

    def ask(self, *request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self.process.stdin, flush=True)
        if reply := self.process.stdout.readline():
            return json.loads(reply)
        self.log.seek(0)
        said = self.log.read()[-2000:]
        self.__exit__()
        raise RaceError(f"{self.entry.engine} failed:\n{said}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.process.returncode is None:
            self.process.communicate()
        self.log.close()


def once(entry: Entry) -> float:
    """The seconds from starting a process to its first answer."""
    with Contestant(entry) as contestant:
        return contestant.first


def distance(got: Any, want: Any) -> float:
    """The worst call's error, as a share of its answer's norm."""
    if np.shape(got) != np.shape(want):
        return np.inf
    errors = np.linalg.norm(np.subtract(got, want), axis=1) / np.maximum(np.linalg.norm(want, axis=1), 1e-30)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def run(race: Race, rounds: int, seconds: float) -> dict[str, dict[str, Any]]:
    """For each contestant: its time in each round, its first answer's, its error, its peak memory and versions."""
    with ExitStack() as stack:

        def start(entry: Entry) -> Contestant:
            contestant = stack.enter_context(Contestant(entry))
            contestant.answers += [contestant.ask("answer") for _ in range(race.calls - 1)]
            return contestant

        def error(contestant: Contestant) -> float:
            first = next(iter(running.values()), contestant)
            return distance(contestant.answers[:CHECKED_CALLS], first.answers[:CHECKED_CALLS])

        running: dict[str, Contestant] = {}
        results: dict[str, dict[str, Any]] = {}
        for name, entry in race.entries.items():
            contestant = start(entry)
            if race.tolerance is not None and error(contestant) > race.tolerance and entry.if_wrong:
                contestant = start(replace(entry, environment=entry.if_wrong))
            results[name] = {"seconds": [], "first": contestant.first, "environment": contestant.entry.environment}
            if race.tolerance is not None:
                results[name]["error"] = off = error(contestant)
                if off > race.tolerance:
                    raise RaceError(f"The answers disagree: {name} is off by {off:.2g}, over {race.tolerance:g}.")
            running[name] = contestant
        for turn in range(rounds):
            for name, each in running.items():
                if race.fresh:
                    results[name]["seconds"].append(once(each.entry) if turn else each.first)
                else:
                    time.sleep(seconds / 2)  # the last one's threads spin for a while
                    results[name]["seconds"].append(each.ask("burst", seconds))
        return {name: results[name] | each.ask("facts") for name, each in running.items()}
