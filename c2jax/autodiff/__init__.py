"""Everything that differentiates a net. There is no registry of gradients: each is `jax.vjp` of forward nodes.

`gradients` and `check`, with its `probes`, take a whole net. The check runs it in `double` precision, and checks each
operator alone to put the `blame` on one, or to allow for its `rounding`. `generic`, `pairing` and `control` link the
gradient operators inside a net: they find the `forward` node, and make its pullback (`c2jax.ops.pullback`).
One that has no such node runs `alone`, by its `layouts`. Writing those operators is the job of `build.backward`.
"""

from c2jax.autodiff import control, generic, pairing  # noqa: F401  (they fill the table)
