"""`caffe2.python.gru_cell`."""

from c2jax.build.rnn.cells import GRUCell
from c2jax.build.rnn.stacks import GRU

__all__ = ["GRU", "GRUCell"]
