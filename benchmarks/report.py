"""Results as Markdown tables, and as a chart."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rows import CAFFE2, IDEEP, MODELS, ONNX_RUNTIME, OPENVINO, PYTHON_311, PYTORCH, SCRIPT

Results = Mapping[str, Mapping[str, Any]]  # by row: its table, title, machine and contestants
COLORS = {CAFFE2: "#999999", IDEEP: "#0072b2", ONNX_RUNTIME: "#009e73", OPENVINO: "#cc79a7", PYTORCH: "#d55e00"}
CHARTED = ("inference", "training")


def ratios(row: Mapping[str, Any], over: str, under: str = "c2jax") -> np.ndarray:
    """One contestant's time over another's, round by round."""
    return np.divide(row["contestants"][over]["seconds"], row["contestants"][under]["seconds"])


def tables(results: Results) -> dict[str, str]:
    def rows(table: str) -> list[Mapping[str, Any]]:
        return [row for row in results.values() if row["table"] == table]

    def peers(table: str) -> list[str]:
        return [peer for peer in (*COLORS, PYTHON_311) if any(peer in row["contestants"] for row in rows(table))]

    found = {
        "inference": _speeds(rows("inference"), peers("inference"), _means(results, peers("inference"))),
        "training": _speeds(rows("training"), peers("training")),
        "overhead": _markdown(["Work", "c2jax", "Against", "Which takes", "Times as long"], _costs(rows("overhead"))),
        "footprint": _footprints(results),
        "setup": _setup(row for row in results.values() if row["table"] != "gpu"),
        "gpu": _speeds(rows("gpu"), peers("gpu")),
        "gpu setup": _setup(rows("gpu")),
    }
    return {name: text for name, text in found.items() if text}


def update_page(page: Path, results: Results) -> None:
    """Replace what lies between `<!-- NAME -->` and `<!-- /NAME -->`, for each table."""
    text = page.read_text("utf-8")
    for name, table in tables(results).items():
        before, opening, rest = text.partition(f"<!-- {name} -->\n")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        text = f"{before}{opening}\n{table}\n\n{closing}{after}" if closing else text
    page.write_text(text, "utf-8")


def _speeds(rows: Sequence[Mapping[str, Any]], peers: Sequence[str], more: Iterable[list[str]] = ()) -> str:
    lines = []
    for row in rows:
        entrants = row["contestants"]
        errors = [each["error"] for name, each in entrants.items() if name in peers]
        for own, title in ("c2jax", row["title"]), (SCRIPT, "... through `caffe2.python.workspace`"):
            if own in entrants:
                rivals = entrants.keys() - ({PYTHON_311} if own == SCRIPT else set())
                cells = [_spread(ratios(row, peer, own), mark=True) if peer in rivals else "" for peer in peers]
                error = f"{max(errors):.0e}" if errors and own == "c2jax" else ""
                lines.append([title, _time(entrants[own]["seconds"]), *cells, error])
    return _markdown(["Work", "c2jax", *(f"Over {peer}" for peer in peers), "Answers differ by"], [*lines, *more])


def _means(results: Results, peers: Sequence[str]) -> Iterable[list[str]]:
    for batch in 1, 8:
        rows = [results.get(f"{model}-{batch}", {"contestants": ()}) for model in MODELS]
        means = [
            _spread([np.exp(np.mean([np.log(np.median(ratios(row, peer))) for row in rows]))], mark=True)
            if all(peer in row["contestants"] for row in rows)
            else ""
            for peer in peers
        ]
        if any(means):
            yield [f"Geometric mean in float32, batch {batch}", "", *means, ""]


def _costs(rows: Sequence[Mapping[str, Any]]) -> Iterable[list[str]]:
    for row in rows:
        (_, own), *others = row["contestants"].items()
        lead = [row["title"], _time(own["seconds"])]
        for name, each in others:
            yield [*lead, name, _time(each["seconds"]), _spread(ratios(row, "c2jax", name))]
            lead = ["", ""]


def _footprints(results: Results) -> str:
    rows = {key: row for key, row in results.items() if row["table"] in CHARTED}
    names = [name for name in ("c2jax", SCRIPT, *COLORS) if any(name in row["contestants"] for row in rows.values())]
    # These first answers are single samples. The row `first` measures ResNet-50's over several rounds.
    timed_elsewhere = {"resnet50-1", "bfloat16"} if "first" in results else set()

    def cell(key: str, name: str) -> str:
        if not (each := rows[key]["contestants"].get(name)):
            return ""
        memory = f"{each['peak'] / 1e9:.2f} GB"
        return memory if key in timed_elsewhere else f"{each['first']:.1f} s, {memory}"

    lines = [[row["title"], *(cell(key, name) for name in names)] for key, row in rows.items()]
    return _markdown(["First answer, peak memory", *names], lines)


def _setup(rows: Iterable[Mapping[str, Any]]) -> str:
    facts: dict[str, dict[str, None]] = {}
    for row in rows:
        facts.setdefault("Machine", {})[row["machine"]] = None
        for name, each in row["contestants"].items():
            if name in ("c2jax", PYTHON_311, *COLORS):
                facts.setdefault(name, {})[each["versions"]] = None
            for variable, value in each["environment"].items():
                facts[name][f"`{variable}={value}` for {row['title']}, whose answer was wrong without it"] = None
    return _markdown(["Part", "What was used"], [[name, "; ".join(found)] for name, found in facts.items()])


def _spread(values: Any, mark: bool = False) -> str:
    """The median and the range. With `mark`, a loss is in bold."""
    median = f"{np.median(values):.2f}"
    shown = f"**{median}**" if mark and float(median) < 1 else median
    return f"{shown} ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else shown


def _time(seconds: Sequence[float]) -> str:
    median = float(np.median(seconds))
    scale, unit = (1, "s") if median >= 0.9995 else (1e3, "ms") if median >= 0.9995e-3 else (1e6, "µs")
    return f"{median * scale:.3g} {unit}"


def _markdown(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(re.sub(r"([|<])", r"\\\1", cell) for cell in row) + " |" for row in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]]) if lines[1:] else ""


def draw(path: Path, results: Results) -> None:
    """A bar for each peer in each race, from 1 to its ratio on a log scale, so that losses point left."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [row for row in results.values() if row["table"] in CHARTED and COLORS.keys() & row["contestants"].keys()]
    rows.sort(key=lambda row: row["table"])
    axes = Figure((8, 1.2 + 0.55 * len(rows)), layout="constrained").subplots()
    bars, reach = {}, [0.7, 2.0]
    for place, row in enumerate(rows):
        peers = [peer for peer in COLORS if peer in row["contestants"]]
        for i, peer in enumerate(peers):
            low, median, high = np.percentile(ratios(row, peer), [0, 50, 100])
            y = place + 0.22 * (i - (len(peers) - 1) / 2)
            bars[peer] = axes.barh(y, median - 1, 0.2, left=1, color=COLORS[peer])
            axes.plot([low, high], [y, y], color="black", linewidth=0.7)
            axes.text(max(high, 1) * 1.03, y, f"{median:.2f}", va="center", fontsize=8)
            reach += [low, high]
    ticks = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(rows)), [row["title"] + ", training" * (row["table"] == "training") for row in rows])
    axes.minorticks_off()
    axes.set(xlim=(min(reach) / 1.1, max(reach) * 1.45), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("The peer's time over c2jax's: left of 1x, c2jax loses. Lines span the rounds.", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.legend(bars.values(), bars.keys(), loc="outside upper center", ncols=len(COLORS), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "c2jax"}):
        axes.figure.savefig(path, metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
