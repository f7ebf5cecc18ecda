"""Nets and plans as Graphviz graphs. Drawing needs pydot, which is imported on first use.

Nodes have generated ids, and names appear only in escaped labels, so no name can change a graph's structure.
"""

import itertools
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import Any

from c2jax.errors import Error
from c2jax.proto.caffe2_pb2 import ExecutionStep, OperatorDef, PlanDef

OP_STYLE = {"shape": "box", "style": "filled", "color": "#1F6FB2", "fontcolor": "white"}
BLOB_STYLE = {"shape": "ellipse"}

Producer = Callable[..., Any]  # makes a `pydot.Node`

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\n", "\0": "\\\\0", "&": "&amp;"})


def GetOpNodeProducer(append_output: bool, **kwargs: Any) -> Producer:
    """A function from an operator and its index to a node with the attributes `kwargs`."""

    def produce(op: OperatorDef, op_id: int) -> Any:
        lines = [f"{_title(op)} (op#{op_id})", *(op.output if append_output else ())]
        return _pydot().Node(f"op{op_id}", **{"label": _quoted("\n".join(lines)), **kwargs})

    return produce


def GetBlobNodeProducer(**kwargs: Any) -> Producer:
    """A function from a node's id and its quoted label to a node with the attributes `kwargs`."""
    return lambda node_name, label: _pydot().Node(node_name, **{"label": label, **kwargs})


def GetPydotGraph(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    op_node_producer: Producer | None = None,
    blob_node_producer: Producer | None = None,
) -> Any:
    """Operators and blobs. A blob gets a new node each time that it is written."""
    ops, name = _operators(operators_or_net, name)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    blob_node = blob_node_producer or GetBlobNodeProducer(**BLOB_STYLE)
    graph, serial = _graph(name, rankdir), itertools.count()
    edges = _dataflow(
        ops,
        lambda op, index: _added(graph, op_node(op, index)),
        lambda blob: _added(graph, blob_node(f"blob{next(serial)}", label=_quoted(blob))),
    )
    for source, target in edges:
        _connect(graph, source, target)
    return graph


def GetPydotGraphMinimal(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
    op_node_producer: Producer | None = None,
) -> Any:
    """Operators alone. `minimal_dependency` leaves out each edge that a longer path implies."""
    ops, name = _operators(operators_or_net, name)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    graph = _graph(name, rankdir)
    nodes = [_added(graph, op_node(op, index)) for index, op in enumerate(ops)]
    writer: dict[str, int] = {}
    ancestors: list[set[int]] = []
    for index, op in enumerate(ops):
        parents = {writer[blob] for blob in op.input if blob in writer}
        implied = {each for parent in parents for each in ancestors[parent]} if minimal_dependency else set()
        ancestors.append(parents | implied)
        for parent in sorted(parents - implied):
            _connect(graph, nodes[parent], nodes[index])
        writer.update(dict.fromkeys(op.output, index))
    return graph


def GetOperatorMapForPlan(plan_def: PlanDef) -> dict[str, Sequence[OperatorDef]]:
    """Each net's operators, under the plan's name joined to the net's."""
    return {
        f"{plan_def.name}_{net.name if net.HasField('name') else f'network_{index}'}": net.op
        for index, net in enumerate(plan_def.network)
    }


def GetPlanGraph(plan_def: PlanDef, name: str | None = None, rankdir: str = "TB") -> Any:
    """Steps and their nets. Dashed edges lead into a step, and solid ones show what runs next."""
    graph = _graph(name or plan_def.name, rankdir)
    _draw_parts(graph, None, ExecutionStep(substep=plan_def.execution_step), itertools.count())
    return graph


def GetGraphInJson(operators_or_net: Any, output_filepath: str | Path) -> None:
    """Write the graph of `GetPydotGraph` as a list of nodes and a list of edges between their ids."""
    nodes: list[dict[str, Any]] = []

    def add(label: str, **facts: Any) -> int:
        nodes.append({"id": len(nodes), "label": label, **facts})
        return len(nodes) - 1

    ops, _ = _operators(operators_or_net, None)
    pairs = _dataflow(ops, lambda op, i: add(_title(op), op_id=i, type="op"), lambda blob: add(blob, type="blob"))
    edges = [{"source": source, "target": target} for source, target in pairs]
    Path(output_filepath).write_text(json.dumps({"nodes": nodes, "edges": edges}))


def GetGraphPngSafe(func: Callable[..., Any], *args: Any, **kwargs: Any) -> bytes:
    """The graph that `func` returns as a PNG. If drawing fails, the reason is logged and the image is blank."""
    try:
        return func(*args, **kwargs).create_png()
    except Exception:
        from PIL import Image

        logging.getLogger(__name__).exception("The graph could not be drawn.")
        Image.new("1", (1, 1), 1).save(blank := BytesIO(), "PNG")
        return blank.getvalue()


def _dataflow(
    ops: Sequence[OperatorDef], op_node: Callable[[OperatorDef, int], Any], blob_node: Callable[[str], Any]
) -> Iterator[tuple[Any, Any]]:
    """The edges between operators and blobs, as pairs of the nodes that the two functions make."""
    latest: dict[str, Any] = {}
    for index, op in enumerate(ops):
        node = op_node(op, index)
        for blob in op.input:
            if blob not in latest:
                latest[blob] = blob_node(blob)
            yield latest[blob], node
        for blob in op.output:
            latest[blob] = blob_node(blob)
            yield node, latest[blob]


def _title(op: OperatorDef) -> str:
    return f"{op.name}/{op.type}" if op.name else op.type


def _draw_parts(graph: Any, node: Any, step: ExecutionStep, serial: Iterator[int]) -> None:
    previous = None
    parts: list[str | ExecutionStep] = [*step.network, *step.substep]
    for part in parts:
        if isinstance(part, str):
            child = _added(graph, _pydot().Node(f"net{next(serial)}", label=_quoted(part), **BLOB_STYLE))
        else:
            lines = [part.name, *([f"{part.num_iter} times"] if part.HasField("num_iter") else [])]
            lines += [f"until {part.should_stop_blob}"] if part.should_stop_blob else []
            child = _added(graph, _pydot().Node(f"step{next(serial)}", label=_quoted("\n".join(lines)), **OP_STYLE))
            _draw_parts(graph, child, part, serial)
        if previous is not None and not step.concurrent_substeps:
            _connect(graph, previous, child)
        elif node is not None:
            _connect(graph, node, child, style="dashed")
        previous = child


def _pydot() -> ModuleType:
    try:
        import pydot
    except ImportError as error:
        raise Error("Drawing a net needs pydot. Install it with: pip install 'c2jax[draw]'") from error
    return pydot


def _operators(source: Any, name: str | None) -> tuple[Sequence[OperatorDef], str]:
    net = source.Proto() if hasattr(source, "Proto") else source
    return (net.op, name or net.name) if hasattr(net, "op") else (list(net), name or "")


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def _graph(name: str, rankdir: str) -> Any:
    return _pydot().Dot(name if name.isidentifier() else _quoted(name or "unnamed"), rankdir=rankdir)


def _added(graph: Any, node: Any) -> Any:
    graph.add_node(node)
    return node


def _connect(graph: Any, source: Any, target: Any, **style: str) -> None:
    graph.add_edge(_pydot().Edge(source, target, **style))
