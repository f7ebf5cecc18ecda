"""How long a program takes, whole and operator by operator."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from c2jax.runtime.node import Node, Site, Var
from c2jax.runtime.program import Program
from c2jax.runtime.tuning import RUNS
from c2jax.values import Value, adopt, describe


def seconds(call: Callable[[], Any], budget: float) -> np.ndarray:
    """The time of each call, for at least `budget` seconds and three calls."""
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return np.array(times)


class Timed(NamedTuple):
    node: Node
    outputs: list[Value]
    seconds: float


def each_alone(call: Callable[[], Any], budget: float = 0.01) -> list[Timed]:
    """The best time of each node in a model's call when it is compiled by itself, less that of an idle program."""
    runs: list[tuple[Program, dict[Var, Value]]] = []
    token = RUNS.set(runs)
    try:
        call()
    finally:
        RUNS.reset(token)
    x, y = Var("x"), Var("y", 1)
    idle = Program([Node(Site("", 0, "Idle", (), ()), lambda x, count: [x + 1], (x,), (y,))], [y])
    overhead = seconds(partial(idle, {x: adopt(np.zeros(1, np.float32))}), 10 * budget).min()
    timed = [each for program, given in runs for each in _nodes_alone(program, given, budget)]
    return [each._replace(seconds=max(each.seconds - overhead, 0)) for each in timed]


def _nodes_alone(program: Program, given: Mapping[Var, Value], budget: float) -> Iterator[Timed]:
    env = program.constants | {var: adopt(value) for var, value in given.items()}
    alike: dict[Hashable, tuple[Program, float]] = {}
    for node in program.nodes:
        values = [env[var] for var in node.inputs]
        key = _work(node, values)
        if key not in alike:
            alone = Program([node], node.outputs)
            alike[key] = alone, seconds(partial(alone, {var: env[var] for var in node.inputs}), budget).min()
        alone, best = alike[key]
        results = alone(dict(zip(alone.nodes[0].inputs, values, strict=True)))
        env.update(zip(node.outputs, results.values(), strict=True))
        yield Timed(node, list(results.values()), best)


def _work(node: Node, values: list[Value]) -> Hashable:
    """Equal for nodes that may share one compilation."""
    if not node.plain or node.host or not values or any(np.size(x) > 32 for x in node.arguments.values()):
        return node
    wiring = tuple(map(node.inputs.index, node.inputs)), len(node.outputs)
    return node.site.type, repr(node.arguments), wiring, *map(describe, values)
