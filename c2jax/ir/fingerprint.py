"""A digest of what a graph computes. It ignores the names of nets and blobs, and where the operators stood."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from google.protobuf.message import Message

from c2jax.ir.graph import STREAM, Graph, Node, Var


def fingerprint(*parts: Any) -> bytes:
    """Of graphs, nodes, variables and plain data. Operators count by identity: keep them alive with the digest."""
    writer = _Writer()
    writer.write(parts)
    return writer.digest.digest()


class _Writer:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.numbers: dict[str | bytes, int] = {}  # of names and runs, in the order in which they first appear

    def write(self, value: Any, names: bool = False) -> None:
        """With `names`, strings are the names of blobs, as they are in the arguments of a control operator."""
        if value is None or isinstance(value, int | float | np.generic):
            self._emit(value)
        elif isinstance(value, Var):
            name = value.name if value.version == STREAM else self._number(value.name)
            self._emit(name, value.version, self._number(value.run), value.role)
        elif isinstance(value, str):
            self._emit("name", self._number(value)) if names else self._emit(value)
        elif isinstance(value, Node):
            self._emit(id(value.op), value.salt, len(value.site.inputs), len(value.site.outputs), *value.arguments)
            self.write((value.inputs, value.outputs, value.subgraphs))
            self.write(list(value.arguments.values()), names=bool(value.subgraphs))
        elif isinstance(value, Graph):
            self.write((value.nodes, value.outputs, list(value.constants)))
        elif isinstance(value, tuple | list | Mapping):
            self._emit("items", len(value))
            for item in value.items() if isinstance(value, Mapping) else value:
                self.write(item, names)
        elif isinstance(value, np.ndarray):
            self._emit(value.dtype, value.shape)
            self.write(value.ravel().tolist() if value.dtype == object else value.tobytes())
        elif isinstance(value, bytes):
            self._emit("bytes", len(value))
            self.digest.update(value)
        elif isinstance(value, Message):
            self.write(value.SerializeToString(deterministic=True))
        elif is_dataclass(value):
            self.write([getattr(value, field.name) for field in fields(value)], names)
        else:
            self._emit(type(value), value if isinstance(value, np.dtype) else id(value))

    def _number(self, name: str | bytes) -> int:
        return self.numbers.setdefault(name, len(self.numbers))

    def _emit(self, *values: Any) -> None:
        self.digest.update(ascii(values).encode())
