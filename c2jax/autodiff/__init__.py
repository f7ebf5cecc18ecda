"""Gradients of nets, gradient operators inside nets, and the gradient checker. All are `jax.vjp`."""

from c2jax.autodiff import control, generic, pairing  # noqa: F401  (they teach the runtime to link gradient operators)
