"""On a CPU, each core takes its own part of a batch of images through the whole net.

XLA would split every layer over the cores instead, and each would wait for, and read, what the others wrote.
"""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass

import jax
import numpy as np

from c2jax.ir.graph import Graph, Var
from c2jax.kernels.target import Target, platform
from c2jax.passes.chunks import find_batch
from c2jax.values import Value, outermost

_LEAST_BYTES = 2**23  # that a lane's layers write in all; less work does not repay a thread


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Lanes:
    images: tuple[Var, ...]
    size: int  # of the batch
    width: int  # images in a lane

    def __call__(
        self, run: Callable[[Mapping[Var, Value]], Mapping[Var, Value]], env: Mapping[Var, Value]
    ) -> Mapping[Var, Value]:
        images, size, width = {var: np.asarray(env[var]) for var in self.images}, self.size, self.width

        def lane(first: int) -> Mapping[Var, Value]:
            start = min(first, size - width)  # the last lane overlaps its neighbour, so that one program serves all
            with outermost():
                results = run({**env, **{var: x[start : start + width] for var, x in images.items()}})
            return jax.tree.map(lambda y: np.asarray(y)[first - start :], results)

        with ThreadPoolExecutor(cores()) as pool:
            others = [pool.submit(copy_context().run, lane, first) for first in range(width, size, width)]
            return jax.tree.map(lambda *parts: np.concatenate(parts), lane(0), *(other.result() for other in others))


def choose_lanes(graph: Graph, types: Mapping[Var, Value], target: Target, obstacle: str = "") -> Lanes | str | None:
    """Lanes for a graph that keeps its images apart, or else why not. None where lanes do not come into question."""
    if not target.tune or platform(target) != "cpu":
        return None
    placed = target.mesh or target.device or jax.config.jax_default_device
    if not (batch := find_batch(graph, types, obstacle or ("the run is placed on a device" if placed else ""))):
        return None
    lanes = min(cores(), batch.size, batch.size * sum(batch.bytes_per_image.values()) // _LEAST_BYTES)
    if batch.obstacle or lanes < 2:
        return f"the batch is not run in lanes: {batch.obstacle or 'there is too little work, or one core'}"
    return Lanes(batch.images, batch.size, -(-batch.size // lanes))
