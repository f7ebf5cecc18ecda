"""From a NetDef to an answer.

`graph` links a net into nodes over single-assignment variables, `interpret` evaluates nodes under any JAX
transformation, `program` cuts them into compiled segments, and `api` connects those to workspaces.
"""

from c2jax.runtime import callbacks  # noqa: F401  (teaches the runtime to link Python operators)
