"""Gradients of nets, gradient operators inside nets, and the gradient checker. All are `jax.vjp`."""

from c2jax.autodiff import pairing  # noqa: F401  (teaches the runtime to link gradient operators)
