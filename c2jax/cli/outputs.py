"""A command never writes over what it reads, nor over a file that nobody named."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from c2jax.errors import Error

_EXPORTS = ".onnx", ".safetensors", ".stablehlo"


def default_output(name: str) -> Path:
    """The current folder may be untrusted, with a link by this name that leads anywhere."""
    output = Path(name)
    if link := next(filter(Path.is_symlink, [output, Path(f"{name}.data"), *output.glob("*")]), None):
        raise Error(f"{link} is a symbolic link. To write there all the same, give --output {name}.")
    return output


def require_spare(output: Path, sources: Sequence[Path]) -> None:
    if not output.exists():
        output.parent.stat()  # a missing folder is better found before the work than after
        return
    for source in filter(Path.exists, sources):
        # Any file in a model's folder may be one of its nets, except for the results of an earlier run.
        within = source.is_dir() and any(map(output.samefile, filter(Path.exists, source.iterdir())))
        if output.samefile(source) or (within and not _is_result(output)):
            raise Error(f"{output} is among the files that this run reads. Choose another --output.")


def _is_result(file: Path) -> bool:
    return zipfile.is_zipfile(file) or file.suffix.lower() in _EXPORTS
