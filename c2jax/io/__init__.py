"""Files: one module for each format, from nets, checkpoints and pickles to the images that the command reads.

A reader trusts nothing in a file, and gives a result or a `FormatError`. A writer goes through `atomic`.
`published` finds a model among such files, and `operators` is how a net reaches them.
"""

from c2jax.io import operators  # noqa: F401  (importing it registers them)
