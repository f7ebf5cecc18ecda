"""`Model`, a predict net together with its weights.

`definition` is the half of one that is no weight, `calls` runs it, `loading` and `saving` are its files, and
`prediction` finds the predict net within a net for training.
"""

from c2jax.model.core import Model, _unpickle, program_for  # noqa: F401  (pickles name `c2jax.model._unpickle`)
from c2jax.model.loading import load_model

__all__ = ["Model", "load_model", "program_for"]
