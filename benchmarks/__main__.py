"""Race c2jax against its peers, each in its own process, in turns, after checking that their answers agree.

    python -m benchmarks --caffe2 PYTHON --torch PYTHON            every row on a CPU
    python -m benchmarks gpu                                       those on an NVIDIA GPU
    python -m benchmarks lenet 'resnet50-*' --docs                 some rows, merged into the manual
    python -m benchmarks overhead --docs                           the rows of one table
    python -m benchmarks training --python311 PYTHON --rounds 3    also against c2jax on Python 3.11, briefly
    python -m benchmarks --folder MODEL --inputs X.npz --outputs prob

ONNX Runtime, OpenVINO and PyTorch take part if this Python has them. To choose the cores, run it under `taskset`.
"""

import argparse
import fnmatch
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks import race, report
from benchmarks.engines import cores
from benchmarks.rows import CAFFE2, IDEEP, ONNX_RUNTIME, OPENVINO, PYTHON_311, PYTORCH, ROWS, Field, Row, predicting

DOCS = Path(__file__).parent.parent / "docs"
PEERS = {
    "caffe2": CAFFE2,
    "ideep": IDEEP,
    "onnxruntime": ONNX_RUNTIME,
    "openvino": OPENVINO,
    "torch": PYTORCH,
    "python311": PYTHON_311,
}


def program(name: str) -> str:
    if not (found := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is no program")
    return os.path.abspath(found)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", None, __doc__, None, [], argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("rows", nargs="*", help="tables, or patterns of:\n" + "\n".join(f"{n:19}{r.title}" for n, r in ROWS.items()))
    add("--caffe2", type=program, metavar="PYTHON", help="a Python that has real Caffe2")
    add("--torch", type=program, metavar="PYTHON", help="a Python, 3.10 or later, that has PyTorch")
    add("--openvino", type=program, metavar="PYTHON", help="a Python that has OpenVINO")
    add("--python311", type=program, metavar="PYTHON", help="a Python 3.11 that has c2jax, which races as a peer")
    add("--without", nargs="+", choices=PEERS, default=[], help="peers to leave out")
    add("--rounds", type=int, default=7, help="turns for each contestant (7)")
    add("--burst", type=float, default=0.3, metavar="SECONDS", help="the length of a turn (0.3)")
    add("--models", type=Path, metavar="FOLDER", help="keep the generated models there, for the next run")
    add("--results", type=Path, metavar="JSON", help="a file to merge the results into")
    add("--docs", action="store_true", help="merge into benchmarks/results.json; rewrite the manual's tables and chart")
    add = parser.add_argument_group("a model of your own").add_argument
    add("--folder", type=Path, help="holds two .pb files, one with `init` in its name")
    add("--inputs", type=Path, metavar="NPZ", help="an array for each input")
    add("--outputs", nargs="+", metavar="BLOB", help="what to fetch; the first is compared")
    add("--tolerance", type=float, default=1e-4, help="how far answers may differ, as a share of their norm (1e-4)")
    add("--title", help="its name in the table")
    return parser


def own_row(args: argparse.Namespace) -> dict[str, Row]:
    files, name = (
        {"folder": str(args.folder.resolve()), "inputs": str(args.inputs.resolve())},
        args.folder.resolve().name,
    )
    return {
        name: Row("inference", args.title or name, lambda f: predicting(f, files, args.outputs, None, args.tolerance))
    }


def pythons(args: argparse.Namespace) -> dict[str, str]:
    found = {name: sys.executable for name in ("onnxruntime", "openvino", "torch") if find_spec(name)}
    named = {"ideep": args.caffe2} | {
        name: getattr(args, name) for name in ("caffe2", "openvino", "torch", "python311")
    }
    found |= {name: python for name, python in named.items() if python}
    return {PEERS[name]: python for name, python in found.items() if name not in args.without}


def machine(row: Row) -> str:
    if row.table == "gpu":
        return subprocess.check_output(
            ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"], text=True
        ).strip()
    listing = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", listing)
    features = ", with AVX-512" if "avx512f" in listing else ""
    return f"{name[1] if name else platform.machine()}{features}, on {cores()} of its cores"


def matching(pattern: str) -> list[str]:
    return [name for name, row in ROWS.items() if pattern == row.table or fnmatch.fnmatch(name, pattern)]


def main(argv: list[str] | None = None) -> int:
    args = (cli := parser()).parse_args(argv)
    if stray := [pattern for pattern in args.rows if not matching(pattern)]:
        cli.error(f"there is no row {stray[0]!r}; choose from {', '.join(ROWS)}")
    if args.folder and not (args.inputs and args.outputs):
        cli.error("--folder needs --inputs and --outputs")
    if args.rounds < 1:
        cli.error("--rounds must be at least 1")
    patterns = args.rows or ([] if args.folder else ["inference", "training", "overhead"])
    chosen = {name: ROWS[name] for pattern in patterns for name in matching(pattern)}
    chosen |= own_row(args) if args.folder else {}
    store = args.results or (Path(__file__).with_name("results.json") if args.docs else None)
    results, failed = json.loads(store.read_text()) if store and store.exists() else {}, False
    with tempfile.TemporaryDirectory() as scratch:
        field = Field(pythons(args), (args.models or Path(scratch)).resolve())
        field.scratch.mkdir(parents=True, exist_ok=True)
        for name, row in chosen.items():
            print(f"{row.title} ...", file=sys.stderr)
            rounds = min(args.rounds, row.most_rounds or args.rounds)
            try:
                contestants = race.run(row.race(field), rounds, args.burst)
            except race.RaceError as error:
                print(f"Not measured. {error}", file=sys.stderr)
                failed = True
                continue
            results[name] = {
                "table": row.table,
                "title": row.title,
                "machine": machine(row),
                "contestants": contestants,
            }
            results = {key: results[key] for key in [*ROWS, *results] if key in results}
            if store:
                store.write_text("{\n" + ",\n".join(json.dumps({k: v})[1:-1] for k, v in results.items()) + "\n}\n")
    print(*report.tables(results).values(), sep="\n\n")
    if args.docs:
        report.update_page(DOCS / "performance.md", results)
        if any(row.table in report.CHARTED for row in chosen.values()):
            report.draw(DOCS / "performance.svg", results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
