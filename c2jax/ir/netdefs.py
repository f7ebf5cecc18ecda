"""Reading a NetDef without linking it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf import text_format

from c2jax import limits
from c2jax.errors import OperatorError
from c2jax.ir.table import find, type_of
from c2jax.proto import Argument, NetDef, OperatorDef


def net_of(net: Any) -> NetDef:
    """A NetDef, or the one inside a net builder."""
    net = net.Proto() if hasattr(net, "Proto") else net
    if not isinstance(net, NetDef):
        raise TypeError(f"Expected a NetDef, not a {type(net).__name__}. c2jax.load_net reads one from a file.")
    return net


def as_names(names: Iterable[Any]) -> list[str]:
    """Blob names from a list of them, or from a single one."""
    return [str(name) for name in (names if isinstance(names, Iterable) and not isinstance(names, str) else [names])]


def nets_in(argument: Argument) -> Sequence[NetDef]:
    """The nets that an argument holds. Older files store a recurrent step net as text."""
    if argument.name != "step_net" or not argument.HasField("s"):
        return [argument.n] if argument.HasField("n") else argument.nets
    try:
        return [text_format.Parse(argument.s, NetDef(), allow_unknown_field=True)]
    except RecursionError:
        raise OperatorError(f"the text in a step_net argument has {limits.TOO_DEEP}") from None
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise OperatorError(f"the text in a step_net argument is not a NetDef: {str(error)[:200]}") from None


def all_operators(net: NetDef) -> Iterator[OperatorDef]:
    """The net's operators, each followed by those of its subnets."""
    for op in net.op:
        yield op
        for argument in op.arg:
            for subnet in nets_in(argument) if argument.name != "backward_step_net" else ():  # that one never runs
                yield from all_operators(subnet)


def unknown_operators(net: NetDef) -> Counter[str]:
    """How often the net uses each operator that c2jax lacks."""
    counts = Counter(map(type_of, all_operators(net)))
    return Counter({op_type: count for op_type, count in counts.items() if not find(op_type)})
