"""The arguments that several commands share, and how their text is read."""

import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import numpy as np
from jax import ShapeDtypeStruct
from typer import Argument, BadParameter, Option

from c2jax.io.images import Preprocessing
from c2jax.kernels import target
from c2jax.values import DTYPES

Models = Annotated[
    list[Path], Argument(metavar="MODEL", help="A folder, or an init net and a predict net in either order.")
]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A .npy file or an image for one input, or a .npz file of inputs by name. Repeatable.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="[NAME=]DIMS[:DTYPE]", help="An input's shape, as in data=1,3,224,224. Repeatable."),
]
Blobs = Annotated[
    list[str] | None,
    Option("--blob", "-b", metavar="NAME", help="Any blob, in place of the model's outputs. Repeatable."),
]
Tolerance = Annotated[
    float | None,
    Option(min=0, metavar="N", help="How far values may differ, as a share of the blob's largest; usually 0.001."),
]
Allow = Annotated[
    list[str] | None,
    Option("--allow", metavar="OPERATOR", help="Accept this operator, which runs code or touches files. Repeatable."),
]
Device = Annotated[str | None, Option("--device", metavar="NAME", help="Where to run, as in cpu, gpu or gpu:1.")]
Precision = Annotated[target.Precision, Option("--precision", help="Of convolutions and matrix products.")]
Size = Annotated[
    str | None, Option("--size", metavar="HEIGHT[,WIDTH]", help="Scale images to cover this, and crop the centre.")
]
Mean = Annotated[str, Option("--mean", metavar="N[,N,N]", help="Subtract this from pixels, which run from 0 to 255.")]
Scale = Annotated[str, Option("--scale", metavar="N[,N,N]", help="Then multiply them by this, as in 1/255.")]
Std = Annotated[str, Option("--std", metavar="N[,N,N]", help="Then divide them by this.")]
Bgr = Annotated[bool, Option("--bgr", help="Feed blue first. --mean, --scale and --std are then in that order too.")]

_NUMERIC = {dtype.name: dtype for dtype in DTYPES.values() if dtype.kind != "O"}


def parse_preprocessing(mean: str, scale: str, std: str, bgr: bool) -> Preprocessing:
    divisors = _numbers("--std", std)
    if not all(divisors):
        raise BadParameter("pixels cannot be divided by 0.", param_hint="--std")
    return Preprocessing(_numbers("--mean", mean), _numbers("--scale", scale), divisors, bgr)


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    sides = _dims(text)
    if not sides or len(sides) > 2 or not all(0 < side <= 2**15 for side in sides):
        raise BadParameter(f"{text!r} is not a size such as 224 or 480,640.", param_hint="--size")
    return sides[0], sides[-1]


def parse_shape(text: str) -> tuple[str | None, ShapeDtypeStruct]:
    """The blob's name, if there is one, and its shape."""
    name, _, rest = text.rpartition("=")
    written, _, dtype = rest.partition(":")
    if (dims := _dims(written)) is None:
        raise BadParameter(f"{text!r} is not a shape such as data=1,3,224,224 or ids=20:int64.", param_hint="--shape")
    if dtype and dtype not in _NUMERIC:
        raise BadParameter(f"{dtype!r} is not one of {', '.join(_NUMERIC)}.", param_hint="--shape")
    return name or None, ShapeDtypeStruct(dims, _NUMERIC.get(dtype, np.float32))


def parse_input(text: str) -> tuple[str | None, Path]:
    """The blob's name, if there is one, and the file. Either may have "=" in it."""
    cuts = [(text[: sign.start()], Path(text[sign.end() :]).expanduser()) for sign in re.finditer("=", text)]
    readings: list[tuple[str | None, Path]] = [*cuts, (None, Path(text))]
    name, path = next((reading for reading in readings if reading[1].exists()), readings[0])
    return name or None, path


def _dims(text: str) -> tuple[int, ...] | None:
    parts = [part.strip() for part in re.split("[,x]", text.strip("()[], "))]
    return tuple(map(int, parts)) if all(part.isdecimal() and len(part) < 13 for part in parts) else None


def _numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(float(Fraction(part)) for part in text.split(","))
    except (ValueError, ArithmeticError):
        raise BadParameter(f"{text!r} is not a number, or numbers between commas.", param_hint=option) from None
