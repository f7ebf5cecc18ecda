"""Python values as operator arguments, and the refusal of mistyped names."""

import os
import re
import sys
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
from google.protobuf.message import Message

from c2jax.build.errors import ArgumentError, UnknownArgumentWarning
from c2jax.errors import Error, near
from c2jax.ir.table import OPERATORS
from c2jax.proto import Argument, NetDef

# Hints to engines, and what brew's argument scopes hand to every operator.
_STRAY = re.compile(
    r"algo|cudnn_\w+|deterministic|enable_tensor_core|exhaustive_search|float16_compute|is_test|no_bias|order"
    r"|run_once|shared_buffer|training_mode|use_cudnn|ws_nbytes_limit"
)
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


def MakeArgument(key: str, value: Any) -> Argument:
    """An `Argument` from a number, a string, a message, or a list or array of one of those."""
    value = value.Proto() if hasattr(type(value), "Proto") else value
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        items = np.asarray(value).ravel()
        if items.dtype.kind in "fiub":
            field = "floats" if items.dtype.kind == "f" else "ints"
            return _argument(key, field, (items.astype(np.uint8) if items.dtype == bool else items).tolist())
        value = items.tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return _argument(key, *_field(key, value))
    pairs = [_field(key, item) for item in value]
    fields = {field for field, _ in pairs}
    if len(fields) > 1 and fields != {"i", "f"}:
        raise ArgumentError(f"Argument {key!r} mixes values of different kinds: {value!r:.80}")
    repeated = {"f": "floats", "i": "ints", "s": "strings", "n": "nets"}[min(fields, default="i")]
    return _argument(key, repeated, [item for _, item in pairs])


def _argument(key: str, field: str, value: Any) -> Argument:
    return Argument(name=key, **{field: value})


def _field(key: str, value: Any) -> tuple[str, Any]:
    """The field of `Argument` that holds one value, and the value as it is stored."""
    if isinstance(value, Integral | np.bool_):
        return "i", int(value)
    if isinstance(value, Real):
        return "f", float(value)
    if isinstance(value, str | bytes):
        return "s", value.encode() if isinstance(value, str) else bytes(value)
    if isinstance(value, NetDef):
        return "n", value
    if isinstance(value, Message):
        return "s", value.SerializeToString()
    raise ArgumentError(
        f"Argument {key!r} cannot hold a {type(value).__name__}. Pass numbers, strings, a NetDef, or a flat list."
    )


def reject_typos(op_type: str, names: Iterable[str]) -> None:
    for name in names:
        if not takes_argument(op_type, name) and (hint := argument_hint(name, _argument_names(op_type) or ())):
            reject_unknown(f"{op_type} has no argument {name!r}{hint}.")


def takes_argument(op_type: str, name: str) -> bool:
    """Whether the operator reads an argument of this name, or it is a hint that any operator may carry."""
    known = _argument_names(op_type)
    return known is None or name in known or bool(_STRAY.fullmatch(name))


def _argument_names(op_type: str) -> Collection[str] | None:
    """None for an operator that takes arguments of any name."""
    signature = OPERATORS[op_type].signature if op_type in OPERATORS else None
    if signature is None:
        return {}
    return None if signature.open_ended else signature.arguments


def in_script() -> bool:
    """Whether this process uses `caffe2.python`, and so must be able to build whatever Caffe2 builds."""
    return "c2jax.compat.python" in sys.modules


def reject(error: Error, category: type[Warning] = UserWarning) -> None:
    """Refuse a mistake that Caffe2 passes over. A script gets a warning instead, which points at its own line."""
    if not in_script():
        raise error
    warnings.warn(str(error), category, stacklevel=caller()[1])


def reject_unknown(message: str) -> None:
    reject(ArgumentError(f"{message} It would be ignored: correct it, or leave it out."), UnknownArgumentWarning)


def argument_hint(name: str, known: Collection[str]) -> str:
    """A "did you mean" hint. It also knows other libraries' longer or shorter spellings, such as `padding`."""
    stems = [each for each in known if len(min(name, each, key=len)) > 2 and _extends(name, each)]
    return f" (did you mean {stems[0]!r}?)" if len(stems) == 1 else near(name, known)


def _extends(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def caller() -> tuple[FrameType, int]:
    """The nearest frame outside c2jax, and its `stacklevel` as seen from the function that asks."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level
