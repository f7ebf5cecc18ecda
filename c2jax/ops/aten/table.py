"""The table of ATen operators. Each is a function with PyTorch's parameter names.

A net's arguments go by name, and its inputs fill the remaining parameters in order. So one function serves
every overload: `add` takes `other` as a second input or as an argument. A parameter that is annotated
with anything but `Array` gets Python numbers and lists, also when it comes as an input.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from c2jax.ops.registry import F


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    host: bool = False  # the shape of its result depends on data
    training: str = ""  # the flag under which it updates its running statistics, whose new values it returns last


ATEN: dict[str, Entry] = {}


def aten(*names: str, host: bool = False, training: str = "") -> Callable[[F], F]:
    """Enter a function under these names, or else under its own."""

    def register(function: F) -> F:
        ATEN.update(dict.fromkeys(names or [function.__name__], Entry(function, host, training)))
        return function

    return register
