"""The intermediate representation: a net as plain data, and what can be told of it without compiling.

`link` turns a NetDef into a `graph`, whose nodes refer to entries of the operator `table` and their `traits`.
`interpret` evaluates nodes under any JAX transformation, `shapes` evaluates them abstractly, `analysis` answers
questions of dataflow, and `fingerprint` says when two graphs compute the same function.
"""
