"""`c2jax.train`: the loop around a net that updates its own parameters.

`loop` drives it, `batches` cuts the data, `inputs` checks that they feed the net, and `step` runs it. `divergence`
explains a NaN; `history` and `progress` report. `store` keeps the checkpoint folder, with `shards` for sharded blobs
and `fingerprints` to recognize a run. Writing such a net, with its layers and optimizer, belongs in `c2jax.build`.
"""

from c2jax.training.divergence import DivergedError
from c2jax.training.history import Training
from c2jax.training.loop import train
from c2jax.training.store import load_checkpoint

__all__ = ["DivergedError", "Training", "load_checkpoint", "train"]
