"""Tasks: a step with its setup, its outputs and the node that runs it. The tasks of a group run side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count
from typing import Any, Self

from c2jax.build import schema
from c2jax.build.context import DefaultManaged, Managed
from c2jax.build.errors import BuildError
from c2jax.build.execution.builders import NetBuilder
from c2jax.build.execution.plans import ExecutionStep, as_list, execution_step, to_execution_step
from c2jax.build.net import Net
from c2jax.proto import TensorProto

__all__ = [
    "Cluster",
    "Node",
    "SetupNets",
    "Task",
    "TaskGroup",
    "TaskOutput",
    "TaskOutputList",
    "WorkspaceType",
    "add_setup_steps",
    "final_output",
    "get_setup_nets",
]

Fetch = Callable[[Any], Any]


class WorkspaceType:
    """Whether the blobs that a task makes are dropped when it ends, or stay."""

    PRIVATE = "private"
    GLOBAL = "global"


class Cluster(DefaultManaged):
    """Collects the nodes that are made inside it."""

    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, Any]] = {}

    def __repr__(self) -> str:
        return f"Cluster(nodes={self.nodes()}, node_kwargs={self.node_kwargs()})"

    def add_node(self, node: Node) -> None:
        self._nodes.setdefault(str(node), {}).update(node.kwargs())

    def nodes(self) -> list[str]:
        return list(self._nodes)

    def node_kwargs(self) -> dict[str, dict[str, Any]]:
        return self._nodes


class Node(DefaultManaged):
    """Names the machine for the tasks that are made inside it."""

    def __init__(self, node: Any = "local", **kwargs: Any) -> None:
        self._name, self._kwargs = str(node), kwargs
        Cluster.current().add_node(self)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Node(name={self._name}, kwargs={self._kwargs})"

    def kwargs(self) -> dict[str, Any]:
        return self._kwargs


class SetupNets:
    """Nets to run before and after a task. Attach it with `net.add_attribute(Task.TASK_SETUP, ...)`."""

    def __init__(self, init_nets: Any = None, exit_nets: Any = None) -> None:
        self.init_nets, self.exit_nets = init_nets, exit_nets

    def __repr__(self) -> str:
        return f"SetupNets(init_nets={self.init_nets}, exit_nets={self.exit_nets})"

    def setup(self, init_net: Net) -> Any:
        return self.init_nets

    def exit(self, exit_net: Net) -> Any:
        return self.exit_nets


def _unserved(part: Net | ExecutionStep, key: str) -> list[Any]:
    """The attributes named `key`, except those whose setup a nested task or group has already added."""
    if isinstance(part, Net):
        return part.get_attributes(key)
    if key in part._served:
        return []
    children = part.Substeps() or part.Nets()
    return list({id(found): found for child in children for found in _unserved(child, key)}.values())


def get_setup_nets(key: str, steps_or_nets: Iterable[Any], target: Any) -> tuple[list[Any], list[Any]]:
    """What to run before and after, as the nets' attributes named `key` ask.

    Each has `setup(net)` or `exit(net)`, which adds operators to that net, or returns nets or steps.
    """
    askers = {id(asker): asker for part in steps_or_nets for asker in _unserved(part, key)}.values()

    def collect(method: str, net: Net) -> list[Any]:
        parts = [part for asker in askers if hasattr(asker, method) for part in as_list(getattr(asker, method)(net))]
        return [net, *parts] if net.Proto().op else parts

    return collect("setup", Net(f"{key}/init")), collect("exit", Net(f"{key}/exit"))


def add_setup_steps(
    step: ExecutionStep, init_nets: Sequence[Any], exit_nets: Sequence[Any], name: str
) -> ExecutionStep:
    if not init_nets and not exit_nets:
        return step
    return execution_step(
        name, [execution_step(f"{name}:init", init_nets), step, execution_step(f"{name}:exit", exit_nets)]
    )


class TaskOutput:
    """A blob, a list of blobs or a record, whose values can be fetched once a session has run its task."""

    def __init__(self, names: Any) -> None:
        self._schema = names if isinstance(names, schema.Field) else None
        self._is_scalar = self._schema is None and not isinstance(names, list | tuple)
        self.names = as_list(names) if self._schema is None else self._schema.field_blobs()
        self._values: Sequence[Any] | None = None
        self._fetch: Fetch | None = None

    def __repr__(self) -> str:
        return f"TaskOutput(names={self.names}, values={self._values})"

    def set(self, values: Sequence[Any], _fetch_func: Fetch | None = None) -> None:
        if len(values) != len(self.names):
            raise BuildError(f"This output has {len(self.names)} blobs, but was given {len(values)} values.")
        self._values, self._fetch = values, _fetch_func

    def get(self) -> Any:
        """Where the values are."""
        return self._shaped(lambda value: value)

    def fetch(self) -> Any:
        return self._shaped(self._fetch)

    def _shaped(self, read: Fetch | None) -> Any:
        if self._values is None or read is None:
            raise BuildError("This output has no value yet. Run its task in a session first.")
        values = list(map(read, self._values))
        if self._schema is not None:
            return schema.from_blob_list(self._schema, values)
        return values[0] if self._is_scalar else values


class TaskOutputList:
    def __init__(self, outputs: Iterable[TaskOutput] | None = None) -> None:
        self.outputs = list(outputs or ())

    def __repr__(self) -> str:
        return f"TaskOutputList(outputs={self.outputs})"

    def names(self) -> list[Any]:
        return [name for output in self.outputs for name in output.names]

    def set_values(self, values: Iterable[Any], _fetch_func: Fetch | None = None) -> None:
        rest = list(values)
        for output in self.outputs:
            output.set(rest[: len(output.names)], _fetch_func)
            del rest[: len(output.names)]


def final_output(blob_or_record: Any) -> TaskOutput:
    """Make this an output of the current task."""
    task: Task = Task.current()
    return task.add_output(blob_or_record)


class Task(Managed):
    """Made from a step, or filled through `ops` in a `with` block. It joins the current `TaskGroup`.

    `num_instances` copies run side by side, each with the blobs that it makes to itself.
    """

    TASK_SETUP = "task_setup"
    TASK_INSTANCE_SETUP = "task_instance_setup"
    REPORT_STEP = "report_step"

    def __init__(
        self,
        step: Any = None,
        outputs: Any = None,
        workspace_type: str | None = None,
        group: TaskGroup | None = None,
        node: Any = None,
        name: str | None = None,
        num_instances: int | None = None,
    ) -> None:
        self.node = str(Node.current() if node is None else node)
        self.group: TaskGroup | None = TaskGroup.current(group, required=False)
        stem = f"{self.node}/{name or (step.Name() if isinstance(step, ExecutionStep) else 'task')}"
        taken = {task.name for task in self.group._tasks} if self.group else set()
        self.name: str = next(n for n in chain([stem], (f"{stem}:{i}" for i in count(1))) if n not in taken)
        self._workspace_type, self._num_instances = workspace_type, num_instances or 1
        self._step = None if step is None else to_execution_step(step)
        self._whole: ExecutionStep | None = None
        self._outputs: list[TaskOutput] = []
        if outputs is not None:
            self.add_outputs(outputs)
        if self.group:
            self.group.add(self)

    def __repr__(self) -> str:
        return f"Task(name={self.name}, node={self.node}, outputs={self._outputs})"

    def __enter__(self) -> Self:
        if self._step is not None:
            raise BuildError(f"Task {self.name!r} already has a step, so it cannot be filled in a with block.")
        self._builder = NetBuilder(_fullname=self.name).__enter__()
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self._builder.__exit__(*exception)
        if exception[0] is None:
            self.set_step(self._builder)

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def _require_unused(self) -> None:
        if self._whole is not None:
            raise BuildError(f"Task {self.name!r} has been turned into a step, so it cannot change any more.")

    def set_step(self, step: Any) -> None:
        self._require_unused()
        self._step = to_execution_step(step)

    def add_output(self, output: Any) -> TaskOutput:
        self._require_unused()
        self._outputs.append(output if isinstance(output, TaskOutput) else TaskOutput(output))
        return self._outputs[-1]

    def add_outputs(self, outputs: Any) -> Any:
        return list(map(self.add_output, outputs)) if isinstance(outputs, list | tuple) else self.add_output(outputs)

    def outputs(self) -> list[TaskOutput]:
        return self._outputs

    def output_list(self) -> TaskOutputList:
        return TaskOutputList(self._outputs)

    def get_step(self) -> ExecutionStep:
        """The whole task: its setup, its instances with their reporters, and its exit."""
        if self._whole is None:
            self._whole = self._assemble(self._step or execution_step(self.name, []))
        return self._whole

    def _assemble(self, step: ExecutionStep) -> ExecutionStep:
        parts = [*_unserved(step, self.REPORT_STEP), step]
        before, after = get_setup_nets(self.TASK_SETUP, parts, self)
        if self._step and not self._outputs:  # as in Caffe2, it then has one that shows that it has ended
            after.append(done := Net(f"{self.name}:output"))
            self.add_output(done.ConstantFill([], 1, dtype=TensorProto.INT32, value=0))
        body = execution_step(f"{self.name}:body", parts)
        body = add_setup_steps(body, *get_setup_nets(self.TASK_INSTANCE_SETUP, parts, self), f"{self.name}:instance")
        if self._num_instances > 1:
            body.SetCreateWorkspace(True)
            body = execution_step(f"{self.name}:parallel", body, num_concurrent_instances=self._num_instances)
        whole = add_setup_steps(body, before, after, self.name)
        whole._served |= {self.TASK_SETUP, self.TASK_INSTANCE_SETUP, self.REPORT_STEP}
        return whole


class TaskGroup(Managed):
    LOCAL_SETUP = "local_setup"

    def __init__(self, workspace_type: str | None = None) -> None:
        self._workspace_type = workspace_type
        self._tasks: list[Task] = []
        self._remote_nets: list[Net] = []
        self._reports: list[tuple[str, ExecutionStep]] = []
        self._report_nets: dict[str, tuple[Net, int]] = {}
        self._by_node: tuple[dict[str, str], TaskGroup] | None = None
        self._already_used = False

    def __repr__(self) -> str:
        return f"TaskGroup(tasks={self._tasks}, workspace_type={self._workspace_type}, remote_nets={self._remote_nets})"

    def add(self, task: Task) -> None:
        if self._already_used:
            raise BuildError(f"Task {task.name!r} comes too late: the tasks of its group have been handed out.")
        if self._workspace_type and task._workspace_type not in (None, self._workspace_type):
            raise BuildError(f"Task {task.name!r} needs a {self._workspace_type} workspace, like its group.")
        task._workspace_type = task._workspace_type or self._workspace_type or WorkspaceType.PRIVATE
        task.group = self
        if task not in self._tasks:
            self._tasks.append(task)

    def tasks(self) -> list[Task]:
        self._already_used = True
        return self._tasks

    def num_registered_tasks(self) -> int:
        return len(self._tasks)

    def used_nodes(self) -> list[str]:
        return list(dict.fromkeys(task.node for task in self._tasks))

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def add_remote_net(self, net: Net) -> None:
        self._remote_nets.append(net)

    def remote_nets(self) -> list[Net]:
        return self._remote_nets

    def report_step(self, step: Any = None, node: Any = None, interval_ms: int = 1000) -> None:
        """Run a step on a timer for as long as the node's tasks run."""
        step = to_execution_step(step)
        step.RunEveryMillis(interval_ms)
        self._reports.append((str(Node.current() if node is None else node), step))

    def report_net(self, net: Net | None = None, node: Any = None, report_interval: int = 5) -> Net:
        """The node's one report net, which runs every `report_interval` seconds."""
        node = str(Node.current() if node is None else node)
        if node not in self._report_nets:
            self._report_nets[node] = (net or Net(f"{node}/reporter"), report_interval)
        elif net is not None:
            raise BuildError(f"Node {node!r} already has a report net. Use report_step for another.")
        return self._report_nets[node][0]

    def tasks_by_node(self, node_remap: Callable[[str], str] | None = None) -> TaskGroup:
        """A group with one task for each node, which runs all of that node's."""
        places = {node: node_remap(node) if node_remap else node for node in self.used_nodes()}
        if self._by_node is None:
            for node, (net, seconds) in self._report_nets.items():
                self.report_step(net, node, 1000 * seconds)
            self._by_node = places, TaskGroup()
            for place in dict.fromkeys(places.values()):
                tasks = [task for task in self.tasks() if places[task.node] == place]
                reports = [step for node, step in self._reports if places.get(node, node) == place]
                self._combine(place, tasks, reports, self._by_node[1])
        if self._by_node[0] != places:
            raise BuildError("This group has already been divided among its nodes in another way.")
        return self._by_node[1]

    def _combine(self, node: str, tasks: list[Task], reports: list[ExecutionStep], group: TaskGroup) -> None:
        steps = [*reports]
        for task in tasks:
            private = task.workspace_type() == WorkspaceType.PRIVATE
            steps.append(execution_step(task.name, task.get_step(), create_workspace=private))
        body = execution_step(f"{node}:body", steps, concurrent_substeps=True)
        step = add_setup_steps(body, *get_setup_nets(self.LOCAL_SETUP, steps, self), node)
        step._served.add(self.LOCAL_SETUP)
        stays = any(task.workspace_type() == WorkspaceType.GLOBAL for task in tasks)
        outputs = [output for task in tasks for output in task.outputs()]
        kind = WorkspaceType.GLOBAL if stays else WorkspaceType.PRIVATE
        Task(step, outputs, kind, group, node, name="grouped_by_node")

    def to_task(self, node: Any = None) -> Task:
        """One task that runs all of them, whatever their nodes."""
        place = str(Node.current() if node is None else node)
        tasks = self.tasks_by_node(lambda _: place).tasks()
        return tasks[0] if tasks else Task(group=TaskGroup(), node=place)
