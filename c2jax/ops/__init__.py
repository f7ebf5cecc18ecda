"""Every Caffe2 operator as a plain JAX function, one module for each family.

Tensors are positional, and arguments are keyword-only with Caffe2's names and defaults. An operator with
several outputs returns a tuple. `registry` holds the table of operators and the decorator that fills it.
"""

