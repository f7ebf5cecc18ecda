"""The part of a model that some blobs need, with a name for every value in it."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from c2jax import limits
from c2jax.errors import BlobError, MissingBlobError, OperatorError, listing, near
from c2jax.export.distance import TOLERANCE, agree
from c2jax.features.layout import Layout
from c2jax.features.unnesting import has_fields
from c2jax.ir.analysis import computing, free_variables, needed, reached, walk
from c2jax.ir.graph import STREAM, Graph, Node, Var
from c2jax.ir.link import link, require_known
from c2jax.ir.netdefs import as_names, with_ops
from c2jax.kernels.target import TARGET, targeting
from c2jax.model import Model
from c2jax.proto import NetDef
from c2jax.runtime.nets import gather
from c2jax.runtime.prepare import prepare
from c2jax.values import Int8Tensor, Value, admit
from c2jax.workspace import State, read


class Subgraph:
    """A model up to `outputs`, which default to its own."""

    def __init__(self, model: Model, outputs: Iterable[str] | None = None) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"Expected a Model, not a {type(model).__name__}. c2jax.load_model reads one from files.")
        self.model, self.params, self.graph = model, model.params, link(model.net)
        names = model.outputs if outputs is None else as_names(outputs)
        if not names:
            raise MissingBlobError(f"No blob of model {self.graph.name!r} was asked for. Name some as outputs.")
        unread = {*self.params, *model.inputs} - self.graph.final.keys()
        self.outputs = {name: Var(name) if name in unread else self.graph.var(name) for name in names}
        self.nodes = needed(self.graph.nodes, self.outputs.values())
        self.free = [var.name for var in [*free_variables(self.nodes), *self.outputs.values()] if not var.version]
        self.inputs = [name for name in model.inputs if name in self.free]
        self._parts: dict[tuple[Var, ...], Graph] = {}

    @classmethod
    def whole(cls, model: Model) -> Self:
        """The whole model, including the blobs that no output needs."""
        return cls(model, [*(name for name, var in cls(model).graph.final.items() if var.version), *model.outputs])

    @classmethod
    def without_scopes(cls, model: Model) -> Self:
        """The model's outputs, less the workspaces of subnets, which are among those if nothing reads them."""
        nodes = walk(cls(model).nodes)
        scopes = {
            node.site.outputs[-1] for node in nodes if node.site.type in ("CreateScope", "Do", "RecurrentNetwork")
        }
        return cls(model, [name for name in model.outputs if name not in scopes])

    @property
    def net(self) -> NetDef:
        whole = self.model.net
        return with_ops(whole, [whole.op[node.site.index] for node in self.nodes], list(self.outputs))

    def admit(self, inputs: Any) -> dict[str, np.ndarray]:
        """A caller's inputs as the model takes them. A lone array is for its only input."""
        if has_fields(inputs) or Layout.stored_in(self.model.net):
            inputs = self.model.to_blobs(inputs)
        elif len(self.inputs) == 1:
            inputs = {self.inputs[0]: inputs}
        else:
            raise BlobError(f"The model's inputs are {listing(self.inputs)}. Pass a dict of arrays by name.")
        known = [*self.model.inputs, *self.params]
        if stray := [name for name in map(str, inputs) if name not in known]:
            raise MissingBlobError(f"The model has no input {stray[0]!r}{near(stray[0], known)}.")
        if quantized := [str(name) for name, value in inputs.items() if isinstance(value, Int8Tensor)]:
            raise BlobError(f"Input {quantized[0]!r} is quantized. Put an Int8Quantize before it, and feed floats.")
        return {str(name): np.asarray(admit(str(name), value)) for name, value in inputs.items()}

    def examples(self, inputs: Any) -> dict[str, np.ndarray]:
        """Inputs in the dtypes that an export declares. NumPy makes float64 unasked, so it stays only if it matters."""
        fed = self.admit(inputs)
        doubles = [name for name, x in fed.items() if x.dtype == np.float64 and not self.wide]
        try:
            wanted = self.answers(fed) if doubles else {}
        except (OperatorError, MissingBlobError):  # it may run on float32, and otherwise the export says why not
            return fed | {name: fed[name].astype(np.float32) for name in doubles}
        for name in doubles:
            got = self.answers(rounded := fed | {name: fed[name].astype(np.float32)})
            if all(agree(as_array(wanted[y]), as_array(got[y]), TOLERANCE) for y in wanted):
                fed = rounded
        return fed

    @property
    def wide(self) -> bool:
        """Whether any weight is float64."""
        return any(getattr(value, "dtype", None) == np.float64 for value in self.params.values())

    def rounding(self, fed: Mapping[str, Value]) -> AbstractContextManager[Any]:
        """As in a `Model`, a float64 input is rounded where it meets the net's float32."""
        rounds = not self.wide and any(getattr(x, "dtype", None) == np.float64 for x in fed.values())
        return targeting(TARGET.get()._replace(rounds_float64=rounds))

    def names(self, fed: Collection[str]) -> dict[Var, str]:
        """A distinct name for each value. A blob's fed value, or else its last, keeps the name; others get `name#1`."""
        names, taken = {}, {*self.graph.final, *self.params, *fed}
        for var in dict.fromkeys([*map(Var, [*fed, *self.free]), *(v for node in self.nodes for v in node.outputs)]):
            name = var.name
            if var != (Var(name) if name in fed else self.graph.final.get(name, var)):
                while name in taken:
                    name += f"#{var.version}"
                taken.add(name)
            names[var] = name
        return names

    @limits.enforced()
    def evaluate(self, fed: Mapping[str, Value], wanted: Collection[Var]) -> dict[Var, Value]:
        """Compute the wanted values, overwritten ones too, by running the net as it is written."""
        made, blobs = tuple(var for var in wanted if var.version), {**self.params, **fed}
        part = self._parts.get(made) or self._parts.setdefault(made, computing(self.graph, made))
        require_known(part.nodes)
        if missing := [name for name in self.inputs if name not in fed and Var(name) in {*part.inputs, *wanted}]:
            raise MissingBlobError(f"Model {self.graph.name!r} also needs {listing(missing)}.")
        with self.rounding(fed):
            given = gather(part.inputs, State(blobs, {}, {}))
            results = prepare(part, given, target=TARGET.get()._replace(tune=False))(given)
        return {var: results[var] if var.version else read(blobs, var.name) for var in wanted}

    def answers(self, fed: Mapping[str, Value]) -> dict[str, Value]:
        values = self.evaluate(fed, self.outputs.values())
        return {name: values[var] for name, var in self.outputs.items()}

    def every_value(self, inputs: Any) -> dict[str, np.ndarray]:
        """The inputs and each tensor that an operator writes, in the net's order."""
        fed = self.admit(inputs)
        names = {var: name for var, name in self.names(fed).items() if var.version or var.name in fed}
        return {names[var]: as_array(x) for var, x in self.evaluate(fed, names).items() if hasattr(x, "shape")}

    def reached(self, starts: Iterable[Node]) -> set[Var]:
        """All that these nodes write, and all that depends on it."""
        return reached(self.nodes, (var for node in starts for var in node.outputs))

    @property
    def random(self) -> set[str]:
        """The outputs that no two runs agree on. A dropout with a ratio of 0 may take a key, but changes nothing."""
        drawn = self.reached(node for node in self.nodes if is_random(node) and node.arguments.get("ratio") != 0)
        return {name for name, var in self.outputs.items() if var in drawn}

    @property
    def optional(self) -> set[str]:
        """The outputs that stay unwritten if a run does not reach the subnet that writes them."""
        absent = set(self.free).difference(self.params, self.inputs)
        return absent.intersection(self.outputs)

    def refuse(self, destination: str, reasons: Mapping[Node, str]) -> None:
        """List every operator that cannot be exported, and the blobs at which a cut would leave them all out."""
        if not reasons:
            return
        kinds: dict[tuple[str, str], list[Node]] = {}
        for node, reason in reasons.items():
            kinds.setdefault((node.site.type, reason), []).append(node)
        lines = [
            f"  {op_type}: {reason}; {len(found)} in all, "
            f"the first being operator {found[0].site.index}, which reads {listing(found[0].site.inputs)}"
            for (op_type, reason), found in kinds.items()
        ]
        cure = "No blob comes before them all. Remove them from the net, and feed what they compute."
        if blobs := self._frontier(self.reached(reasons)):
            options = " ".join(f"--blob {shlex.quote(name)}" for name in blobs)
            cure = f"To export what comes before them, cut the net with outputs={blobs}, or with {options}"
        heading = f"Net {self.graph.name!r} has operators that cannot be exported to {destination}:"
        raise OperatorError("\n".join([heading, *lines, cure]))

    def _frontier(self, lost: Collection[Var]) -> list[str]:
        """Where to cut: on each path to the outputs, the last blob that is neither `lost` nor overwritten later."""
        fed = self.reached({node for node in self.nodes if any(Var(name) in node.inputs for name in self.inputs)})
        live, found = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            for var in [var for var in reversed(node.outputs) if var in live]:
                if var in lost or var != self.graph.final[var.name]:
                    live.update(node.inputs)
                elif var in fed:
                    found.append(var.name)
        return found[::-1]


def is_random(node: Node) -> bool:
    return any(var.version == STREAM for var in node.inputs)


def as_array(value: Value) -> np.ndarray:
    """A blob as NumPy. A quantized tensor gives its integers."""
    return np.asarray(value.data if isinstance(value, Int8Tensor) else value)
