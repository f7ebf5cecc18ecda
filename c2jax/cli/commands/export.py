"""`c2jax export`."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from c2jax.cli import options
from c2jax.cli.examples import with_examples
from c2jax.cli.feeds import Feeder
from c2jax.cli.outputs import default_output, require_spare
from c2jax.cli.summary import summarize
from c2jax.cli.terminal import progress, say
from c2jax.errors import FormatError, MissingBlobError, listing
from c2jax.export.caffe2 import export_caffe2, net_files
from c2jax.export.checking import Check
from c2jax.export.onnx import export_onnx
from c2jax.export.onnx.translation import require_converters
from c2jax.export.stablehlo import export_stablehlo, require_traceable
from c2jax.export.subgraphs import Subgraph
from c2jax.export.weights import export_npz, export_safetensors
from c2jax.io.checkpoints import kind_of, load_blobs
from c2jax.io.nets import load_net
from c2jax.model import Model, load_model
from c2jax.values import Value


class Format(StrEnum):
    onnx = "onnx"
    stablehlo = "stablehlo"
    safetensors = "safetensors"
    npz = "npz"
    pb = "pb"
    pbtxt = "pbtxt"
    minidb = "minidb"


_WEIGHTS = {Format.safetensors: export_safetensors, Format.npz: export_npz}
_FOLDERS = Format.pb, Format.pbtxt


def command(
    paths: options.Models,
    to: Annotated[Format | None, Option(help="The format; by default that of --output's extension, or onnx.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="The file or, for pb and pbtxt, the folder.")
    ] = None,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    blobs: options.Blobs = None,
    dynamic: Annotated[
        list[str] | None,
        Option(
            "--dynamic-axes",
            metavar="[NAME=]AXES",
            help="Axes that may vary beside the batch, as in data=2,3 or data=2:height,3:width. Repeatable.",
        ),
    ] = None,
    tolerance: options.Tolerance = None,
    size: options.Size = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    std: options.Std = "1",
    bgr: options.Bgr = False,
    allow: options.Allow = None,
) -> None:
    """Export a model or its weights, and check the result.

    Inputs that --input does not give are random. Nothing is written if the check fails.
    """
    pixels = options.parse_size(size), options.parse_preprocessing(mean, scale, std, bgr)
    to = to or Format.__members__.get(output.suffix[1:].lower() if output else "", Format.onnx)
    if (stated := list(map(_parse_axes, dynamic or ()))) and to not in (Format.onnx, Format.stablehlo):
        raise BadParameter(f"It is for --to onnx and stablehlo, not {to}.", param_hint="--dynamic-axes")
    output = output or default_output(f"model_{to}" if to in _FOLDERS else f"model.{to}")
    sources = [*paths, *(options.parse_input(text)[1] for text in inputs or ())]
    for file in net_files(output, to) if to in _FOLDERS and output.is_dir() else [output]:
        require_spare(file, sources)
    if to in _WEIGHTS:
        if inputs or shapes:
            raise BadParameter(f"--to {to} writes weights alone, and runs nothing.", param_hint="--input, --shape")
        with progress("Exporting the weights"):
            check = _WEIGHTS[to](_weights(paths, blobs, allow or ()), output)
        return _report(output, check)
    with progress("Loading the model"):
        subgraph = Subgraph(model := load_model(*paths, allow=allow or ()), blobs or None)
        fed = Feeder(model.net, model.inputs, model.params, *pixels).read(inputs, shapes)
    if to == Format.stablehlo:
        require_traceable(subgraph)
    try:
        examples = with_examples(model, paths, fed, subgraph.inputs)
    except MissingBlobError:
        if to == Format.onnx:
            require_converters(subgraph, fed)  # no example would help with those
        if fed or to in (Format.onnx, Format.stablehlo):
            raise
        return _report(output, export_caffe2(model, output, None, blobs or None, kind=to))
    with progress("Exporting and checking"):
        if to in (Format.onnx, Format.stablehlo):
            write, axes = export_onnx if to == Format.onnx else export_stablehlo, _by_input(stated, subgraph.inputs)
            check = write(model, output, examples, blobs or None, dynamic_axes=axes, tolerance=tolerance)
        else:
            check = export_caffe2(model, output, examples, blobs or None, kind=to, tolerance=tolerance)
    _report(output, check)


def _parse_axes(text: str) -> tuple[str, dict[int, str]]:
    """The input's name and each axis's, or "" where there is none."""
    name, _, written = text.rpartition("=")
    try:
        return name, {int(axis): label.strip() for axis, _, label in (a.partition(":") for a in written.split(","))}
    except ValueError:
        message = f"{text!r} is not a list of axes such as data=2,3 or data=2:height,3:width."
        raise BadParameter(message, param_hint="--dynamic-axes") from None


def _by_input(stated: Sequence[tuple[str, dict[int, str]]], inputs: Sequence[str]) -> dict[str, dict[int, str]]:
    axes: dict[str, dict[int, str]] = {}
    for name, labels in stated:
        if not name and len(inputs) != 1:
            raise BadParameter(f"Name one of the inputs {listing(inputs)}, as NAME=AXES.", param_hint="--dynamic-axes")
        axes.setdefault(name or inputs[0], {}).update(labels)
    return axes


def _weights(paths: Sequence[Path], blobs: Sequence[str] | None, allow: Sequence[str]) -> Mapping[str, Value]:
    """Of a model, or of an init net or a checkpoint that comes alone."""
    try:
        model = load_model(*paths, allow=allow)
    except FormatError:
        if blobs or summarize(paths).net:
            raise
        return {name: x for path in paths for name, x in _stored(path, allow).items()}
    needed = Subgraph(model, blobs).free if blobs else model.params
    return {name: x for name, x in model.params.items() if name in needed}


def _stored(path: Path, allow: Sequence[str]) -> Mapping[str, Value]:
    if kind_of(path):
        return load_blobs(path)
    init = load_net(path)
    return Model(init, {}, tune=False, allow=allow)({}, outputs=[name for op in init.op for name in op.output])


def _report(output: Path, check: Check) -> None:
    say(f"Wrote {output}")
    say(str(check))
