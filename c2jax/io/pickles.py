"""Detectron's weight pickles, read without running anything that they name.

Even NumPy's own constructors trust a pickle with raw pointers. So each global that an array needs has a
stand-in here, which only keeps its arguments, and the arrays are made from those afterwards.
"""

import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np

from c2jax.errors import FormatError
from c2jax.values import Value, admit

_SHORT = 256  # characters
_HASHABLE = pickle.EMPTY_TUPLE + pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3 + pickle.FROZENSET
# No array needs these opcodes, and they would get round `_Memo` or `find_class`.
_NEEDLESS = pickle.DUP + pickle.EXT1 + pickle.EXT2 + pickle.EXT4


class _Call:
    arguments: Sequence[Any] = ()
    state: Sequence[Any] = ()
    blob: Value = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Sequence[Any]) -> None:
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


class _Repeat(_Call):
    """Stands for a second mention of something large. By those, 200 bytes could unfold into a terabyte."""


class _Tuple(tuple[Any, ...]):
    """It cannot be a key, because hashing tuples that lie deep enough in each other crashes the interpreter."""

    __hash__ = None  # type: ignore[assignment]


class _Memo(dict[int, Any]):
    def __setitem__(self, index: int, value: Any) -> None:
        super().__setitem__(index, _Repeat() if _may_be_large(value) else value)


def _may_be_large(value: Any) -> bool:
    """An array does not count, since it is built only once."""
    if type(value).__name__ == "encode":
        return any(not isinstance(text, str) or len(text) > _SHORT for text in value.arguments)
    if isinstance(value, tuple):
        return len(value) > 8 or not all(isinstance(item, int | float) for item in value)
    return len(value) > _SHORT if isinstance(value, str | bytes) else isinstance(value, list | dict | set)


def _unhashable(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def load_tuple(unpickler: Any) -> None:
        load(unpickler)
        unpickler.stack[-1] = _Tuple(unpickler.stack[-1])

    return load_tuple


class _Unpickler(pickle._Unpickler):
    """Python's own. The one in C clears a table as long as the highest index that a pickle names."""

    dispatch: ClassVar = {
        code: _unhashable(load) if code in _HASHABLE else load
        for code, load in pickle._Unpickler.dispatch.items()
        if code not in _NEEDLESS
    }
    # A bytearray too would be cleared before a byte of it is read.
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.memo = _Memo()

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if found := _GLOBALS.get((module.replace("numpy._core", "numpy.core"), name)):
            return found
        raise FormatError(f"it asks for {f'{module}.{name}'!r}, which could run code")


def read_pickle(path: Path) -> dict[str, Value]:
    """The blobs of `{"blobs": {name: array}, "cfg": ...}`, or of a bare `{name: array}`."""
    with path.open("rb") as file:
        try:
            content = _Unpickler(file).load()
            if not isinstance(content, dict):
                raise FormatError(f"it holds a {type(content).__name__}")
            blobs = content["blobs"] if isinstance(content.get("blobs"), dict) else content
            return {_name(key): _blob(key, blobs.pop(key)) for key in list(blobs)}
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise FormatError(
                f"{path} is not a whole pickle of NumPy arrays by name ({error}). Fetch or save it again."
            ) from None


def _name(key: Any) -> str:
    name = _plain(key)
    return name.decode() if isinstance(name, bytes) else str(name)


def _blob(name: str, value: Any) -> Value:
    if isinstance(value, _Call):
        value.blob = admit(name, _array(value)) if value.blob is None else value.blob  # tied weights stay one array
        return value.blob
    items = np.array(value, object)  # NumPy would widen each string of a list to the longest
    return admit(name, items if items.ndim and {str, bytes} & set(map(type, items.flat)) else value)


def _array(call: _Call) -> Any:
    match type(call).__name__, call.arguments, call.state:
        case "_reconstruct", _, (*_, shape, dtype, fortran, data):
            return _elements(data, dtype).reshape(shape, order="F" if fortran else "C")
        case "_frombuffer", (data, dtype, shape, order), _:
            return _elements(data, dtype).reshape(shape, order=order)
        case "scalar", (dtype, data), _:
            return _elements(data, dtype).reshape(())
    return _plain(call)


def _elements(data: Any, dtype: Any) -> np.ndarray:
    if isinstance(data, list):
        return np.array([_plain(item) for item in data], object)
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else _plain(data), _plain(dtype))


def _plain(value: Any) -> Any:
    """Any value but an array."""
    if not isinstance(value, _Call):
        return value
    match type(value).__name__, value.arguments, value.state:
        case "dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as byte_order, *_):
            return np.dtype(byte_order + code)
        case "encode", (str(text), "latin1"), _:
            return text.encode("latin1")
        case "bytes", (), _:
            return b""
        case "_Repeat", _, _:
            raise FormatError("it uses one list or long string in several places")
    raise FormatError(f"it has a malformed {type(value).__name__}")
