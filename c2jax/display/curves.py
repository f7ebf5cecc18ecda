"""A training run's curves, as SVG that needs no plotting library and suits light and dark pages."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from c2jax.display.html import escape

_WIDTH, _HEIGHT = 340, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 328, 28, 174
_MOST_POINTS = 120  # more steps than that are averaged
_TRAINING, _EVALUATION = "#4e8fd5", "#e8833a"


def charts(
    history: Mapping[str, np.ndarray], evaluations: Mapping[str, np.ndarray], ends: np.ndarray, best: int | None
) -> str:
    """One for each measure, over the epochs. `ends` counts the steps by the end of each."""
    epochs = np.interp(np.arange(1, ends[-1] + 1), [0, *ends], np.arange(len(ends) + 1))
    pictures = []
    for name in {**history, **evaluations}:
        curves = {_TRAINING: _averaged(epochs, history[name][: len(epochs)])} if name in history else {}
        curves |= (
            {_EVALUATION: np.stack([np.arange(1, len(ends) + 1), evaluations[name]])} if name in evaluations else {}
        )
        pictures.append(_chart(name, {c: xy[:, np.isfinite(xy[1])] for c, xy in curves.items()}, len(ends), best))
    keys = {"training": history and _TRAINING, "evaluation": evaluations and _EVALUATION}
    legend = [f'<span style="color:{colour}">&#9679;</span> {label}' for label, colour in keys.items() if colour]
    return f"<div>{''.join(pictures)}</div><div>{' &#8194; '.join(legend)}</div>"


def _averaged(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    parts = np.array_split(np.stack([xs, ys]), min(len(xs), _MOST_POINTS), axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.stack([part.mean(1) for part in parts], 1)


def _chart(name: str, curves: Mapping[str, np.ndarray], epochs: int, best: int | None) -> str:
    values = np.concatenate([xy[1] for xy in curves.values()])
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    margin = max(0.05 * (high - low), 1e-3 * abs(high)) or 1.0
    low, high = low - margin, high + margin

    def across(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * x / epochs, 1)

    def up(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y - low) / (high - low), 1)

    parts = [_text(_LEFT, 16, name, "start", 'font-weight="bold"'), _text(across(epochs / 2), _HEIGHT - 4, "epoch")]
    for y in _ticks(low, high):
        parts += [_line(_LEFT, up(y), _RIGHT, up(y)), _text(_LEFT - 6, up(y) + 4, f"{y:.5g}", "end")]
    parts += [_text(across(x), _BOTTOM + 16, f"{x:g}") for x in _ticks(0, epochs) if x == int(x)]
    if best:
        parts.append(_line(across(best), _TOP, across(best), _BOTTOM, 'opacity="0.6" stroke-dasharray="3"'))
        parts.append(_text(across(best), _TOP - 2, "best", "end" if best == epochs else "middle", 'opacity="0.6"'))
    for colour, xy in curves.items():
        points = [(across(x), up(y)) for x, y in xy.T]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
        if len(points) <= (40 if colour == _EVALUATION else 1):
            parts += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in points]
    style = 'font-family="sans-serif" font-size="11" fill="currentColor" style="margin-right:1em"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" {style}>{"".join(parts)}</svg>'


def _ticks(low: float, high: float) -> Sequence[float]:
    """Up to six round numbers in a range."""
    if not math.isfinite(high - low):
        return []
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _line(x1: float, y1: float, x2: float, y2: float, style: str = 'opacity="0.15"') -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="currentColor" {style}/>'


def _text(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {style}>{escape(text)}</text>'
