"""What a model's nets are checked for before any of their operators is linked or run."""

import math
import shlex
from collections.abc import Collection, Iterator, Sequence

from c2jax import limits
from c2jax.errors import OperatorError
from c2jax.ir.netdefs import nets_in
from c2jax.ir.table import OPERATORS
from c2jax.ops.registry import function_for
from c2jax.proto import NetDef, OperatorDef


def require_safe(nets: Sequence[NetDef], allow: Collection[str]) -> None:
    """Refuse nets that exceed a limit, or hold an unsafe operator whose type is not in `allow`."""
    require_within_limits(nets)
    refused: dict[str, str] = {}
    for net in nets:
        for op in _operators(net):
            if _is_unsafe(op) and op.type not in allow:
                refused.setdefault(op.type, net.name)
    if refused:
        found = ", ".join(f"{op_type} in net {name!r}" for op_type, name in refused.items())
        options = " ".join(f"--allow {shlex.quote(op_type)}" for op_type in refused)
        raise OperatorError(
            f"A model may not run code or touch files, but this one has {found}. "
            f"If you trust it, pass allow={list(refused)}, or {options} to the command."
        )


@limits.enforced()
def require_within_limits(nets: Sequence[NetDef]) -> None:
    asked = 0
    for net in nets:
        asked += sum(map(_filled_bytes, _operators(net)))
        limits.BYTES.require(asked, f"The fills of net {net.name!r} bring the model to")


def _operators(net: NetDef) -> Iterator[OperatorDef]:
    """Level by level, so that no depth of nesting can exhaust the stack."""
    level, depth, count = [net], 0, 0
    while level:
        count += sum(len(each.op) for each in level)
        limits.DEPTH.require(depth, f"Net {net.name!r} has at least")
        limits.OPERATORS.require(count, f"Net {net.name!r} has at least")
        ops = [op for each in level for op in each.op]
        yield from ops
        level, depth = [subnet for op in ops for argument in op.arg for subnet in nets_in(argument)], depth + 1


def _is_unsafe(op: OperatorDef) -> bool:
    if function := function_for(op.type):
        return bool(function.declared.unsafe)
    return (op.type in OPERATORS and OPERATORS[op.type].may_take_workspace) or any(
        argument.name == "to_file" and argument.i for argument in op.arg
    )


def _filled_bytes(op: OperatorDef) -> int:
    """At four bytes an element. Tensors whose size shows only later are checked as they are made."""
    shapes = [argument.ints for argument in op.arg if argument.name == "shape" and str(op.type).endswith("Fill")]
    return sum(4 * max(math.prod(shape[:64]), 0) for shape in shapes)
