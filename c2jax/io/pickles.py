"""Detectron's weight pickles, read without running anything that they name.

Even NumPy's own constructors trust a pickle with raw pointers. So each global that an array needs has a
stand-in here, which only keeps its arguments, and the arrays are made from those afterwards.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from c2jax.errors import FormatError
from c2jax.values import Value, admit


class _Call:
    arguments: tuple[Any, ...] = ()
    state: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


_GLOBALS = {
    (module, name): type(name, (_Call,), {})
    for module, name in [
        ("numpy", "ndarray"),
        ("numpy", "dtype"),
        ("numpy.core.multiarray", "_reconstruct"),
        ("numpy.core.multiarray", "scalar"),
        ("numpy.core.numeric", "_frombuffer"),
        ("_codecs", "encode"),  # how Python 3 spells bytes in protocol 2
        ("__builtin__", "bytes"),  # and empty bytes
    ]
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if found := _GLOBALS.get((module.replace("numpy._core", "numpy.core"), name)):
            return found
        raise FormatError(f"it asks for {f'{module}.{name}'!r}, which could run code")


def read_pickle(path: Path) -> dict[str, Value]:
    """The blobs of `{"blobs": {name: array}, "cfg": ...}`, or of a bare `{name: array}`."""
    with path.open("rb") as file:
        try:
            content = _Unpickler(file, encoding="latin1").load()
            if not isinstance(content, dict):
                raise FormatError(f"it holds a {type(content).__name__}")
            blobs = content["blobs"] if isinstance(content.get("blobs"), dict) else content
            return {str(name): admit(name, _build(blobs.pop(name))) for name in list(blobs)}
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise FormatError(
                f"{path} is not a whole pickle of NumPy arrays by name ({error}). Fetch or save it again."
            ) from None


def _build(value: Any) -> Any:
    if not isinstance(value, _Call):
        return value
    match type(value).__name__, value.arguments, value.state:
        case "_reconstruct", _, (*_, shape, dtype, fortran, data):
            return _elements(data, dtype).reshape(shape, order="F" if fortran else "C")
        case "_frombuffer", (data, dtype, shape, order), _:
            return _elements(data, dtype).reshape(shape, order=order)
        case "scalar", (dtype, data), _:
            return _elements(data, dtype).reshape(())
        case "dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as byte_order, *_):
            return np.dtype(byte_order + code)
        case "encode", (str(text), "latin1"), _:
            return text.encode("latin1")
        case "bytes", (), _:
            return b""
    raise FormatError(f"it has a malformed {type(value).__name__}")


def _elements(data: Any, dtype: Any) -> np.ndarray:
    if isinstance(data, list):
        return np.array([_build(item) for item in data], object)
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else _build(data), _build(dtype))
