"""Caffe2's file formats, and the operators that read and write them."""

from c2jax.io import datasets, logs, operators  # noqa: F401  (importing them registers their operators)
