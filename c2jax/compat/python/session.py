"""`caffe2.python.session`: running tasks on a workspace of this process."""

from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.execution.plans import ExecutionStep, Plan
from c2jax.build.execution.sessions import CompiledRunnable, Session
from c2jax.build.task import TaskGroup, WorkspaceType
from c2jax.compat.workspaces import Workspace

__all__ = ["CompiledRunnable", "LocalSession", "Session"]


class LocalSession(Session):
    """Runs the tasks of all nodes here, on `ws` or else on the current workspace."""

    def __init__(self, ws: Workspace | None = None) -> None:
        super().__init__()
        self._ws = ws or Workspace.current

    @classmethod
    def _compile_task_group(cls, task_group: TaskGroup, setup_net_list: Any = None) -> Any:
        task, plan = task_group.to_task(), Plan("task_group_plan")
        plan.AddStep(ExecutionStep("setup", setup_net_list))
        plan.AddStep(task.get_step())
        return plan, task

    def _run_compiled(self, compiled: Any) -> None:
        plan, task = compiled
        outputs = task.output_list()
        for name in outputs.names():  # a task writes to a blob that exists, so these outlive its workspace
            self._ws.create_blob(name)
        outputs.set_values(map(BlobReference, outputs.names()), self._fetch_output)
        (Workspace(self._ws) if task.workspace_type() == WorkspaceType.PRIVATE else self._ws).run(plan)

    def _fetch_output(self, output: Any) -> Any:
        return self._ws.fetch_blob(output)
