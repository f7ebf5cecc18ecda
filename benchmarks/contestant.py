"""One contestant's process. It reads a request from each line of input, and replies with a line of JSON."""

from __future__ import annotations

import itertools
import json
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks import engines

LIBRARIES = ("jaxlib", "onnxruntime", "openvino", "torch")


def burst(calls: Iterator[Callable[[], Any]], seconds: float) -> float:
    """The median time of a call. c2jax is timed as a long loop ends up, unless each call is a first one."""
    if isinstance(calls, itertools.repeat) and "C2JAX_MODE" not in os.environ:
        os.environ["C2JAX_MODE"] = "compiled"
        next(calls)()
    times: list[float] = []
    while not times or sum(times) < seconds:
        work = next(calls)
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def facts() -> dict[str, Any]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    if "caffe2" in sys.modules and "c2jax" not in sys.modules:
        from importlib.metadata import version

        versions["torch"] = version("torch")
    if versions["torch"]:
        del versions["jaxlib"]  # which only reads a model's files for it
    named = [f"{name} {number.partition('-')[0]}" for name, number in versions.items() if number]
    return {"peak": peak, "versions": ", ".join([*named, f"Python {platform.python_version()}"])}


def main(entry: str, settings: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    work = getattr(engines, entry)(**json.loads(settings))
    calls = work if isinstance(work, Iterator) else itertools.repeat(work)
    requests: dict[str, Callable[..., Any]] = {
        "answer": lambda: np.ravel(next(calls)()).tolist(),
        "burst": lambda seconds: burst(calls, seconds),
        "facts": facts,
    }
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(requests[request](*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
