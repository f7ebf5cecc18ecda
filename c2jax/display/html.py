"""HTML for notebooks. Names come from untrusted files, so every cell passes through `escape`."""

import html
from collections.abc import Iterable, Mapping, Sequence

import jax
import numpy as np

from c2jax.values import Value, describe, is_float, is_strings

MOST_ROWS = 1000
_MOST_SHOWN = 4  # elements of a blob
_LEFT = 'style="text-align:left"'


def escape(text: object) -> str:
    """Text that HTML and SVG show as it is. Control characters are spelt out."""
    return html.escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text)))


def panel(title: str, *bodies: str) -> str:
    """A title over pieces of HTML, each of which scrolls if it is long. The classes keep MathJax off any `$`."""
    boxes = "".join(f'<div style="max-height:40em;overflow:auto">{body}</div>' for body in bodies)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>{boxes}</div>'


def folded(summary: str, body: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{body}</details>"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Floats get four digits, and None leaves a cell empty."""

    def line(tag: str, cells: Sequence[object]) -> str:
        texts = ("" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else cell for cell in cells)
        return f"<tr>{''.join(f'<{tag} {_LEFT}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    head = f"<thead>{line('th', headings)}</thead>" if headings else ""
    return f"<table {_LEFT}>{head}<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"


def blob_table(blobs: Mapping[str, Value]) -> str:
    rows = [[name, describe(value), *_summary(value)] for name, value in list(blobs.items())[:MOST_ROWS]]
    rest = [[f"and {len(blobs) - MOST_ROWS:,} more"]] if len(blobs) > MOST_ROWS else []
    return table(["Blob", "Type", "Min", "Mean", "Max", "Values"], rows + rest)


def amount(blobs: Mapping[str, Value]) -> str:
    """Such as "2 blobs, 1,010 values"."""
    return f"{counted(len(blobs), 'blob')}, {counted(sum(getattr(x, 'size', 0) for x in blobs.values()), 'value')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _summary(value: Value) -> list[object]:
    """The least, mean and greatest of the finite elements, then the first few elements or what is wrong."""
    blank: list[object] = [None] * 3
    if isinstance(value, bytes) or is_strings(value):
        return [*blank, _first([value] if isinstance(value, bytes) else value.ravel())]
    if isinstance(value, jax.core.Tracer) or not isinstance(value, jax.Array):
        return [*blank, None]
    if value.is_deleted() or not value.is_fully_addressable:
        return [*blank, "donated" if value.is_deleted() else "on several hosts"]
    x = np.asarray(value).ravel()
    note = _first(x)
    if is_float(x) and not (finite := np.isfinite(x)).all():
        faults = {"NaN": np.isnan(x).sum(), "infinite": np.isinf(x).sum()}
        x, note = x[finite], ", ".join(f"{count:,} {fault}" for fault, count in faults.items() if count)
    return [x.min().item(), float(x.mean(dtype=np.float64)), x.max().item(), note] if x.size else [*blank, note]


def _first(items: Sequence[object] | np.ndarray) -> str:
    shown = [f"{float(x):.4g}" if is_float(x) else str(x)[:40] for x in items[:_MOST_SHOWN]]  # type: ignore[arg-type]
    return ", ".join(shown + ["…"] * (len(items) > _MOST_SHOWN))
