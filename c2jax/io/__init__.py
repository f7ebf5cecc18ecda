"""Files: one module for each format, from nets, checkpoints and pickles to the images that the command reads.

A reader trusts nothing in a file, and gives a result or a `FormatError`. A writer goes through `atomic`.
`published` finds a model among such files, and `operators` is how a net reaches them. `migration` keeps the pickles of
earlier releases readable.
"""

from c2jax.io import migration, operators  # noqa: F401  (importing them installs the finder, and registers operators)
