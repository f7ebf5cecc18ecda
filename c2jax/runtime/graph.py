"""Linking: a NetDef becomes nodes over single-assignment variables, so in-place operators need no more care."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
from google.protobuf import text_format

from c2jax import limits
from c2jax.errors import MissingBlobError, OperatorError, UnknownOperatorError, listing, near
from c2jax.ops.absent import advice, require_stated_scale
from c2jax.ops.registry import OPERATORS, positions
from c2jax.proto import Argument, NetDef, OperatorDef
from c2jax.runtime.cpu.layout import turning
from c2jax.runtime.node import STREAM, Node, Site, Var, free_variables
from c2jax.runtime.sizing import within_limit
from c2jax.values import Value
from c2jax.workspace import DEFAULT_STREAM


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    nodes: tuple[Node, ...]
    inputs: Mapping[Var, Node]  # what it reads from outside, each with its first reader
    final: Mapping[str, Var]  # the last value of each blob that the net reads or writes
    looks_back: bool  # some node repeats the work of an earlier one, as gradient operators do

    def var(self, name: str) -> Var:
        if name not in self.final:
            raise MissingBlobError(f"Net {self.name!r} has no blob {name!r}{near(name, self.final)}.")
        return self.final[name]


@dataclass
class Linker:
    """A graph in the making."""

    net: NetDef
    earlier: Sequence[Node] = ()  # nodes of earlier runs on the same workspace
    nodes: list[Node] = field(default_factory=list)
    final: dict[str, Var] = field(default_factory=dict)
    claimed: set[Node] = field(default_factory=set)  # nodes that a later one has looked back to

    def read(self, name: str) -> Var:
        return self.final.setdefault(name, Var(name))

    def write(self, name: str) -> Var:
        self.final[name] = Var(name, self.read(name).version + 1)
        return self.final[name]


Rule = Callable[[Linker, Site, OperatorDef], Node]
RULE_FINDERS: list[Callable[[str], Rule | None]] = []
"""For operators that are no function of their inputs alone: each finder maps a type to its rule, or to None."""
SUBTYPED: dict[str, str] = {}
"""Types that stand for many operators, each with the argument that says which."""


def type_of(op: OperatorDef) -> str:
    """The type by which an operator is looked up and reported, such as `Conv` or `ATen::layer_norm`."""
    which = [a.s.decode(errors="replace") for a in op.arg if a.name == SUBTYPED[op.type]] if op.type in SUBTYPED else []
    return "::".join([op.type, *which])


def rule_for(op_type: str) -> Rule | None:
    if op_type in OPERATORS:
        return plain_node
    return next(filter(None, (find(op_type) for find in RULE_FINDERS)), None)


def all_operators(net: NetDef) -> Iterator[OperatorDef]:
    """The net's operators, each followed by those of its subnets."""
    for op in net.op:
        yield op
        for argument in op.arg:
            for subnet in nets_in(argument) if argument.name != "backward_step_net" else ():  # that one never runs
                yield from all_operators(subnet)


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


def unknown_operators(net: NetDef) -> Counter[str]:
    """How often the net uses each operator that c2jax lacks."""
    counts = Counter(map(type_of, all_operators(net)))
    return Counter({op_type: count for op_type, count in counts.items() if not rule_for(op_type)})


def net_of(net: Any) -> NetDef:
    """A NetDef, or the one inside a net builder."""
    net = net.Proto() if hasattr(net, "Proto") else net
    if not isinstance(net, NetDef):
        raise TypeError(f"Expected a NetDef, not a {type(net).__name__}. c2jax.load_net reads one from a file.")
    return net


def link(net: NetDef, earlier: Sequence[Node] = (), span: range | None = None) -> Graph:
    """Unknown operators are linked too, since a caller may want only blobs that do not need them."""
    linker = Linker(net, earlier)
    for index in span or range(len(net.op)):
        op = net.op[index]
        site = Site(net.name, index, type_of(op), tuple(op.input), tuple(op.output))
        try:
            linker.nodes.append((rule_for(site.type) or _unknown_node)(linker, site, op))
        except OperatorError as error:
            raise type(error)(f"{site.describe()}: {error}") from None
    return Graph(net.name, tuple(linker.nodes), free_variables(linker.nodes), linker.final, bool(linker.claimed))


def _unknown_node(linker: Linker, site: Site, op: OperatorDef) -> Node:
    return Node(site, _unknown, tuple(map(linker.read, op.input)), tuple(map(linker.write, op.output)))


def _unknown(*inputs: Value, count: Any = None) -> Sequence[Value]:
    raise UnknownOperatorError("c2jax lacks this operator")


def with_nested(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from with_nested(node.nested)


def require_known(nodes: Sequence[Node]) -> None:
    """List every operator that c2jax lacks, all at once."""
    sites: dict[str, list[Site]] = {}
    for node in with_nested(nodes):
        if node.call is _unknown:
            sites.setdefault(node.site.type, []).append(node.site)
    if sites:
        lines = [
            f"  {op_type}{advice(op_type, OPERATORS)}: {len(found)} in all, "
            f"the first being operator {found[0].index}, from {listing(found[0].inputs)} to {listing(found[0].outputs)}"
            for op_type, found in sites.items()
        ]
        heading = f"Net {nodes[0].site.net!r} has operators that c2jax lacks:"
        cure = "Remove them from the net, or ask a model only for blobs that are computed without them."
        raise UnknownOperatorError("\n".join([heading, *lines, cure]))


def plain_node(linker: Linker, site: Site, op: OperatorDef) -> Node:
    operator = OPERATORS[op.type]
    arguments = operator.signature.bind(op.arg)
    require_stated_scale(op, arguments)
    parameters = operator.signature.parameters(len(op.input))
    traits, supplied = operator.traits(arguments, len(op.input)), operator.signature.supplied
    resumes = traits.resumes and len(op.input) < len(operator.signature.inputs)
    resumed = [traits.resumes.format(op.output[-1] if op.output else "")] if resumes else []
    updated = [op.input[i] for i in positions(traits.updates, parameters)] + [b for b in resumed if b not in op.output]
    written = [*updated, *op.output]
    by_row = (traits.rowwise or traits.elementwise) and not traits.random
    stream, salt = _stream(linker.net, site, op)
    keywords = arguments | ({"num_outputs": len(op.output)} if "num_outputs" in supplied else {})
    function = turning(operator, traits, arguments, len(op.input))

    def call(*inputs: Value, count: Any = None, **changed: Any) -> Sequence[Value]:
        extra = {"count": count} if "count" in supplied else {}
        if traits.random:
            key = jax.random.wrap_key_data(jax.numpy.asarray(inputs[-1]), impl="threefry2x32")
            inputs, extra["key"] = inputs[:-1], jax.random.fold_in(key, salt)
        result = function(*inputs, **keywords | changed, **extra)
        results = result if isinstance(result, tuple | list) else () if result is None else (result,)
        if len(results) < len(written):
            raise OperatorError(f"it has {len(results)} outputs, but the net names {len(written)}")
        return results[: len(written)]

    node = Node(
        site,
        call,
        inputs=(*map(linker.read, [*op.input, *resumed]), *([stream] if traits.random else [])),
        outputs=tuple(map(linker.write, written)),
        arguments=arguments,
        static=positions(traits.static, parameters),
        shape_outputs=traits.shape_outputs,
        host=traits.host,
        literal=traits.literal and not op.input,
        differentiable=traits.differentiable,
        constant=(*positions(traits.constant, parameters), *(i for i, p in enumerate(parameters) if p.discrete)),
        unsafe=traits.unsafe,
        lookup=positions(traits.lookup, parameters),
        ragged=positions(traits.ragged, parameters),
        ragged_outputs=tuple(i for i in traits.ragged_outputs if i < len(written)),
        per_box=traits.per_box,
        rowwise=tuple(i for i, p in enumerate(parameters) if by_row and "weight" not in p.marks),
        counted="count" in supplied,
        optional=(*positions(traits.optional, parameters), *([len(op.input)] if resumes else [])),
        plain=not updated and not traits.redefined,
        surrogate=partial(call, caffe2_gradient=True) if arguments.get("caffe2_gradient") is False else None,
    )
    return within_limit(node)


def _stream(net: NetDef, site: Site, op: OperatorDef) -> tuple[Var, int]:
    """The random stream that an operator draws from, and what sets it apart from the stream's other readers."""
    if op.device_option.HasField("random_seed"):
        return Var(str(op.device_option.random_seed), STREAM), 0  # as in Caffe2, equal seeds draw alike
    seeded = net.device_option.HasField("random_seed")
    return Var(str(net.device_option.random_seed if seeded else DEFAULT_STREAM), STREAM), site.index
