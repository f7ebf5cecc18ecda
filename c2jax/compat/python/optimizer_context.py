"""`caffe2.python.optimizer_context`."""

from c2jax.build.modifiers import DEFAULT_OPTIM, OptimizerContext, UseOptimizer

__all__ = ["DEFAULT_OPTIM", "OptimizerContext", "UseOptimizer"]
