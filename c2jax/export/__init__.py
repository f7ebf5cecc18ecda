"""Exports that check themselves, and the comparison of a model with its port.

- `onnx`, `stablehlo`, `caffe2` and `weights` each write one kind of file.
- `subgraphs` picks the part of a model to export, `checking` compares the result with c2jax's, `axes` does so at other
  sizes, and `staging` gives the file its name only after that.
- `comparing` finds where a port diverges, and `distance` says when two arrays agree.

Optional packages are imported only on use, through `extras`.
"""
