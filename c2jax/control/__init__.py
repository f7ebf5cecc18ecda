"""Operators that run other code: subnets, or a function of the user's process. And those that wait on queues.

Nodes may hold subgraphs. Those join the trace that is open, or else go through `prepare` like any graph, which is why
this package stands above the runtime and not in `ops`.
"""

from c2jax.control import blocks, onnx_while, python, queues, recurrent  # noqa: F401  (they fill the table)
