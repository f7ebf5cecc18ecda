"""`c2jax.train`: the loop around a net that updates its own parameters.

`loop` takes the arguments, `tasks` finds the nets of a model, and `epochs` drives the run. `batches` cuts the data,
`inputs` checks that they feed the net, `sources` joins the two, and `step` runs it. `metrics` and `best` judge epochs,
`divergence` explains a NaN, and `history` and `progress` report. `store` keeps the checkpoint folder, with `shards` for
sharded blobs, and `resuming` and `fingerprints` recognize a run there. Writing such a net belongs in `c2jax.build`.
"""

from c2jax.training.divergence import DivergedError
from c2jax.training.history import Training
from c2jax.training.loop import train
from c2jax.training.metrics import AUC, Metric
from c2jax.training.store import load_checkpoint

__all__ = ["AUC", "DivergedError", "Metric", "Training", "load_checkpoint", "train"]
