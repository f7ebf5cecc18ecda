"""`caffe2.python.checkpoint`."""

from c2jax.build.execution.checkpoints import CheckpointManager, MultiNodeCheckpointManager, db_name, get_ckpt_filename
from c2jax.build.execution.jobs import Job, JobRunner, UploadTaskGroupBuilder, epoch_limiter

__all__ = [
    "CheckpointManager",
    "Job",
    "JobRunner",
    "MultiNodeCheckpointManager",
    "UploadTaskGroupBuilder",
    "db_name",
    "epoch_limiter",
    "get_ckpt_filename",
]
