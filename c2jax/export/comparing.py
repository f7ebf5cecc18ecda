"""Finding the first operator at which a port of a model differs from the original."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from c2jax.errors import FormatError, MissingBlobError, listing, near
from c2jax.export.distance import TOLERANCE, agree, allowed_difference, differences, distance
from c2jax.export.extras import import_extra
from c2jax.export.subgraphs import Subgraph, as_array
from c2jax.io.arrays import is_numpy_file, read_arrays
from c2jax.ir.analysis import needed
from c2jax.ir.graph import Node, Var
from c2jax.model import Model
from c2jax.values import Int8Tensor, Value, describe, is_float

_LAYOUTS: dict[tuple[int, ...], str] = {(0, 2, 3, 1): "NCHW to NHWC", (0, 3, 1, 2): "NHWC to NCHW"}


@dataclass(frozen=True)
class Row:
    """One blob on both sides."""

    blob: str
    operator: str  # the type of the one that writes it, or "input"
    difference: float | None  # the largest, after any change of layout; None if the shapes do not fit
    ok: bool
    note: str = ""


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. Printed, it is a table and a verdict."""

    rows: tuple[Row, ...]  # in the net's order
    operator: int | None  # the index in the net of the first that diverges
    verdict: str

    @property
    def ok(self) -> bool:
        return all(row.ok for row in self.rows)

    def __str__(self) -> str:
        cells = [("Blob", "Operator", "Difference", "")]
        for row in self.rows:
            remark = _joined("" if row.ok else "DIFFERS", row.note)
            cells.append((row.blob, row.operator, "-" if row.difference is None else f"{row.difference:.3g}", remark))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join([*("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells), self.verdict])


def compare(
    model: Model,
    inputs: Mapping[str, Any],
    other: Mapping[str, Any] | str | os.PathLike[str],
    *,
    names: Mapping[str, str] | None = None,
    tolerance: float = TOLERANCE,
) -> Comparison:
    """Compare a model's blobs on `inputs` with a port's, and find the first operator that diverges.

    `other` is the port's values by blob name, a `.npz` file of them, or an ONNX file to run. `names` gives the
    port's name for a blob where that is another. Values agree within `tolerance` of the blob's largest magnitude.
    """
    whole = Subgraph.whole(model)
    fed = whole.admit(inputs)
    blobs = {name: var for var, name in whole.names(fed).items() if var.version or var.name in fed}
    if stray := [name for name in names or () if name not in blobs]:
        raise MissingBlobError(f"The model has no blob {stray[0]!r}{near(stray[0], blobs)}.")
    aliases = {name: name for name in blobs} | dict(names or {})
    found = _values_of(other, fed, aliases, model.outputs)
    if stray := [name for name in (names or {}).values() if name not in found]:
        raise MissingBlobError(f"The port has no value {stray[0]!r}{near(stray[0], found)}.")
    theirs = {var: np.asarray(found[aliases[name]]) for name, var in blobs.items() if aliases[name] in found}
    if not any(var.version for var in theirs):
        raise MissingBlobError(
            f"None of the port's values, {listing(found)}, is named after a blob that the net computes, such as "
            f"{listing(model.outputs)}. Rename them, or pair them with names={{BLOB: NAME}} or --match BLOB=NAME."
        )
    comparison = _compare(whole, fed, theirs, tolerance)
    for name, swapped in ((name, y) for name, x in fed.items() for y in _other_colours(x) if not comparison.ok):
        if _compare(whole, fed | {name: swapped}, theirs, tolerance).ok:
            cause = f"All agrees once the colour channels of {name!r} are swapped: one side takes RGB, the other BGR."
            return replace(comparison, verdict=f"{comparison.verdict}\n{cause}")
    return comparison


def _values_of(
    other: Any, fed: Mapping[str, np.ndarray], aliases: Mapping[str, str], outputs: list[str]
) -> Mapping[str, Any]:
    """The port's values by name. If its outputs are not named after blobs, they take the model's names in order."""
    if isinstance(other, Mapping):
        return other
    path, known = Path(other), set(aliases.values())
    if is_numpy_file(path):
        arrays = read_arrays(path)
        if isinstance(arrays, np.ndarray) and len(outputs) != 1:
            raise FormatError(f"{path} holds one array without a name. Save blobs by name with numpy.savez.")
        return {aliases[outputs[0]]: arrays} if isinstance(arrays, np.ndarray) else arrays
    values, results = import_extra("c2jax.export.onnx.files").values_in(path, fed, known)
    if len(results) == len(outputs) and known.isdisjoint(results):
        return {aliases[ours]: values[theirs] for ours, theirs in zip(outputs, results, strict=True)} | values
    return values


def _compare(
    subgraph: Subgraph, fed: Mapping[str, np.ndarray], theirs: Mapping[Var, np.ndarray], tolerance: float
) -> Comparison:
    rows = _rows(subgraph, fed, theirs, tolerance)
    wrong = next((var for var, row in rows.items() if not row.ok), None)
    if wrong is None:
        but = ", some of them only as noted" if any(row.note for row in rows.values()) else ""
        return Comparison(tuple(rows.values()), None, f"All {len(rows)} blobs agree{but}.")
    if not wrong.version:
        return Comparison(tuple(rows.values()), None, f"The two sides were not given the same {wrong.name!r}.")
    suspects = needed(subgraph.nodes, [wrong], [var for var, row in rows.items() if row.ok])
    culprit = next(node for node in suspects if wrong.name in node.site.outputs)
    verdict = f"The first to diverge: {culprit.site.describe()}."
    if others := [f"{node.site.index} ({node.site.type})" for node in suspects if node is not culprit]:
        shown = ", ".join(others if len(others) <= 6 else [*others[:3], "...", *others[-2:]])
        verdict += f"\nThe port gives no values that would clear the operators {shown}."
    return Comparison(tuple(rows.values()), culprit.site.index, verdict)


def _rows(
    subgraph: Subgraph, fed: Mapping[str, np.ndarray], theirs: Mapping[Var, np.ndarray], tolerance: float
) -> dict[Var, Row]:
    """A row for each of the port's values, in the net's order.

    A port has no in-place operators, so what it calls "conv1" may match any value that blob has had. An output must
    match the last, or a forgotten Relu would pass.
    """
    names, writers = subgraph.names(fed), {var: node for node in subgraph.nodes for var in node.outputs}
    inner = {var for var in theirs if var.version and names[var] == var.name}
    inner -= {subgraph.outputs[name] for name in subgraph.model.outputs}
    earlier = {var: [v for v in reversed(writers) if v.name == var.name and v not in theirs] for var in inner}
    ours = subgraph.evaluate(
        fed, [var for var in names if var in theirs or any(var in each for each in earlier.values())]
    )
    rows: dict[Var, Row] = {}
    for var, value in theirs.items():
        row = _judge(names[var], writers.get(var), ours[var], value, tolerance)
        for each in () if row.ok else earlier.get(var, ()):
            if (before := _judge(names[var], writers[each], ours[each], value, tolerance)).ok:
                later = writers[Var(var.name, each.version + 1)].site.type
                rows[each] = replace(before, note=_joined(f"as it is before {later}", before.note))
                break
        else:
            rows[var] = row
    return {var: rows[var] for var in names if var in rows}


def _joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def _judge(name: str, writer: Node | None, value: Value, theirs: np.ndarray, tolerance: float) -> Row:
    ours, operator = as_array(value), writer.site.type if writer else "input"
    if isinstance(value, Int8Tensor) and is_float(theirs):
        ours = (ours.astype(np.float32) - value.zero_point) * value.scale
    fitting = []
    for layout, arranged in _layouts(ours, theirs.shape):
        fitting.append((layout, arranged))
        for colours, candidate in [("", arranged), *(("colour channels swapped", y) for y in _other_colours(arranged))]:
            if agree(candidate, theirs, tolerance):
                return Row(name, operator, distance(candidate, theirs), True, _joined(layout, colours))
    if not fitting:
        return Row(name, operator, None, False, f"{describe(ours)} here, {describe(theirs)} there")
    layout, nearest = min(fitting, key=lambda pair: differences(pair[1], theirs).mean())
    note = _joined(layout, _symptom(nearest, theirs, tolerance))
    return Row(name, operator, distance(nearest, theirs), False, note)


def _layouts(x: np.ndarray, shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Each way to give x this shape by moving axes, and by adding or dropping axes of length 1."""
    if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        yield "" if x.shape == shape else f"shaped {list(shape)}", x.reshape(shape)
    lone = x.ndim == len(shape) + 1 and len(x) == 1  # a port may work without a batch axis
    target = (1, *shape) if lone else shape
    orders = [*_LAYOUTS, *permutations(range(x.ndim))] if x.ndim <= 5 else []
    seen = {tuple(axis for axis in range(x.ndim) if x.shape[axis] != 1)}
    for order in (order for order in orders if len(order) == x.ndim and x.transpose(order).shape == target):
        if (moved := tuple(axis for axis in order if x.shape[axis] != 1)) not in seen:
            seen.add(moved)
            yield f"transposed, {_LAYOUTS.get(order, f'axes {order}')}", x.transpose(order).reshape(shape)


def _other_colours(x: np.ndarray) -> list[np.ndarray]:
    """An image with red and blue exchanged, for each axis that could hold its colours."""
    axes = dict.fromkeys(axis for axis in (x.ndim - 3, x.ndim - 1) if x.ndim in (3, 4) and x.shape[axis] in (3, 4))
    return [x.take([2, 1, 0, 3][: x.shape[axis]], axis) for axis in axes]


def _symptom(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> str:
    """A hint at why two arrays differ, if the difference has a known pattern."""
    if agree(np.sort(ours, None), np.sort(theirs, None), tolerance):
        return "the same values in another order"
    wrong = differences(ours, theirs) > allowed_difference(ours, tolerance)
    cores = [wrong[:, :, 1:-1, 1:-1], wrong[:, 1:-1, 1:-1]] if wrong.ndim == 4 else []
    return "only at the border, as after wrong padding" if any(c.size and not c.any() for c in cores) else ""
