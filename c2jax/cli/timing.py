"""How long a program takes, whole and operator by operator."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from c2jax.ir.fingerprint import fingerprint
from c2jax.ir.graph import Graph, Node, Site, Var
from c2jax.ir.table import Primitive
from c2jax.runtime.prepare import prepare
from c2jax.runtime.program import Program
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


def each_alone(program: Program, given: Mapping[Var, Value], budget: float = 0.01) -> list[Timed]:
    """The best time of each node when it is compiled by itself, less that of an idle program."""
    x, y = Var("x"), Var("y", 1)
    idle = Graph((Primitive("Idle", lambda x: [x + 1])(Site("", 0, "Idle", (), ()), [x], [y]),), (y,))
    overhead = seconds(partial(Program(idle, program.target), {x: adopt(np.zeros(1, np.float32))}), 10 * budget).min()
    return [each._replace(seconds=max(each.seconds - overhead, 0)) for each in _nodes_alone(program, given, budget)]


def _nodes_alone(program: Program, given: Mapping[Var, Value], budget: float) -> Iterator[Timed]:
    env = {**program.graph.constants, **{var: adopt(value) for var, value in given.items()}}
    best: dict[Hashable, float] = {}
    for node in program.graph.nodes:
        inputs = {var: env[var] for var in node.inputs}
        alone = partial(Program(Graph((node,), node.outputs), program.target._replace(tune=False)), inputs)
        env |= alone()
        if node.op.name == "If" and (branch := _taken(node, env)).constants:  # a detector's head
            by_name = {Var(var.name) if var.version >= 0 else var: value for var, value in inputs.items()}
            fed = {var: by_name[var] for var in branch.inputs}
            yield from _nodes_alone(prepare(branch, fed, branch.outputs, target=program.target), fed, budget)
            continue
        if (work := (fingerprint(node), *map(describe, inputs.values()))) not in best:
            best[work] = seconds(alone, budget).min()
        yield Timed(node, [env[var] for var in node.outputs], best[work])


def _taken(node: Node, env: Mapping[Var, Value]) -> Graph:
    return node.subgraphs["then_net" if env[node.inputs[0]] else "else_net"]
