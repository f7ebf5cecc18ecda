"""Everything that differentiates a net. There is no registry of gradients: each is `jax.vjp` of forward nodes.

`gradients` and `check`, with its `probes`, take a whole net. `generic`, `pairing` and `control` answer the gradient
operators inside a net: they find the `forward` node and make its `pullback`, by Caffe2's rule (see `surrogates`).
Writing those operators is the job of `build.backward`.
"""

from c2jax.autodiff import control, generic, pairing, surrogates  # noqa: F401  (they teach the runtime to link)
