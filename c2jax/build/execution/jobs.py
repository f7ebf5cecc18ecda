"""Jobs: groups of tasks that run epoch after epoch, with a checkpoint after each."""

import logging
from collections.abc import Sequence
from itertools import count
from typing import Any, Self

from c2jax.build.blobs import BlobReference
from c2jax.build.context import Managed
from c2jax.build.errors import BuildError
from c2jax.build.execution.sessions import Session
from c2jax.build.net import Net
from c2jax.build.task import Task, TaskGroup, TaskOutput, WorkspaceType

_log = logging.getLogger("c2jax")


class Job(Managed):
    """`init_group` runs once, and makes the blobs that checkpoints hold. `epoch_group`, to which the tasks of a
    `with` block go, then repeats until a stop condition holds. `download_group` and `exit_group` follow.
    """

    def __init__(
        self,
        init_group: TaskGroup | None = None,
        epoch_group: TaskGroup | None = None,
        download_group: TaskGroup | None = None,
        exit_group: TaskGroup | None = None,
        stop_conditions: list[TaskOutput] | None = None,
        nodes_to_checkpoint: list[str] | None = None,
    ) -> None:
        self.init_group: Any = init_group or TaskGroup(WorkspaceType.GLOBAL)
        self.epoch_group: Any = epoch_group or TaskGroup()
        self.download_group: Any = download_group or TaskGroup()
        self.exit_group: Any = exit_group or TaskGroup()
        self.stop_conditions, self._nodes_to_checkpoint = stop_conditions or [], nodes_to_checkpoint

    def __enter__(self) -> Self:
        self.epoch_group.__enter__()
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self.epoch_group.__exit__(*exception)

    def nodes_to_checkpoint(self) -> list[str]:
        return self.init_group.used_nodes() if self._nodes_to_checkpoint is None else self._nodes_to_checkpoint

    def add_stop_condition(self, output: TaskOutput | BlobReference) -> None:
        """The job ends after the first epoch that leaves this true."""
        if not isinstance(output, TaskOutput):
            output = Task(outputs=[output], group=self.epoch_group).outputs()[0]
        self.stop_conditions.append(output)

    def compile(self, session_class: type[Session]) -> None:
        """Prepare its groups once, for all epochs. No task can be added afterwards."""
        self._nodes_to_checkpoint = self.nodes_to_checkpoint()
        for name in "init_group", "epoch_group", "download_group", "exit_group":
            setattr(self, name, session_class.compile(getattr(self, name)))


def epoch_limiter(job: Job, num_epochs: int) -> None:
    """Let the job end after this many epochs, those before a checkpoint included."""
    init_net, epoch_net = Net("epoch_counter_init"), Net("epoch_countdown")
    counter = init_net.CreateCounter([], init_count=num_epochs - 1)
    finished = epoch_net.CountDown(counter)
    Task(init_net, group=job.init_group)
    job.add_stop_condition(Task(epoch_net, finished, group=job.epoch_group).outputs()[0])


class UploadTaskGroupBuilder:
    """A subclass makes the tasks that copy a job's last checkpoint elsewhere."""

    def build(self, epoch: int, checkpoint_manager: Any) -> TaskGroup:
        raise NotImplementedError(f"{type(self).__name__} must define build().")


class JobRunner:
    """Runs a job from its start, or from the checkpoint that was saved after epoch `resume_from_epoch`."""

    def __init__(
        self,
        job: Job,
        checkpoint_manager: Any = None,
        resume_from_epoch: int | None = None,
        upload_task_group_builder: UploadTaskGroupBuilder | None = None,
    ) -> None:
        self.job, self.checkpoint_manager, self.resume_from_epoch = job, checkpoint_manager, resume_from_epoch
        self.upload_task_group_builder = upload_task_group_builder

    def train(self, session: Session) -> int:
        """Returns the number of the last epoch. They count from 1, and checkpoint 0 precedes them."""
        job, manager = self.job, self.checkpoint_manager
        for epoch in count(self._begin(session) + 1):
            _log.info("Epoch %d begins.", epoch)
            session.run(job.epoch_group)
            is_last = any(condition.fetch() for condition in job.stop_conditions)
            if manager:
                self.save_checkpoints(epoch, session)
            if is_last:
                break
        if self.upload_task_group_builder:
            session.run(self.upload_task_group_builder.build(epoch, manager))
        session.run(job.download_group)
        session.run(job.exit_group)
        return epoch

    def save_checkpoints(self, epoch: int, session: Session) -> None:
        """As in Caffe2, a failure is logged and the job goes on, since a later save may succeed."""
        manager = self._manager()
        try:
            if not manager.cp_accessible(epoch=None):
                raise BuildError("its metadata handler cannot reach the place")
            session.run(manager.save(epoch))
            manager.write_checkpoint_metadata(epoch)
            manager.report_checkpoint_stats("checkpoint_save")
        except Exception as error:
            _log.error("The checkpoint of epoch %d was not saved: %s", epoch, error)

    def load_blobs_from_checkpoints(self, blob_names: Sequence[Any], epoch: int, session: Session) -> bool:
        """Load some blobs of all nodes into one session. Returns whether that epoch has checkpoints."""
        manager = self._manager()
        found: bool = manager.load_blobs_locally(self.job.nodes_to_checkpoint(), blob_names, epoch, session)
        if found:
            manager.report_checkpoint_stats("checkpoint_partial_load")
        return found

    def _begin(self, session: Session) -> int:
        """Make or load the job's blobs. Returns the number of epochs that they have been through."""
        nodes = self.job.nodes_to_checkpoint()
        if manager := self.checkpoint_manager:
            manager.set_params(nodes=nodes)
            self.resume_from_epoch = manager.get_resume_from_epoch_id(self.resume_from_epoch)
        if (epoch := self.resume_from_epoch) is not None:
            session.run(self._manager().init(nodes, retrieve_from_epoch=epoch))
            session.run(manager.load(epoch))
            manager.report_checkpoint_stats("checkpoint_load")
            return epoch
        session.run(self.job.init_group)
        if manager:
            session.run(manager.init(nodes, retrieve_from_epoch=None))
            self.save_checkpoints(0, session)
        return 0

    def _manager(self) -> Any:
        if not self.checkpoint_manager:
            raise BuildError("This JobRunner has no checkpoint_manager, so it cannot save or load.")
        return self.checkpoint_manager
