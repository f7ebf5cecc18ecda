"""The operators that reach outside a net: to files, the terminal, the clock or the serialized form of a blob.

One that runs code or touches a file must be `unsafe`, so that an untrusted model cannot use it.
"""

from c2jax.io.operators import datasets, logs, media, records, saving, stats, text_files, utilities  # noqa: F401
