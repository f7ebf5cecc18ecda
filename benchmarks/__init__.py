"""Races between c2jax and its peers: `python -m benchmarks --help`.

Real Caffe2 needs Python 3.8, so what a contestant imports must run there: this file, `contestant`, `engines`,
`models` and `data`.
"""
