"""Print and Summarize, which report on a blob under its name."""

import itertools
import re
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np

from c2jax.io.files import locate
from c2jax.ops.checks import require
from c2jax.ops.signature import argument_value
from c2jax.proto import OperatorDef
from c2jax.runtime.graph import RULE_FINDERS, Linker
from c2jax.runtime.node import Node, Site
from c2jax.values import Value, describe, is_float

DEFAULTS = {"Print": {"to_file": 0, "limit": 0, "every_n": 1}, "Summarize": {"to_file": 0}}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would obey these


def _print(linker: Linker, site: Site, op: OperatorDef) -> Node:
    require(len(op.input) == 1 and not op.output, "it takes one input and no output: net.Print(blob, [])")
    to_file, limit, every_n = _integers(op)
    require(every_n > 0 and limit >= 0, "its every_n must be positive, and its limit not negative")
    name, runs = op.input[0], itertools.count()

    def call(x: Value, count: Any = None) -> tuple[()]:
        if next(runs) % every_n == 0:
            items = np.asarray(x).ravel()[: limit or 1000].tolist() if hasattr(x, "dtype") else []
            line = f"Tensor {name} of type {describe(x)}: {','.join(map(_shown, items))}"
            if to_file:
                _append(f"{name}.log", line)
            else:
                print(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], line), file=sys.stderr)
        return ()

    return Node(site, call, (linker.read(name),), (), host=True, unsafe=bool(to_file))


def _summarize(linker: Linker, site: Site, op: OperatorDef) -> Node:
    """The minimum, maximum, mean and sample standard deviation."""
    require(len(op.input) == 1 and len(op.output) <= 1, "it takes one input, and has at most one output")
    name, to_file = op.input[0], _integers(op)[0] > 0

    def call(x: Value, count: Any = None) -> list[Value]:
        require(is_float(x) and x.size > 0, "its input must be floats, at least one, not {}", describe(x))
        summary = jnp.stack([jnp.min(x), jnp.max(x), jnp.mean(x), jnp.std(x, ddof=min(x.size - 1, 1))])
        if to_file:
            _append(f"{name}.summary", " ".join(map(_shown, summary.tolist())))
        return [summary] * len(site.outputs)

    return Node(site, call, (linker.read(name),), tuple(map(linker.write, op.output)), host=to_file, unsafe=to_file)


def _integers(op: OperatorDef) -> list[Any]:
    defaults = DEFAULTS[op.type]
    given = defaults | {argument.name: argument_value(argument) for argument in op.arg if argument.name in defaults}
    for name, value in given.items():
        require(isinstance(value, int), "its argument {!r} must be an integer", name)
    return list(given.values())


def _shown(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return f"{item:g}" if isinstance(item, float) else f"{item:d}"


def _append(name: str, line: str) -> None:
    path = locate(name, absolute_path=False)
    path.parent.mkdir(parents=True, exist_ok=True)  # a name scope becomes a folder
    with path.open("a", encoding="utf-8") as file:
        print(line, file=file)


RULE_FINDERS.append({"Print": _print, "Summarize": _summarize}.get)
