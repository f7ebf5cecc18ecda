"""`caffe2.python.queue_util`."""

from c2jax.build.data.queues import Queue, QueueWrapper, close_queue, dequeue, enqueue

__all__ = ["Queue", "QueueWrapper", "close_queue", "dequeue", "enqueue"]
