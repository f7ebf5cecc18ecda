"""Print and Summarize, which report on a blob under its name."""

import itertools
import re
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np

from c2jax.io.files import locate
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.signature import Signature
from c2jax.ir.table import Operator, register
from c2jax.ir.traits import Traits
from c2jax.ops.checks import require
from c2jax.proto import OperatorDef
from c2jax.values import Value, describe, is_float

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would obey these


def _print(name: str, x: Value, *, to_file: int = 0, limit: int = 0, every_n: int = 1) -> None:
    items = np.asarray(x).ravel()[: limit or 1000].tolist() if hasattr(x, "dtype") else []
    line = f"Tensor {name} of type {describe(x)}: {','.join(map(_shown, items))}"
    if to_file:
        _append(f"{name}.log", line)
    else:
        print(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], line), file=sys.stderr)


def _summarize(name: str, x: Value, *, to_file: int = 0) -> Value:
    """The minimum, maximum, mean and sample standard deviation."""
    require(is_float(x) and x.size > 0, "its input must be floats, at least one, not {}", describe(x))
    summary = jnp.stack([jnp.min(x), jnp.max(x), jnp.mean(x), jnp.std(x, ddof=min(x.size - 1, 1))])
    if to_file > 0:
        _append(f"{name}.summary", " ".join(map(_shown, summary.tolist())))
    return summary


class Print(Operator):
    declared, signature = Traits(stateful=True), Signature.of(_print)

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        require(len(op.input) == 1 and not op.output, "it takes one input and no output: net.Print(blob, [])")
        options = self.signature.bind(op.arg)
        fits = options["every_n"] > 0 and options["limit"] >= 0
        require(fits, "its every_n must be positive, and its limit not negative")
        return Node(self, site, linker.read(op.input), (), {"options": options, "runs": itertools.count()})

    def traits(self, node: Node) -> Traits:
        return Traits(host=True, differentiable=False, unsafe=bool(node.arguments["options"]["to_file"]))

    def call(self, node: Node, *inputs: Value, count: Any = None) -> tuple[()]:
        if next(node.arguments["runs"]) % node.arguments["options"]["every_n"] == 0:
            _print(node.inputs[0].name, *inputs, **node.arguments["options"])
        return ()


class Summarize(Operator):
    signature = Signature.of(_summarize)

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        require(len(op.input) == 1 and len(op.output) <= 1, "it takes one input, and has at most one output")
        return super().link(linker, site, op)

    def traits(self, node: Node) -> Traits:
        to_file = node.arguments["to_file"] > 0
        return Traits(host=to_file, unsafe=to_file, differentiable=False)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> list[Value]:
        return [_summarize(node.inputs[0].name, *inputs, **node.arguments)] * len(node.outputs)


def _shown(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return f"{item:g}" if isinstance(item, float) else f"{item:d}"


def _append(name: str, line: str) -> None:
    path = locate(name, absolute_path=False)
    path.parent.mkdir(parents=True, exist_ok=True)  # a name scope becomes a folder
    with path.open("a", encoding="utf-8") as file:
        print(line, file=file)


register(Print("Print"), Summarize("Summarize"))
