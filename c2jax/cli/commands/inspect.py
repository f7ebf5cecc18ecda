"""`c2jax inspect`."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from jax import ShapeDtypeStruct
from typer import Argument, BadParameter, Exit, Option

from c2jax.cli import options
from c2jax.cli.examples import input_types
from c2jax.cli.feeds import Feeder
from c2jax.cli.scripts.sources import SUFFIXES, script_files
from c2jax.cli.summary import ModelSummary, summarize
from c2jax.cli.terminal import progress, say, table
from c2jax.display.plan import Plan
from c2jax.errors import FormatError, MissingBlobError, OperatorError, listing
from c2jax.ir.absent import advice
from c2jax.ir.netdefs import all_operators, unknown_operators
from c2jax.ir.shapes import infer_shapes
from c2jax.ir.table import OPERATORS
from c2jax.model import Model, load_model
from c2jax.proto import NetDef
from c2jax.runtime.safety import require_safe, require_within_limits
from c2jax.values import Value, admit

Report = dict[str, Any]


def command(
    paths: Annotated[
        list[Path],
        Argument(metavar="FILE", help="A model's folder or files, or scripts, notebooks or folders of those."),
    ],
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    size: options.Size = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON and nothing else.")] = False,
    with_plan: Annotated[
        bool, Option("--plan", help="Show the graph after the passes, its kernels, and where it is cut.")
    ] = False,
    blobs: options.Blobs = None,
    device: options.Device = None,
    precision: options.Precision = "float32",
    allow: options.Allow = None,
    as_scripts: Annotated[
        bool, Option("--scripts", help="Take the files for scripts, or a folder's scripts in place of its model.")
    ] = False,
) -> None:
    """List a model's inputs, outputs, parameters and operators, or what scripts use that c2jax lacks.

    Nothing is run, except that --plan runs the init net. Only that needs --allow. An input's shape is assumed
    unless --shape or --input gives it. Scripts that need what c2jax lacks give the exit status 1.
    """
    if not with_plan and (blobs or device or precision != "float32"):
        raise BadParameter("--blob, --device and --precision apply only with --plan.")
    with progress("Reading the nets"):
        found = None if as_scripts else _model(paths)
    if found is None:
        if inputs or shapes or size or with_plan:
            raise BadParameter("--input, --shape, --size and --plan apply only to a model, and these are scripts.")
        raise Exit(0 if _inspect_scripts(paths, as_json) else 1)
    with progress("Inferring shapes"):
        require_within_limits([*found.inits, found.net or NetDef()])
        feeder = Feeder(found.net or NetDef(), found.inputs, found.params, options.parse_size(size), shapes_only=True)
        fed = feeder.read(inputs, shapes)
        fed = {name: admit(name, x) if hasattr(x, "flat") else x for name, x in fed.items()}
        report = _report(found, fed, allow or ())
    plan = None
    if with_plan:
        with progress("Planning"):
            inputs_like = _inputs(found, report, fed)
            model = load_model(*paths, device=device, precision=precision, allow=allow or ())
            plan = model.plan(inputs_like, outputs=blobs or None)
    if as_json:
        print(json.dumps(report | ({"plan": asdict(plan)} if plan else {}), indent=2))
    else:
        _print(report, plan)
        if any(path.is_dir() and any(path.glob("[!_]*.py")) for path in paths):
            say("The folder has scripts too. Add --scripts for what they use that c2jax lacks.")


def _model(paths: Sequence[Path]) -> ModelSummary | None:
    """None if these are scripts. A folder that has nets too is a model, even if those are damaged."""
    if any(path.suffix.lower() in SUFFIXES and not path.is_dir() for path in paths):
        if others := [str(path) for path in paths if path.is_file() and path.suffix.lower() not in SUFFIXES]:
            raise BadParameter(f"{others[0]} is no .py or .ipynb file. Inspect a model apart, or add --scripts.")
        return None
    try:
        return summarize(paths)
    except FormatError as error:
        if not all(map(Path.is_dir, paths)) or not script_files(paths):
            raise
        if any(file.suffix in (".pb", ".pbtxt") for path in paths for file in path.iterdir()):
            raise FormatError(f"{error}\nTo inspect the folder's scripts instead, add --scripts.") from None
        return None


def _inspect_scripts(paths: Sequence[Path], as_json: bool) -> bool:
    from c2jax.cli.scripts.report import report  # only now, since it imports all of `caffe2.python`

    for path in paths:
        path.stat()  # raises if it is missing
    if not (files := script_files(paths)):
        raise FormatError(f"There is no .py or .ipynb file in {listing(map(str, paths))}.")
    return report(files, as_json)


def _refusal(nets: Sequence[NetDef], allow: Sequence[str]) -> str | None:
    """Why the commands that run the model would not."""
    try:
        require_safe(nets, allow)
    except OperatorError as error:
        return str(error)
    return None


def _inputs(found: ModelSummary, report: Report, fed: Mapping[str, Value]) -> dict[str, Value]:
    """What to plan for: the inputs that were given, and the shapes that were assumed for the others."""
    if not found.net or (found.kind == "predict net" and found.params):
        raise FormatError("--plan needs a predict net and its weights, since the passes fold those. Name both.")
    others = [blob for blob in report["inputs"] if blob["name"] not in fed]
    if unknown := [blob["name"] for blob in others if blob["shape"] is None]:
        raise MissingBlobError(f"--plan needs the shape of {listing(unknown)}. Add --shape {unknown[0]}=DIMS.")
    return {**fed, **{blob["name"]: ShapeDtypeStruct(blob["shape"], blob["dtype"]) for blob in others}}


def _report(found: ModelSummary, fed: Mapping[str, Value], allow: Sequence[str]) -> Report:
    known = {**found.params, **fed}
    net = found.net or NetDef(name=found.inits[0].name, op=[op for init in found.inits for op in init.op])
    assumed = input_types(net, [name for name in found.inputs if name not in fed], known, found.examples)
    blobs = known | assumed if found.net else {}
    inputs = [_blob(name, blobs.get(name)) | {"assumed": name in assumed} for name in found.inputs]
    parameters = [_blob(name, known[name]) for name in found.params]
    operators, errors = [], list(found.errors) if found.net else []
    for step in infer_shapes(net, dict(blobs)):
        written = list(zip(step.site.outputs, step.outputs, strict=True))
        read = [_blob(name, blobs.get(name)) for name in step.site.inputs]
        operators.append({"type": step.site.type, "inputs": read, "outputs": [_blob(*each) for each in written]})
        errors += [step.error] if step.error else []
        blobs.update(written)
    every_type = {*OPERATORS, *(op.type for op in all_operators(net))}  # this model is never called
    outputs = Model(net, {}, inputs=found.inputs, allow=every_type).outputs if found.net else []
    lacking = sum(map(unknown_operators, [net, *(found.inits if found.net else ())]), Counter[str]())
    return {
        "name": net.name,
        "kind": found.kind,
        "inputs": inputs,
        "outputs": [_blob(name, blobs.get(name)) for name in outputs],
        "parameters": parameters,
        "parameter_count": sum(math.prod(blob["shape"]) for blob in parameters if blob["shape"] is not None),
        "operators": operators,
        "operator_counts": dict(Counter(op.type for op in net.op).most_common()),
        "unsupported": dict(lacking.most_common()),
        "errors": errors,
        "unsafe": _refusal([*found.inits, found.net or NetDef()], allow),
    }


def _blob(name: str, value: Value) -> Report:
    if not hasattr(value, "dtype"):
        return {"name": name, "dtype": None, "shape": None}
    dtype = "string" if value.dtype.kind == "O" else value.dtype.name
    return {"name": name, "dtype": dtype, "shape": list(value.shape)}


def _type(blob: Report) -> str:
    return "?" if blob["shape"] is None else f"{blob['dtype']}[{','.join(map(str, blob['shape']))}]"


def _print(report: Report, plan: Plan | None) -> None:
    """The long tables come first, so that the summary is what stays on the screen."""
    operators, parameters = report["operators"], report["parameters"]
    rows = [
        [
            index,
            op["type"],
            ", ".join(blob["name"] for blob in op["inputs"]),
            ", ".join(f"{blob['name']} {_type(blob)}" for blob in op["outputs"]),
        ]
        for index, op in enumerate(operators)
    ]
    if plan:
        say(str(plan))
    elif report["kind"] != "checkpoint":
        table(["#", "Operator", "Reads", "Writes"], rows)
    if parameters and not plan and report["kind"] != "init net":
        say()
        table(["Parameter", "Type"], [[blob["name"], _type(blob)] for blob in parameters])
    say(f"\n{report['kind'].capitalize()} {report['name']!r}", "bold")
    sized = [blob["shape"] is not None for blob in parameters]
    amount = f", {'' if all(sized) else 'at least '}{report['parameter_count']:,} values" if any(sized) else ""
    counts = ", ".join(f"{count} {op_type}" for op_type, count in report["operator_counts"].items())
    lacking = [f"{count} {name}{advice(name, OPERATORS)}" for name, count in report["unsupported"].items()]
    summary = [
        *(["Input", f"{b['name']} {_type(b)}{' (assumed)' if b['assumed'] else ''}"] for b in report["inputs"]),
        *(["Output", f"{blob['name']} {_type(blob)}"] for blob in report["outputs"]),
        ["Parameters", f"{len(parameters)} blobs{amount}"],
        ["Operators", f"{len(operators)}: {counts}" if operators else "none"],
        *(["Unsupported", line] for line in lacking or ["none"]),
        *(["Unsafe", refusal] for refusal in [report["unsafe"]] if refusal),
        *(["Error", error] for error in report["errors"]),
    ]
    table(["", ""], summary)
    if report["kind"] == "predict net" and parameters:
        say("Name the init net too, for the shapes of the parameters and of all that follows from them.")
    elif any(blob["assumed"] or blob["shape"] is None for blob in report["inputs"]):
        say("The files do not fix the inputs' shapes. Set one with --shape NAME=DIMS or --input NAME=FILE.")
