"""Files: one module for each format, from nets, checkpoints and pickles to the images that the command reads.

A reader trusts nothing in a file, and gives a result or a `FormatError`. A writer goes through `atomic`.

- Protocol buffers: `nets`, `tensors`, `blobs`, `messages` and `metanets`.
- `databases` reads and writes minidb, LMDB and LevelDB.
- `media` decodes a dataset's images and videos.
- Models and weights: `checkpoints`, `predictors`, Detectron's `pickles`, and `published`, which finds a model's files.
- Inputs: `arrays`, `images`, `labels` and `pytorch`.
- `operators` is how a net reaches files. `compile_cache` keeps compiled programs, and `migration` opens old pickles.
"""

from c2jax.io import migration, operators  # noqa: F401  (importing them installs the finder, and registers operators)
