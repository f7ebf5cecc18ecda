"""Finds, without running anything, the blobs that a plan reads before it has written them."""

from collections import defaultdict
from typing import Any

from c2jax.build.errors import BuildError
from c2jax.build.execution.jobs import Job
from c2jax.build.execution.plans import ExecutionStep, Plan
from c2jax.build.net import Net
from c2jax.build.task import Task, TaskGroup, WorkspaceType
from c2jax.errors import listing
from c2jax.proto import NetDef, OperatorDef

_GIVEN = "distributed_ctx_init_"
"""Blobs whose names start so come from outside the job."""


def analyze(obj: Any) -> None:
    """Raises if a blob is read before it is defined, or if steps that run at the same time define the same blob."""
    _walk(obj, set(), defaultdict(set))


def _walk(obj: Any, defined: set[str], by_node: dict[str, set[str]]) -> None:
    """Adds the blobs that `obj` defines to `defined`, or if it has tasks, to the blobs of each one's node."""
    parts: list[Any] = []
    match obj:
        case OperatorDef():
            for name in obj.input:
                _require(name, defined)
            defined.update(obj.output)
        case Net():
            parts = [obj.Proto()]
        case NetDef():
            parts = list(obj.op)
        case ExecutionStep():
            _walk_step(obj, set(defined) if obj.Proto().create_workspace else defined, by_node)
        case Plan():
            parts = obj.Steps()
        case Task():
            shared = by_node[obj.node]
            _walk(obj.get_step(), set(shared) if obj.workspace_type() == WorkspaceType.PRIVATE else shared, by_node)
        case TaskGroup():
            parts = obj.tasks_by_node().tasks()
        case Job():
            parts = [obj.init_group, obj.epoch_group]
        case _:
            raise BuildError(f"Give an operator, a net, a step, a plan, a task or a job, not {obj!r:.80}.")
    for part in parts:
        _walk(part, defined, by_node)


def _walk_step(step: ExecutionStep, defined: set[str], by_node: dict[str, set[str]]) -> None:
    proto, before = step.Proto(), set(defined)
    for part in [*map(step.get_net, proto.network), *step.Substeps()]:
        own = set(before) if proto.concurrent_substeps else defined
        _walk(part, own, by_node)
        if proto.concurrent_substeps and (twice := (own - before) & defined):
            raise BuildError(f"Several concurrent steps of {step.Name()!r} define {listing(sorted(twice))}.")
        defined |= own
    if proto.should_stop_blob:
        _require(proto.should_stop_blob, defined)


def _require(name: str, defined: set[str]) -> None:
    if name not in defined and not name.startswith(_GIVEN):
        raise BuildError(f"Blob undefined: {name}")
