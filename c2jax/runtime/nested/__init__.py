"""Operators that hold nets: `If`, `While`, `Do`, `ONNXWhile` and `RecurrentNetwork`.

`subnets` makes a function of an inner net. `loops`, `scan` and `unwinding` run a step net along a sequence.
"""
