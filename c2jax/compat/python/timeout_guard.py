"""`caffe2.python.timeout_guard`."""

from c2jax.build.execution.timeouts import CompleteInTimeOrDie, EuthanizeIfNecessary, WatcherThread

__all__ = ["CompleteInTimeOrDie", "EuthanizeIfNecessary", "WatcherThread"]
