"""`c2jax compare`."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from c2jax.cli import options
from c2jax.cli.examples import with_examples
from c2jax.cli.feeds import Feeder
from c2jax.cli.terminal import progress, say
from c2jax.errors import MissingBlobError, OperatorError, listing
from c2jax.export.comparing import compare
from c2jax.export.distance import TOLERANCE
from c2jax.io.arrays import is_numpy_file, read_arrays
from c2jax.model import load_model


def command(
    paths: options.Models,
    other: Annotated[
        Path,
        Option("--with", metavar="FILE", help="The port: a .npz file of its values by blob name, or an ONNX file."),
    ],
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    matches: Annotated[
        list[str] | None, Option("--match", metavar="BLOB=NAME", help="The port's name for a blob. Repeatable.")
    ] = None,
    tolerance: options.Tolerance = None,
    size: options.Size = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    std: options.Std = "1",
    bgr: options.Bgr = False,
    allow: options.Allow = None,
) -> None:
    """Find the first operator at which a port diverges from a model.

    Without --input, the input comes from the .npz file, or is random for an ONNX file. The exit status is 1 if
    any blob differs.
    """
    pixels = options.parse_size(size), options.parse_preprocessing(mean, scale, std, bgr)
    if malformed := [text for text in matches or () if "=" not in text]:
        raise BadParameter(f"{malformed[0]!r} is not a pair such as conv1=features.0.", param_hint="--match")
    names = dict(text.split("=", 1) for text in matches or ())
    recorded = read_arrays(other) if is_numpy_file(other) else None
    if recorded is not None and shapes:
        raise BadParameter(f"the values in {other} come from one input, so give that.", param_hint="--shape")
    with progress("Loading the model"):
        model = load_model(*paths, allow=allow or ())
        fed = Feeder(model.net, model.inputs, model.params, *pixels).read(inputs, shapes)
    borrowed = []
    if isinstance(recorded, dict):
        borrowed = [name for name in model.inputs if name not in fed and names.get(name, name) in recorded]
        fed |= {name: recorded[names.get(name, name)] for name in borrowed}
    if recorded is None:
        fed = with_examples(model, paths, fed, model.inputs)
    elif model.inputs and not fed:
        raise MissingBlobError(f"The model needs {listing(model.inputs)}. Add --input with what the port was given.")
    with progress("Comparing"):
        port = recorded if isinstance(recorded, dict) else other
        try:
            comparison = compare(model, fed, port, names=names, tolerance=TOLERANCE if tolerance is None else tolerance)
        except OperatorError as error:
            if not borrowed:
                raise
            cure = f"If the port's {listing(borrowed)} in {other} has another layout, give the model's with --input."
            raise OperatorError(f"{error}\n{cure}") from None
    say(str(comparison))
    if not comparison.ok:
        raise Exit(1)
