"""What one script takes from Caffe2. It is parsed by parso, which reads on past Python 2's statements.

Statements are followed in their order, and each name stands for one of three things: a dotted path that was imported,
a `Kind` of object that makes operators, or None.
"""

import re
from collections import ChainMap, deque
from dataclasses import dataclass, field
from enum import Enum
from itertools import zip_longest
from typing import Any, Literal, NamedTuple, TypeAlias

import parso


class Kind(Enum):
    NET = "certainly a net"
    LIKE_NET = "a net, a model or a blob, going by its name or its origin"


class Use(NamedTuple):
    what: Literal["import", "attribute", "operator", "net method", "method"]
    name: str
    line: int
    optional: bool = False  # the script asks first whether it exists, or catches the error


Meaning: TypeAlias = str | Kind | None
Scope: TypeAlias = ChainMap[str, Meaning]

_NET_NAME = re.compile(r"(\w*_)?(net|model)\d*|[a-z]\w*(Net|Model)")
_MODELS_NETS = ("net", "param_init_net")
_MAKE_OPERATORS = ("caffe2.python.net_builder.ops", "caffe2.python.functional.Functional")
_CATCHES_IMPORTS = re.compile(r"\b(ImportError|ModuleNotFoundError|Exception)\b|^except$")
_CATCHES_ATTRIBUTES = re.compile(r"\bAttributeError\b")
_COMPREHENSIONS = ("comp_for", "sync_comp_for")
_SEQUENCES = ("testlist_star_expr", "testlist")
_PROBE = re.compile(r"""\b(?:hasattr\([\w.]+,|IsOperator\()\s*[bu]?['"](\w+)""")
_LITERAL = re.compile(r"""[bu]?(['"])(\w+)\1""")


@dataclass
class Uses:
    """It may be given several scripts, since one may define what another uses."""

    methods: set[str] = field(default_factory=set)  # the functions, classes and attributes that scripts define
    added: set[str] = field(default_factory=set)  # the operators that they register, and the paths that they assign
    _found: list[Use] = field(default_factory=list)
    _bodies: deque[tuple[Any, Scope]] = field(default_factory=deque)

    def of(self, text: str) -> list[Use]:
        self._found, self._bodies = [], deque([(parso.parse(text, version="3.12"), ChainMap())])
        while self._bodies:  # a function's body comes after the code around it, whose imports it may use
            self._visit(*self._bodies.popleft())
        probed = set(_PROBE.findall(text))
        return [use._replace(optional=True) if use.name.rpartition(".")[2] in probed else use for use in self._found]

    def _visit(self, node: Any, scope: Scope) -> Meaning:
        match node.type:
            case "name" if node.is_definition():
                scope[node.value] = None
            case "name":
                return scope.get(node.value) or _by_name(node.value)
            case "import_name" | "import_from":
                self._import(node, scope)
            case "atom_expr":
                return self._chain(node, scope)
            case "expr_stmt" if node.children[1] == "=":
                self._assign(node, scope)
            case "expr_stmt" if node.children[1].type == "annassign" and "=" in node.children[1].children:
                self._bind(node.children[0], self._visit(node.children[1].children[-1], scope), scope)
            case "funcdef" | "lambdef" | "classdef":
                self._define(node, scope)
            case _ if hasattr(node, "children") and node.children[-1].type in _COMPREHENSIONS:
                inner, (*elements, loop) = scope.new_child(), node.children
                for part in [*loop.children[3:4], loop, *elements]:  # its source may have the name of its variable
                    self._visit(part, inner)
            case _:
                for child in getattr(node, "children", ()):
                    self._visit(child, scope)
        return None

    def _import(self, node: Any, scope: Scope) -> None:
        paths = ["." * node.level + ".".join(name.value for name in path) for path in node.get_paths()]
        optional = _is_guarded(node, _CATCHES_IMPORTS)
        self._found += [Use("import", path, node.start_pos[0], optional) for path in paths if _ours(path)]
        for name, path in zip(node.get_defined_names(), paths, strict=False):
            is_root = node.type == "import_name" and name.parent.type != "dotted_as_name"  # `import a.b` binds `a`
            scope[name.value] = name.value if is_root else path

    def _assign(self, node: Any, scope: Scope) -> None:
        *targets, value = node.children[::2]
        if value.type in _SEQUENCES and targets[0].type in _SEQUENCES and not targets[1:]:  # a, b = x, y
            meanings = [self._visit(each, scope) for each in value.children[::2]]
            for target, meaning in zip_longest(targets[0].children[::2], meanings):
                if target:
                    self._bind(target, meaning, scope)
            return
        meaning = self._visit(value, scope)
        for target in targets:
            stands_in = value.get_code(False) == "None" and target.get_code(False) in scope.maps[0]  # for an import
            if not stands_in:
                self._bind(target, meaning, scope)

    def _bind(self, target: Any, meaning: Meaning, scope: Scope) -> None:
        if target.type == "name":
            scope[target.value] = meaning
        else:
            self._visit(target, scope)

    def _define(self, node: Any, scope: Scope) -> None:
        owner = node.search_ancestor("classdef", "funcdef")
        is_method = owner is not None and owner.type == "classdef"
        if node.type != "lambdef":
            self.methods.add(node.name.value)
            if not is_method:
                scope[node.name.value] = None
        for part in node.children[:-1] if node.type == "classdef" else ():
            self._visit(part, scope.new_child())
        inner = scope.new_child()
        for parameter in [] if node.type == "classdef" else node.get_params():
            if parameter.default:
                self._visit(parameter.default, scope)
            inner[parameter.name.value] = None
        bases = owner.get_super_arglist() if is_method else None
        if bases and "ModelHelper" in bases.get_code():
            inner["self"] = Kind.LIKE_NET
        self._bodies.append((node.children[-1], inner))

    def _chain(self, node: Any, scope: Scope) -> Meaning:
        """An expression such as `model.net.Relu(x, y).Sigmoid()`."""
        head, *trailers = node.children[node.children[0] == "await" :]
        meaning, name = self._visit(head, scope), getattr(head, "value", "")
        makes_operator = False
        for trailer, following in zip(trailers, [*trailers[1:], None], strict=True):
            if trailer.type == "trailer" and trailer.children[0] == ".":
                leaf, is_called = trailer.children[1], _is_call(following)
                makes_operator = isinstance(meaning, Kind) and leaf.value[0].isupper()
                meaning, name = self._attribute(meaning, leaf, is_called), leaf.value
                continue
            self._visit(trailer, scope)
            meaning = self._call(meaning, name, trailer) if _is_call(trailer) else None
            meaning, name, makes_operator = Kind.LIKE_NET if makes_operator else meaning, "", False
        return meaning

    def _attribute(self, owner: Meaning, leaf: Any, is_called: bool) -> Meaning:
        name, place = leaf.value, (leaf.line, _is_guarded(leaf, _CATCHES_ATTRIBUTES))
        if leaf.is_definition():
            self.methods.add(name)
            self.added.add(f"{owner}.{name}")
        elif owner in _MAKE_OPERATORS:
            return self._attribute(Kind.NET, leaf, is_called)
        elif isinstance(owner, str):
            self._found += [Use("attribute", f"{owner}.{name}", *place)] if _ours(owner) else []
            return f"{owner}.{name}"
        elif owner and name[0].isupper() and (is_called or (owner is Kind.NET and not name.isupper())):
            self._found.append(Use("net method" if owner is Kind.NET else "method", name, *place))
        return Kind.NET if name in _MODELS_NETS else None if name[0].isupper() else _by_name(name)

    def _call(self, function: Meaning, name: str, trailer: Any) -> Meaning:
        path = function if isinstance(function, str) else ""
        name = path.rpartition(".")[2] or name
        first = _first_argument(trailer)
        literal = _LITERAL.fullmatch(first.get_code(False))
        if name == "CreateOperator" and literal:
            self._found.append(Use("operator", literal[2], first.start_pos[0]))
        elif path == "c2jax.operator" and literal:
            self.added.add(literal[2])
        elif path == "caffe2.python.brew.Register":
            self.added.add(f"caffe2.python.brew.{first.get_last_leaf().value}")
        if path == "caffe2.python.core.Net":
            return Kind.NET
        return Kind.LIKE_NET if name.endswith("ModelHelper") else None


def _ours(path: str) -> bool:
    return path.partition(".")[0] == "caffe2"


def _by_name(name: str) -> Meaning:
    return Kind.LIKE_NET if _NET_NAME.fullmatch(name) else None


def _is_call(trailer: Any) -> bool:
    return bool(trailer and trailer.type == "trailer" and trailer.children[0] == "(")


def _first_argument(call: Any) -> Any:
    """It is the bracket if there is none."""
    inner = call.children[1]
    arguments = inner.children[::2] if inner.type == "arglist" else [inner]
    named = [each.children[-1] for each in arguments if each.get_first_leaf().value == "operator_type"]
    return named[0] if named and arguments[0].type == "argument" else arguments[0]


def _is_guarded(node: Any, catches: re.Pattern[str]) -> bool:
    attempt = node.search_ancestor("try_stmt", "funcdef")
    if attempt is None or attempt.type != "try_stmt" or node.start_pos >= attempt.children[2].end_pos:
        return False
    return any(catches.search(clause.get_code(False)) for clause in attempt.children[3::3])
