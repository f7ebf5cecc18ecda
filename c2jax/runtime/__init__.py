"""From a NetDef to an answer.

`graph` links a net into nodes over single-assignment variables, `interpret` evaluates nodes under any JAX
transformation, `program` cuts them into compiled segments, and `api` connects those to workspaces.

Operators that hold nets are in `nested`, runs on several devices in `parallel`, and what only speeds up a CPU in `cpu`.
"""

# Importing these teaches the runtime to link their operators.
from c2jax.runtime import aten, callbacks  # noqa: F401
from c2jax.runtime.nested import onnx_while, recurrent  # noqa: F401
