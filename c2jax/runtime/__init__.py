"""From a Graph to an answer.

`prepare` sends a graph through the passes and caches the `program` that results. That runs each `segment` as a
`compiled` XLA computation, with host operators between them. `nets` connects programs to workspaces, for `run` and for
scripts, and `function` hands a net to the caller's own JAX transformations.
"""
