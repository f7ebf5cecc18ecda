"""`c2jax check`."""

from collections.abc import Mapping
from typing import Annotated

from typer import Exit, Option

from c2jax.autodiff.check import check_gradients
from c2jax.cli import options
from c2jax.cli.examples import with_examples
from c2jax.cli.feeds import Feeder
from c2jax.cli.terminal import progress, say
from c2jax.ir.shapes import infer_shapes
from c2jax.model import Model, load_model
from c2jax.values import Value, is_float


def command(
    paths: options.Models,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    wrt: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A blob to vary, in place of all float inputs and parameters. Repeatable."),
    ] = None,
    blobs: options.Blobs = None,
    samples: Annotated[int, Option(min=1, metavar="N", help="Random directions for each blob or group.")] = 2,
    seed: Annotated[int, Option(min=0, metavar="N", help="For the directions and the random inputs.")] = 0,
    size: options.Size = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    std: options.Std = "1",
    bgr: options.Bgr = False,
    allow: options.Allow = None,
) -> None:
    """Check a model's gradients against finite differences.

    Inputs that --input does not give are random. The exit status is 1 if the check fails.
    """
    pixels = options.parse_size(size), options.parse_preprocessing(mean, scale, std, bgr)
    with progress("Loading the model"):
        model = load_model(*paths, allow=allow or ())
        fed = Feeder(model.net, model.inputs, model.params, *pixels).read(inputs, shapes)
    fed = with_examples(model, paths, fed, model.inputs, seed)
    with progress("Checking gradients") as update:
        outputs, workspace = blobs or _float_outputs(model, fed), model.params | fed
        report = check_gradients(
            model.net, workspace, outputs, wrt or None, samples=samples, seed=seed, progress=update
        )
    say(str(report))
    if not report.ok:
        raise Exit(1)


def _float_outputs(model: Model, fed: Mapping[str, Value]) -> list[str]:
    made: dict[str, Value] = {}
    for step in infer_shapes(model.net, model.params | dict(fed)):
        made.update(zip(step.site.outputs, step.outputs, strict=True))
    return [name for name in model.outputs if made.get(name) is None or is_float(made[name])]
