"""Jobs, and their checkpoints."""

from unittest import mock

import numpy as np
import pytest

from c2jax.build import schema
from c2jax.build.data.dataset import Dataset
from c2jax.build.data.pipeline import pipe
from c2jax.build.data.readers import ReaderWithLimit
from c2jax.build.errors import BuildError
from c2jax.build.execution.checkpoints import CheckpointManager, MultiNodeCheckpointManager
from c2jax.build.execution.jobs import Job, JobRunner, epoch_limiter
from c2jax.build.net_builder import ops
from c2jax.build.task import Node, Task
from c2jax.compat.python.session import LocalSession
from c2jax.compat.workspaces import Workspace
from c2jax.errors import OperatorError


def summing(nodes=("a",), epochs=None):
    """Each node adds two of the numbers 1 to 5 to its total in each epoch."""
    with Job() as job:
        for node in nodes:
            with Node(node):
                with job.init_group, Task():
                    data = Dataset(schema.Struct(("n", ops.Const(np.arange(1, 6)))), node)
                    reader, total = ReaderWithLimit(data.reader(ops), 2), ops.Const([0], f"{node}/total")

                def add(record, total=total):
                    ops.Add([total, record.n()], total)

                pipe(reader, processor=add)
                job.add_stop_condition(reader.data_finished())
        with Node(nodes[0]):
            if epochs:
                epoch_limiter(job, epochs)
            with job.exit_group, Task():
                ops.Negative(total, total)
    job.compile(LocalSession)
    return job


def train(job, manager=None, **options):
    space = Workspace()
    return JobRunner(job, manager, **options).train(LocalSession(space)), space.fetch_blob("a/total").item()


@pytest.mark.parametrize(("epochs", "want"), [(None, (3, -15)), (2, (2, -10))])
def test_a_resumed_job_ends_as_the_whole_one(tmp_path, epochs, want):
    job = summing(epochs=epochs)
    assert train(job, CheckpointManager(tmp_path, "node", "minidb")) == want
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"node.{epoch}" for epoch in range(want[0] + 1)]
    for epoch in 0, 1:
        assert train(job, CheckpointManager(tmp_path, "node", "minidb"), resume_from_epoch=epoch) == want


def test_some_blobs_of_several_nodes(tmp_path):
    job, space = summing("ab"), Workspace()
    assert train(job, MultiNodeCheckpointManager(tmp_path, "minidb")) == (3, 15)
    runner = JobRunner(job, MultiNodeCheckpointManager(tmp_path, "minidb"))
    assert runner.load_blobs_from_checkpoints(["a/total", "b/total"], 2, LocalSession(space))
    (tmp_path / "b.1").unlink()
    assert not runner.load_blobs_from_checkpoints(["a/total", "b/total"], 1, LocalSession(space))
    assert [space.fetch_blob(f"{node}/total") for node in "ab"] == [10, 10]


def test_a_metadata_handler_knows_where_to_resume(tmp_path):
    job, handler = summing(), mock.Mock(**{"last_epoch.side_effect": [None, 2]})
    for _ in range(2):
        assert train(job, MultiNodeCheckpointManager(tmp_path, "minidb", handler)) == (3, -15)
    assert [call.kwargs["epoch"] for call in handler.write.mock_calls] == [0, 1, 2, 3, 3]


def test_a_failed_save_is_logged_and_the_job_goes_on(tmp_path, caplog):
    (tmp_path / "file").touch()
    handler = mock.Mock(**{"last_epoch.return_value": None})
    assert train(summing(), CheckpointManager(tmp_path / "file", "node", "minidb", handler)) == (3, -15)
    assert ("epoch 3 was not saved" in caplog.text, handler.write.called) == (True, False)


def test_resuming_needs_a_checkpoint(tmp_path):
    with pytest.raises(BuildError, match="no checkpoint_manager"):
        train(summing(), resume_from_epoch=1)
    with pytest.raises(OperatorError, match=r"node\.1"):
        train(summing(), CheckpointManager(tmp_path, "node", "minidb"), resume_from_epoch=1)
