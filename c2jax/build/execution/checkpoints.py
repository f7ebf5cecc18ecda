"""The tasks that save and load the state of a job, in a database for each node and epoch."""

import logging
import os
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.errors import BuildError
from c2jax.build.net_builder import ops
from c2jax.build.task import Node, Task, TaskGroup, TaskOutput, WorkspaceType, final_output

_log = logging.getLogger("c2jax")


def get_ckpt_filename(node_name: str, epoch: int) -> str:
    return f"{node_name}.{epoch}"


def db_name(epoch: int, node_name: str, db_prefix: str, path_prefix: str | None = None) -> str:
    """The file in the folder `db_prefix`, or else with `path_prefix` right before its name."""
    name = get_ckpt_filename(node_name, epoch)
    return path_prefix + name if path_prefix else os.path.join(db_prefix, name)


class _Manager:
    """A `metadata_handler` keeps track of the checkpoints that are whole, with the methods that are called here."""

    def __init__(self, db_prefix: str, db_type: str, metadata_handler: Any) -> None:
        self._db_prefix, self._db_type, self._metadata_handler = db_prefix, db_type, metadata_handler
        self._path_prefix: str | None = None
        self._path_type: str | None = None

    def write_checkpoint_metadata(self, epoch: int) -> None:
        if self._metadata_handler is not None:
            self._metadata_handler.write(epoch=epoch)

    def get_resume_from_epoch_id(self, user_epoch: int | None = None) -> int | None:
        handler = self._metadata_handler
        return user_epoch if handler is None else handler.last_epoch(user_epoch=user_epoch)

    def cp_accessible(self, epoch: int | None = None) -> bool:
        return self._metadata_handler is None or self._metadata_handler.cp_accessible(epoch)

    def set_params(self, nodes: Sequence[Any], path_prefix: str | None = None, path_type: str | None = None) -> None:
        """With these, checkpoints go to another place or type of database."""
        self._path_prefix, self._path_type = path_prefix or self._path_prefix, path_type or self._path_type
        if self._metadata_handler is not None:
            self._metadata_handler.set_params(
                db_prefix=self._db_prefix,
                db_type=self._db_type,
                node_names=self._names_of(nodes),
                path_prefix=self._path_prefix,
                path_type=self._path_type,
            )

    def _names_of(self, nodes: Sequence[Any]) -> list[str]:
        return list(map(str, nodes))


class CheckpointManager(_Manager):
    """Saves the blobs that one node's workspace held when the task from `init` ran."""

    BLOB_NAMES = "blob_names"

    def __init__(self, db_prefix: str, node_name: str, db_type: str, metadata_handler: Any = None) -> None:
        super().__init__(db_prefix, db_type, metadata_handler)
        self._node_name = node_name
        self._names_output: TaskOutput | None = None
        self._latest: tuple[str, TaskOutput] | None = None  # a database, and the nanoseconds that it took

    def init(
        self,
        nodes: Sequence[Any] | None = None,
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
        path_type: str | None = None,
    ) -> Task:
        """A task that lists the blobs: those of the workspace, or those of an epoch's checkpoint."""
        if nodes is not None and len(nodes) > 1:
            raise BuildError(f"A CheckpointManager serves one node, not {len(nodes)}. Use MultiNodeCheckpointManager.")
        names = BlobReference(self.BLOB_NAMES)
        with Task(outputs=[names]) as task:
            if retrieve_from_epoch is None:
                ops.GetAllBlobNames([], names)
            else:
                ops.Load([], names, **self._database(retrieve_from_epoch, path_prefix, path_type))
        self._names_output = task.outputs()[0]
        return task

    def blob_list(self) -> list[bytes]:
        if self._names_output is None:
            raise BuildError("A checkpoint's blobs are not known yet. Run the task from init() first.")
        return list(self._names_output.fetch())

    def save(self, epoch: int) -> Task:
        with self._timed("checkpoint_save", database := self._database(epoch)) as task:
            ops.Save(list(map(BlobReference, self.blob_list())), [], **database)
        return task

    def load(self, epoch: int, path_prefix: str | None = None, path_type: str | None = None) -> Task:
        with self._timed("checkpoint_load", database := self._database(epoch, path_prefix, path_type)) as task:
            ops.Load([], list(map(BlobReference, self.blob_list())), **database)
        return task

    def load_blobs_from_checkpoint(self, blob_names: Sequence[Any], epoch: int) -> Task:
        """A task that loads those of these blobs that the checkpoint has."""
        with self._timed("checkpoint_partial_load", database := self._database(epoch)) as task:
            ops.Load([], list(map(BlobReference, map(str, blob_names))), allow_incomplete=True, **database)
        return task

    def check_db_exists(self, epoch: int) -> Task:
        """A task whose output tells whether there is a checkpoint."""
        database = self._database(epoch)
        with Task() as task:
            task.add_output(ops.DBExists([], 1, db_name=database.pop("db"), **database))
        return task

    def collect_checkpoint_stats(self, stats: MutableMapping[str, int]) -> None:
        """Add the nanoseconds that the latest save or load took, under the name of its database."""
        if self._latest:
            stats[self._latest[0]] = self._latest[1].fetch().item()

    def report_checkpoint_stats(self, action_name: str) -> None:
        _report([self], action_name, self._metadata_handler)

    def _names_of(self, nodes: Sequence[Any]) -> list[str]:
        return [str(self._node_name)]

    def _database(self, epoch: int, path_prefix: str | None = None, path_type: str | None = None) -> dict[str, Any]:
        name = db_name(epoch, self._node_name, self._db_prefix, path_prefix or self._path_prefix)
        return {"db": name, "db_type": path_type or self._path_type or self._db_type, "absolute_path": True}

    @contextmanager
    def _timed(self, name: str, database: dict[str, Any]) -> Iterator[Task]:
        with Task(name=name) as task:
            start = ops.WallClockTime([], 1)  # unlike a timer, it can be in a later checkpoint
            yield task
            now = ops.WallClockTime([], 1)
            self._latest = database["db"], final_output(ops.Sub([now, start], now))


class MultiNodeCheckpointManager(_Manager):
    """A `CheckpointManager` for each node. Its methods give a group of their tasks."""

    def __init__(self, db_prefix: str, db_type: str, metadata_handler: Any = None) -> None:
        super().__init__(db_prefix, db_type, metadata_handler)
        self._node_managers: list[tuple[Any, CheckpointManager]] = []

    def init(
        self,
        nodes: Sequence[Any],
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
        path_type: str | None = None,
    ) -> TaskGroup:
        self._serve(nodes)
        return self._each(lambda manager: manager.init(None, retrieve_from_epoch, path_prefix, path_type))

    def save(self, epoch: int) -> TaskGroup:
        return self._each(lambda manager: manager.save(epoch))

    def load(self, epoch: int, path_prefix: str | None = None, path_type: str | None = None) -> TaskGroup:
        return self._each(lambda manager: manager.load(epoch, path_prefix, path_type))

    def load_blobs_locally(self, nodes: Sequence[Any], blob_names: Sequence[Any], epoch: int, session: Any) -> bool:
        """Load these blobs from the checkpoints of all nodes into one session. False, and none, if one is missing."""
        self._serve(nodes)
        for _, manager in self._node_managers:
            session.run(task := manager.check_db_exists(epoch))
            if not task.outputs()[0].fetch():
                return False
        for _, manager in self._node_managers:
            session.run(manager.load_blobs_from_checkpoint(blob_names, epoch))
        return True

    def get_ckpt_db_name(self, node_name: str, epoch: int) -> str | None:
        found = (manager._database(epoch)["db"] for node, manager in self._node_managers if str(node) == node_name)
        return next(found, None)

    def report_checkpoint_stats(self, action_name: str) -> None:
        _report([manager for _, manager in self._node_managers], action_name, self._metadata_handler)

    def _serve(self, nodes: Sequence[Any]) -> None:
        if [node for node, _ in self._node_managers] != list(nodes):
            self._node_managers = [
                (node, CheckpointManager(self._db_prefix, str(node), self._db_type)) for node in nodes
            ]
        for node, manager in self._node_managers:
            manager.set_params([node], self._path_prefix, self._path_type)

    def _each(self, add_task: Callable[[CheckpointManager], Task]) -> TaskGroup:
        with TaskGroup(WorkspaceType.GLOBAL) as group:
            for node, manager in self._node_managers:
                with Node(node):
                    add_task(manager)
        return group


def _report(managers: Sequence[CheckpointManager], action_name: str, handler: Any) -> None:
    stats: dict[str, int] = {}
    for manager in managers:
        manager.collect_checkpoint_stats(stats)
    _log.debug("%s took these nanoseconds: %s", action_name, stats)
    if handler is not None:
        handler.report(action_name, stats)
