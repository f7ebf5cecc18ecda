"""Caffe2, rebuilt on JAX."""
