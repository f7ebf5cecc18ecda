"""What all sessions share: turning a net, a step, a plan or a task into a group of tasks to run."""

from dataclasses import dataclass
from typing import Any, Self

from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import Plan
from c2jax.build.task import Task, TaskGroup, WorkspaceType


@dataclass(frozen=True)
class CompiledRunnable:
    obj: Any
    session_class: type


class Session:
    """A subclass says how a group of tasks is run, in `_compile_task_group` and `_run_compiled`."""

    def __init__(self) -> None:
        self._open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def is_open(self) -> bool:
        return self._open

    def close(self) -> None:
        self._open = False

    @classmethod
    def compile(cls, runnable: Any, workspace_type: str | None = None, setup_net_list: Any = None) -> CompiledRunnable:
        """Prepare a task group, a task, a plan, a step or a net. Only a group is private unless told otherwise."""
        if isinstance(runnable, CompiledRunnable):
            return runnable
        group = runnable
        if not isinstance(runnable, TaskGroup):
            own = runnable.workspace_type() if isinstance(runnable, Task) else None
            group = TaskGroup(workspace_type or own or WorkspaceType.GLOBAL)
            if isinstance(runnable, Task):
                group.add(runnable)
            else:
                Task(runnable.Steps() if isinstance(runnable, Plan) else runnable, group=group, name="runnable")
        return CompiledRunnable(cls._compile_task_group(group, setup_net_list), cls)

    def run(self, runnable: Any, workspace_type: str | None = None, setup_net_list: Any = None) -> None:
        if not self.is_open():
            raise BuildError("This session is closed. Open another.")
        self._run_compiled(self.compile(runnable, workspace_type, setup_net_list).obj)

    def fetch_output(self, output: Any) -> Any:
        return self._fetch_output(output)

    @classmethod
    def _compile_task_group(cls, task_group: TaskGroup, setup_net_list: Any = None) -> Any:
        return task_group

    def _run_compiled(self, compiled: Any) -> None:
        raise NotImplementedError("Session is a base class. Use LocalSession.")

    def _fetch_output(self, output: Any) -> Any:
        raise NotImplementedError("Session is a base class. Use LocalSession.")
