"""A forked child has none of its parent's threads, so there XLA would wait for ever for its thread pools."""

import os

from jax._src.xla_bridge import backends_are_initialized

from c2jax.errors import DeviceError

_parent_had_threads = _orphaned = False


def require_own_threads() -> None:
    if _orphaned:
        raise DeviceError(
            "This process was forked after JAX had started, so it cannot run a net. "
            "Start it with multiprocessing.get_context('spawn'), or fork before any model is loaded."
        )


def _before_fork() -> None:
    global _parent_had_threads
    _parent_had_threads = backends_are_initialized()


def _in_child() -> None:
    global _orphaned
    _orphaned = _parent_had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
