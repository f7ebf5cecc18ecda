"""A net as an SVG graph that stays readable at any size, and needs no Graphviz.

The layout is that of a commit graph: a row for each layer, in the order they run, with the edges in lanes on the
left. Text never shrinks or overlaps, however deep or wide the net is.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile

from c2jax.display.html import MOST_ROWS, counted, escape, panel, table
from c2jax.ir.netdefs import free_blobs, is_backward
from c2jax.ir.roles import weights
from c2jax.proto import NetDef, OperatorDef

_ROW, _LANE, _LETTER, _GAP = 26, 14, 7.3, 16  # pixels
_LONGEST_CHAIN, _LONGEST_NAME, _LONGEST_NOTE = 4, 32, 44
_LANE_COLOURS = "#3b82c4", "#e08a2e", "#3fa45b", "#c7519c", "#8a6fd1", "#2fa7a7"


@dataclass(eq=False)
class Row:
    """An input, or a chain of operators in which each alone reads the one before it."""

    blob: str  # the output shown: the first of a layer that has parameters, or else the first two
    ops: list[OperatorDef] = field(default_factory=list)
    parents: list["Row"] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)


def net_html(net: NetDef, parameters: Mapping[str, str] | None = None) -> str:
    return panel(f"Net {net.name!r}: {counted(len(net.op), 'operator')}", graph_html(net, parameters))


def graph_html(net: NetDef, parameters: Mapping[str, str] | None = None) -> str:
    """`parameters` maps their names to their types. A backward pass only mirrors the graph, so it is summed up."""
    forward = list(takewhile(lambda op: not is_backward(op), net.op)) or list(net.op)
    while forward and all(str(name).endswith("_autogen_grad") for name in forward[-1].output or [""]):
        forward.pop()
    if parameters is None:
        parameters = dict.fromkeys(weights(NetDef(op=forward)), "")
    rows = rows_of(forward, parameters)
    rest = {
        "Not drawn": [op for row in rows[MOST_ROWS:] for op in row.ops],
        "Backward pass and updates": net.op[len(forward) :],
    }
    notes = [[what, census(ops)] for what, ops in rest.items() if ops]
    return (table([], notes) if notes else "") + _svg(rows[:MOST_ROWS], parameters)


def census(ops: Iterable[OperatorDef]) -> str:
    """Such as "2 Conv, 1 FC"."""
    return ", ".join(f"{number} {kind}" for kind, number in Counter(op.type for op in ops).most_common())


def rows_of(ops: Sequence[OperatorDef], parameters: Mapping[str, str]) -> list[Row]:
    rows: list[Row] = []
    writer: dict[str, Row] = {}
    for op in ops:
        reads = list(dict.fromkeys([*op.input, *free_blobs(NetDef(op=[op]))]))
        held = [name for name in reads if name in parameters and name not in writer]
        for name in reads:
            if name not in writer and name not in held:
                rows.append(writer.setdefault(name, Row(name)))
        parents = list(dict.fromkeys(writer[name] for name in reads if name not in held))
        rows.append(Row(", ".join(map(str, op.output[: 1 if held else 2])), [op], parents, held))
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


def _svg(rows: Sequence[Row], parameters: Mapping[str, str]) -> str:
    lanes = lanes_of(rows)
    at = {row: (_LANE * (lanes[row] + 0.5), _ROW * (index + 0.5)) for index, row in enumerate(rows)}
    colour = {row: _LANE_COLOURS[lane % len(_LANE_COLOURS)] for row, lane in lanes.items()}
    names = {row: _short(row.blob, _LONGEST_NAME) for row in rows}
    notes = {row: _short(_note(row, parameters), _LONGEST_NOTE) for row in rows}
    ops_x = _LANE * max(lanes.values(), default=0) + _LANE + _GAP / 2
    names_x = ops_x + max((sum(_width(kind) + 4 for kind in _kinds(row)) for row in rows), default=0) + _GAP / 2
    notes_x = names_x + max(map(_width, names.values()), default=0) + _GAP / 2
    width = notes_x + max(map(_width, notes.values()), default=0)

    parts = [_edge(*at[parent], *at[row], colour[parent]) for row in rows for parent in row.parents]
    for row, (x, y) in at.items():
        parts += [
            f"<g><title>{_tooltip(row)}</title>",
            f'<circle cx="{x:g}" cy="{y:g}" r="4.5" fill="{colour[row]}"/>',
            *_boxes(row, ops_x, y),
            _text(names[row], names_x, y),
            _text(notes[row], notes_x, y, ' opacity=".6"'),
            "</g>",
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{_ROW * len(rows)}" fill="currentColor" '
        f'font-family="monospace" font-size="12" style="max-width:none">{"".join(parts)}</svg>'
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
    return [_short(op.type, _LONGEST_NAME) for op in row.ops] or ["input"]


def _note(row: Row, parameters: Mapping[str, str]) -> str:
    """The first parameter, which tells most, and how many follow."""
    if not row.parameters:
        return ""
    first, *others = row.parameters
    return f"{parameters[first] or first}{f' +{len(others)}' if others else ''}"


def _tooltip(row: Row) -> str:
    calls = []
    for op in row.ops:
        given = [*map(str, op.input), *(f"{a.name}={a.i}" for a in op.arg if a.HasField("i"))]
        calls.append(f"{', '.join(map(str, op.output))} = {op.type}({', '.join(given)})")
    return "\n".join(map(escape, calls or [row.blob]))


def _short(text: object, most: int) -> str:
    """The end of a scoped name says more than its start."""
    text = str(text)
    return text if len(text) <= most else f"…{text[1 - most :]}"


def _width(text: str) -> float:
    return _LETTER * len(text) + 10


def _text(text: str, x: float, y: float, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y + 4:g}"{style}>{escape(text)}</text>' if text else ""


NetDef._repr_html_ = net_html  # type: ignore[attr-defined]  # a generated class can get a method in no other way
