"""A net as an SVG graph that stays readable at any size, and needs no Graphviz.

The layout is that of a commit graph: a row for each layer, in the order they run, with the edges in lanes on the
left. Text never shrinks or overlaps, however deep or wide the net is.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count, groupby, takewhile
from unicodedata import east_asian_width

from c2jax.display.html import MOST_ROWS, counted, escape, panel, table
from c2jax.display.shapes import Shapes, initialized, shapes_of
from c2jax.ir.netdefs import free_blobs, is_backward
from c2jax.ir.roles import weights
from c2jax.proto import NetDef, OperatorDef
from c2jax.values import Value

_ROW, _LANE, _LETTER, _GAP = 26, 14, 7.3, 8  # pixels
_LONGEST_CHAIN, _MOST_SHAPES = 4, 3
_LANE_COLOURS = "#3b82c4", "#e08a2e", "#3fa45b", "#c7519c", "#8a6fd1", "#2fa7a7"


@dataclass(eq=False)
class Row:
    """An input, or a chain of operators in which each alone reads the one before it."""

    blob: str  # the output shown: the first of a layer that has parameters, or else the first two
    ops: list[OperatorDef] = field(default_factory=list)
    parents: list["Row"] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    index: int = 0  # of its last operator


def net_html(net: NetDef, init_net: NetDef | None = None, parameters: Iterable[object] | None = None) -> str:
    """Without an `init_net` to tell their shapes, parameters show by name."""
    title = f"Net {net.name!r}: {counted(len(net.op), 'operator')}"
    return panel(title, graph_html(net, initialized(init_net) if init_net else {}, parameters))


def graph_html(net: NetDef, known: Mapping[str, Value], parameters: Iterable[object] | None = None) -> str:
    """`known` has values or types of blobs that it reads. A backward pass mirrors the graph, so it is summed up."""
    forward = list(takewhile(lambda op: not is_backward(op), net.op)) or list(net.op)
    while forward and all(str(name).endswith("_autogen_grad") for name in forward[-1].output or [""]):
        forward.pop()
    held = weights(NetDef(op=forward)) if parameters is None else set(map(str, parameters))
    rows = rows_of(forward, held)
    shapes = shapes_of(NetDef(op=forward[: max((row.index for row in rows[:MOST_ROWS]), default=0) + 1]), known)
    rest = {
        "Not drawn": [op for row in rows[MOST_ROWS:] for op in row.ops],
        "Backward pass and updates": net.op[len(forward) :],
    }
    notes = [[what, census(ops)] for what, ops in rest.items() if ops]
    if guesses := ", ".join(f"{name} is {shapes.read[name]}" for name in shapes.assumed):
        notes.append(["Shapes", f"assume that {guesses}, which fits the weights. Other sizes may fit too"])
    return (table([], notes) if notes else "") + _svg(rows[:MOST_ROWS], shapes)


def census(ops: Iterable[OperatorDef]) -> str:
    """Such as "2 Conv, 1 FC"."""
    return ", ".join(f"{number} {kind}" for kind, number in Counter(op.type for op in ops).most_common())


def rows_of(ops: Sequence[OperatorDef], parameters: Collection[str]) -> list[Row]:
    rows: list[Row] = []
    writer: dict[str, Row] = {}
    for index, op in enumerate(ops):
        reads = list(dict.fromkeys([*op.input, *free_blobs(NetDef(op=[op]))]))
        held = [name for name in reads if name in parameters and name not in writer]
        for name in reads:
            if name not in writer and name not in held:
                rows.append(writer.setdefault(name, Row(str(name))))
        parents = list(dict.fromkeys(writer[name] for name in reads if name not in held))
        rows.append(Row(", ".join(map(str, op.output[: 1 if held else 2])), [op], parents, held, index))
        writer |= {name: rows[-1] for name in op.output if name not in held}
    return _chained(rows)


def _chained(rows: Sequence[Row]) -> list[Row]:
    """An operator joins the row above it, unless it begins a layer by having a matrix or filter of its own."""
    readers = Counter(parent for row in rows for parent in row.parents)
    joined: list[Row] = []
    for row in rows:
        above = joined[-1] if joined else None
        follows = above and above.ops and row.parents == [above] and readers[above] == 1
        if above and follows and len(above.ops) < _LONGEST_CHAIN and not _begins_layer(row):
            row.ops, row.parents = above.ops + row.ops, above.parents
            row.parameters = above.parameters + row.parameters
            joined.pop()
        joined.append(row)
    return joined


def _begins_layer(row: Row) -> bool:
    return bool(row.parameters) and any(kind in str(row.ops[0].type) for kind in ("Conv", "FC", "MatMul"))


def lanes_of(rows: Sequence[Row]) -> dict[Row, int]:
    """A row holds its lane down to its last reader, which takes over the leftmost lane that ends in it."""
    last = {parent: row for row in rows for parent in row.parents}
    lanes: dict[Row, int] = {}
    busy: set[int] = set()
    for row in rows:
        ending = {lanes[parent] for parent in row.parents if last[parent] is row}
        lanes[row] = min(ending) if ending else next(lane for lane in count() if lane not in busy)
        busy = busy - ending | ({lanes[row]} if row in last else set())
    return lanes


def _svg(rows: Sequence[Row], shapes: Shapes) -> str:
    """Blobs' names come last, where no length can push another column out of sight."""
    lanes = lanes_of(rows)
    at = {row: (_LANE * (lanes[row] + 0.5), _ROW * (index + 1.5)) for index, row in enumerate(rows)}
    colour = {row: _LANE_COLOURS[lane % len(_LANE_COLOURS)] for row, lane in lanes.items()}
    columns = {
        "Output": {row: _output(row, shapes) for row in rows},
        "Parameters": {row: _parameters(row, shapes) for row in rows},
        "Blob": {row: row.blob for row in rows},
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells.values())}
    ops_x = _LANE * max(lanes.values(), default=0) + _LANE + _GAP
    ops_width = max((sum(_width(kind) + 4 for kind in _kinds(row)) for row in rows), default=0)
    widths = [max(map(_width, [heading, *cells.values()])) + _GAP for heading, cells in columns.items()]
    *starts, width = accumulate(widths, initial=ops_x + ops_width + _GAP)
    places = dict(zip(columns, starts, strict=True))

    parts = [_text(heading, x, _ROW / 2, ' font-weight="bold"') for heading, x in places.items()]
    parts += [_edge(*at[parent], *at[row], colour[parent]) for row in rows for parent in row.parents]
    for row, (x, y) in at.items():
        parts += [
            f"<g><title>{_tooltip(row)}</title>",
            f'<circle cx="{x:g}" cy="{y:g}" r="4.5" fill="{colour[row]}"/>',
            *_boxes(row, ops_x, y),
            *(_text(columns[each][row], places[each], y, ' opacity=".7"' * (each == "Parameters")) for each in columns),
            "</g>",
        ]
    size = f'width="{width:.0f}" height="{_ROW * (len(rows) + 1)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} fill="currentColor" font-family="monospace" font-size="12" '
        f'style="max-width:none">{"".join(parts)}</svg>'
    )


def _edge(x0: float, y0: float, x1: float, y1: float, colour: str) -> str:
    """Down the parent's lane, then across within the last row."""
    bend = y1 - _ROW / 2
    path = f"M{x0:g} {y0:g}V{bend:g}Q{x0:g} {y1:g} {(x0 + x1) / 2:g} {y1:g}H{x1:g}"
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'


def _boxes(row: Row, x: float, y: float) -> Iterator[str]:
    """Operators of one type have one colour, pale enough for light and dark pages."""
    for kind in _kinds(row):
        fill = f"hsl({zlib.crc32(kind.encode()) % 360},70%,50%)" if row.ops else "gray"
        place = f'x="{x:g}" y="{y - 10:g}" width="{_width(kind):g}" height="20" rx="5"'
        yield f'<rect {place} fill="{fill}" opacity=".25"/>'
        yield _text(kind, x + 5, y)
        x += _width(kind) + 4


def _kinds(row: Row) -> list[str]:
    return [str(op.type) for op in row.ops] or ["input"]


def _output(row: Row, shapes: Shapes) -> str:
    if row.ops:
        return shapes.written.get(row.index, "")
    return shapes.read.get(row.blob, "") + " assumed" * (row.blob in shapes.assumed)


def _parameters(row: Row, shapes: Shapes) -> str:
    """Their shapes, as in "[64,3,7,7] 4*[64]". Failing those, the first name, which tells most."""
    known = [shapes.read.get(name) for name in row.parameters]
    if not all(known):
        shown, rest = [str(row.parameters[0])], len(known) - 1
    else:
        runs = [(shape, len(list(equal))) for shape, equal in groupby(known)][:_MOST_SHAPES]
        shown, rest = [f"{n}\N{MULTIPLICATION SIGN}" * (n > 1) + str(shape) for shape, n in runs], len(known)
        rest -= sum(n for _, n in runs)
    return " ".join(shown + [f"+{rest}"] * (rest > 0))


def _tooltip(row: Row) -> str:
    calls = []
    for op in row.ops:
        given = [*map(str, op.input), *(f"{a.name}={a.i}" for a in op.arg if a.HasField("i"))]
        calls.append(f"{', '.join(map(str, op.output))} = {op.type}({', '.join(given)})")
    return "\n".join(map(escape, calls or [row.blob]))


def _width(text: str) -> float:
    """As it is shown: with control characters spelt out, and East Asian ones twice as wide."""
    letters = (1 + (east_asian_width(c) in "WF") if c.isprintable() else len(ascii(c)) - 2 for c in text)
    return _LETTER * sum(letters) + 10


def _text(text: str, x: float, y: float, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y + 4:g}"{style}>{escape(text)}</text>' if text else ""


NetDef._repr_html_ = net_html  # type: ignore[attr-defined]  # a generated class can get a method in no other way
