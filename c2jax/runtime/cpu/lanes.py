"""On a CPU, each core takes its own part of a batch of images through the whole net.

XLA would split every layer over the cores instead, and each would wait for, and read, what the others wrote.
"""

import os
import threading
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

import jax
import numpy as np
from cachetools import LRUCache

from c2jax.errors import OperatorError
from c2jax.kernels.target import TARGET, on_cpu
from c2jax.runtime.cpu.chunks import batch_size, image_bytes
from c2jax.runtime.node import Var
from c2jax.runtime.segment import Segment
from c2jax.values import Value, describe, outermost

_LEAST_BYTES = 2**23  # that a lane's layers write in all; less work does not repay a thread


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Lanes:
    """A segment, run in lanes for those inputs whose images it keeps apart."""

    def __init__(self, segment: Segment) -> None:
        self.segment, self.lock = segment, threading.Lock()
        self.widths: LRUCache[Hashable, int] = LRUCache(64)  # images in a lane, or 0 for no lanes

    def __call__(self, env: Mapping[Var, Value]) -> Mapping[Var, Value]:
        if width := self.width(env):
            with suppress(OperatorError):  # the whole batch fails too, with the shapes that the user knows
                return self._in_lanes(env, width)
        return self.segment(env)

    def width(self, env: Mapping[Var, Value]) -> int:
        segment, target = self.segment, TARGET.get()
        if segment.keyed or segment.axes or segment.donated or batch_size(env, segment.varying) < 2:
            return 0
        if target.mesh or target.device or jax.config.jax_default_device or not on_cpu():
            return 0
        key = tuple(describe(env[var]) for var in segment.varying)
        with self.lock:
            if key not in self.widths:
                self.widths[key] = self._choose(env)
            return self.widths[key]

    def _choose(self, env: Mapping[Var, Value]) -> int:
        segment = self.segment
        size, given = batch_size(env, segment.varying), {var: env[var] for var in segment.inputs}
        each = image_bytes(segment.nodes, given, segment.varying, segment.outputs)
        lanes = min(cores(), size, size * sum(each) // _LEAST_BYTES)
        return -(-size // lanes) if lanes > 1 and len(each) == len(segment.nodes) else 0

    def _in_lanes(self, env: Mapping[Var, Value], width: int) -> dict[Var, Value]:
        images = {var: np.asarray(env[var]) for var in self.segment.varying}
        size = batch_size(env, self.segment.varying)

        def lane(first: int) -> dict[Var, Value]:
            start = min(first, size - width)  # the last lane overlaps its neighbour, so that one program serves all
            with outermost():
                results = self.segment({**env, **{var: x[start : start + width] for var, x in images.items()}})
            return jax.tree.map(lambda y: np.asarray(y)[first - start :], results)

        with ThreadPoolExecutor(cores()) as pool:
            others = [pool.submit(copy_context().run, lane, first) for first in range(width, size, width)]
            return jax.tree.map(lambda *parts: np.concatenate(parts), lane(0), *(other.result() for other in others))
