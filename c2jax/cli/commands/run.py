"""`c2jax run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
from typer import Option

from c2jax.cli import options
from c2jax.cli.feeds import Feeder
from c2jax.cli.outputs import require_spare
from c2jax.cli.terminal import progress, say, table
from c2jax.errors import MissingBlobError, OperatorError, UnknownOperatorError, listing
from c2jax.export.subgraphs import Subgraph
from c2jax.io.arrays import write_arrays
from c2jax.io.labels import read_labels
from c2jax.model import load_model
from c2jax.values import Value, describe, is_float, is_strings


def command(
    paths: options.Models,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the results to this .npz file.")
    ] = None,
    blobs: options.Blobs = None,
    all_blobs: Annotated[
        bool, Option("--all-blobs", help="The inputs too, and every value on the way to the results.")
    ] = False,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Print the top classes, named by this file's lines.")
    ] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many classes to print.")] = 5,
    device: options.Device = None,
    precision: options.Precision = "float32",
    size: options.Size = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    std: options.Std = "1",
    bgr: options.Bgr = False,
    allow: options.Allow = None,
) -> None:
    """Run a model on arrays or images.

    Without --output or --labels it prints a summary of each result.
    """
    pixels = options.parse_size(size), options.parse_preprocessing(mean, scale, std, bgr)
    files = [options.parse_input(text)[1] for text in inputs or ()]
    if output:
        require_spare(output, [*paths, *files, *([labels] if labels else [])])
    with progress("Loading the model"):
        model = load_model(*paths, device=device, precision=precision, allow=allow or ())
        fed = Feeder(model.net, model.inputs, model.params, *pixels).read(inputs)
    if model.inputs and not fed:
        raise MissingBlobError(f"The model needs {listing(model.inputs)}. Add --input {model.inputs[0]}=FILE.")
    try:
        with progress("Compiling and running"):
            if all_blobs:
                results = Subgraph(model, blobs or None).every_value(fed)
            else:
                results = jax.block_until_ready(model(fed, outputs=blobs or None))
    except OperatorError as error:
        if isinstance(error, UnknownOperatorError):
            raise
        given = ", ".join(f"{name!r} {describe(value)}" for name, value in fed.items())
        hint = "`c2jax inspect` shows a shape that fits; --size sets an image's."
        raise OperatorError(f"{error}\nThe model was given {given}. {hint}") from None
    if output:
        write_arrays(output, results)
        say(f"Wrote {listing(results)} to {output}")
    if labels:
        _print_classes(results, labels, top)
    elif not output:
        table(["Blob", "Type", "Min", "Mean", "Max", "Values"], [_summary(*item) for item in results.items()])


def _summary(name: str, value: Value) -> list[str]:
    if not hasattr(value, "dtype"):
        return [name, describe(value), "", "", "", repr(value)[:60]]
    flat = np.asarray(value).ravel()
    show = "{:.6g}".format if is_float(value) else repr
    first = " ".join([*map(show, flat[:4].tolist()), *(["..."] if flat.size > 4 else [])])
    if not flat.size or is_strings(value):
        return [name, describe(value), "", "", "", first]
    with np.errstate(invalid="ignore"):
        mean = f"{flat.mean(dtype=np.float64):.6g}"
    return [name, describe(value), show(flat.min().item()), mean, show(flat.max().item()), first]


def _print_classes(results: Mapping[str, Value], path: Path, top: int) -> None:
    """Scores have the batch on their first axis, and may have more axes of length 1, as in [N, 1000, 1, 1]."""
    scores = {name: np.atleast_2d(x) for name, x in results.items() if is_float(x) and x.size}
    scores = {name: x.reshape(len(x), -1) for name, x in scores.items()}
    labels = read_labels(path, {x.shape[1] for x in scores.values()})
    rows = [
        [name, item, f"{float(row[index]):.6g}", index, labels[index]]
        for name, batch in scores.items()
        if batch.shape[1] == len(labels)
        for item, row in enumerate(batch)
        for index in np.argsort(-row, kind="stable")[:top]
    ]
    table(["Blob", "Item", "Score", "Class", "Label"], rows)
