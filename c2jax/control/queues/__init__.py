"""Queues between threads, and their operators. A queue's blob is a handle, so copies of a workspace share the queue."""

from c2jax.control.queues import operators  # noqa: F401  (it fills the table)
