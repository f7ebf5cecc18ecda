"""Text files that name a classifier's classes, one a line."""

from collections.abc import Collection
from pathlib import Path

from c2jax.errors import FormatError


def read_labels(path: Path, counts: Collection[int]) -> list[str]:
    """The labels, of which there must be one of `counts`.

    Blank lines and lines that start with "#" are left out, unless it takes them to reach the count:
    a character recognizer may well have those classes.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8, with one label a line.") from None
    lines = [" ".join(line.split()) for line in text.rstrip().split("\n")]
    labels = [line for line in lines if line and not line.startswith("#")]
    for reading in (labels, lines):
        if labels and len(reading) in counts:
            return reading
    raise FormatError(
        f"{path} has {len(labels)} labels, but the outputs have {' or '.join(map(str, sorted(counts))) or 'no'} "
        "classes. Give one label a line, in the order of the classes, or ask for the blob that holds the scores."
    )
