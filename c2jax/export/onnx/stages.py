"""The check of a net that makes choices, as a detector does when it ranks and suppresses boxes.

Where two scores are nearly equal, rounding decides, and all that follows differs though both runs are right. No
tolerance tells that from a fault. So if the outputs differ, the net is cut before each choice. Every stage must then
agree within the usual tolerance, given the export's own values for the stages before it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from c2jax.errors import Error
from c2jax.export.checking import Arrays, Check, Checker, check_arrays, worst
from c2jax.export.onnx import files
from c2jax.export.onnx.examples import evaluate
from c2jax.export.onnx.translation import Translation
from c2jax.ir.graph import Node, Var
from c2jax.values import Value

_NOTE = "Rounding changed a choice, such as which boxes to keep, so each stage was compared on equal inputs."


@dataclass(frozen=True, kw_only=True)
class StagedChecker(Checker):
    graph: Translation
    labels: Mapping[tuple[str, int], str]

    def compare(self, inputs: Arrays, wanted: Mapping[str, Value]) -> Check:
        try:
            return super().compare(inputs, wanted)
        except Error:
            if self._cuts:
                with suppress(Error):
                    return self._by_stages(inputs).noting(_NOTE)
            raise

    def _by_stages(self, inputs: Arrays) -> Check:
        subgraph, tensors, got, inner = self.subgraph, self.graph.tensors, self.run(inputs), self._probe(inputs)
        check_arrays({name: inner[y.name] for name, y in self.graph.outputs.items()}, got, self.allowed)
        given, checks = {Var(name): x for name, x in {**subgraph.params, **inputs}.items()}, []
        with subgraph.rounding(inputs):
            for cut in self._cuts:
                ours = {tensors[var].name: x for var, x in evaluate(subgraph.nodes, given, cut).items()}
                checks.append(check_arrays(ours, inner, self.allowed))
                given |= {var: inner[tensors[var].name] for var in cut}
            last = evaluate(subgraph.nodes, given, subgraph.outputs.values())
        return worst(super().compare(inputs, {name: last[var] for name, var in subgraph.outputs.items()}), *checks)

    @cached_property
    def _probe(self) -> Callable[[Arrays], Arrays]:
        """The export, with the values at the cuts for further outputs."""
        tensors = [*self.graph.outputs.values(), *(self.graph.tensors[var] for cut in self._cuts for var in cut)]
        model = files.model_of(replace(self.graph, outputs={y.name: y for y in tensors}), self.labels)
        return files.runner(model.SerializeToString(), "the export")

    @cached_property
    def _cuts(self) -> list[list[Var]]:
        """The computed floats that choices are made by, grouped by how many choices come before them."""
        made = {name for step in self.graph.steps for name in step.outputs}
        floats = {var for var, x in self.graph.tensors.items() if x.name in made and x.dtype.kind == "f"}
        depth: defaultdict[Var, int] = defaultdict(int)
        cuts: defaultdict[int, dict[Var, None]] = defaultdict(dict)
        for node in self.subgraph.nodes:
            read = [var for var in node.inputs if var in floats] if self._chooses(node) else []
            for var in read:
                cuts[depth[var]][var] = None
            depth |= dict.fromkeys(node.outputs, max((depth[var] for var in node.inputs), default=0) + bool(read))
        return [list(cuts[level]) for level in sorted(cuts)]

    def _chooses(self, node: Node) -> bool:
        """Whether the values of its inputs decide the shape of an output, or an integer."""
        results = (var for slot, var in enumerate(node.outputs) if slot not in node.traits.shape_outputs)
        return node.host or any(y.dtype.kind in "biu" for y in map(self.graph.tensors.get, results) if y)
