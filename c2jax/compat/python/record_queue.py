"""`caffe2.python.record_queue`."""

from typing import Any

from c2jax.build.data import queues
from c2jax.compat.python import workspace

__all__ = ["RecordQueue"]


class RecordQueue(queues.RecordQueue):
    """Its queue is made at once, in the current workspace."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        workspace.RunNetOnce(self.init_net)
