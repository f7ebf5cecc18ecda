"""From `--input` and `--shape` to blobs by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jax import ShapeDtypeStruct

from c2jax.cli.options import parse_input, parse_shape
from c2jax.errors import BlobError, FormatError, MissingBlobError, listing, near
from c2jax.io.arrays import is_numpy_file, read_arrays
from c2jax.io.images import Preprocessing, read_image
from c2jax.ir.input_shapes import image_layout
from c2jax.ir.netdefs import free_blobs
from c2jax.proto import NetDef
from c2jax.values import Value


@dataclass(frozen=True)
class Feeder:
    """Reads inputs for one net, whose weights or their shapes are `params`."""

    net: NetDef
    inputs: Sequence[str]
    params: Mapping[str, Value]
    size: tuple[int, int] | None = None
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    shapes_only: bool = False  # if no result depends on the values, so that float64 may be rounded

    def read(self, files: Sequence[str] | None, shapes: Sequence[str] | None = None) -> dict[str, Value]:
        """An array or a `ShapeDtypeStruct` for each blob given. Several images for one blob make a batch."""
        given: list[tuple[str, Value]] = []
        images: dict[str, list[Path]] = {}
        for name, path in map(parse_input, files or ()):
            if is_numpy_file(path):
                given += self._arrays(name, path)
            else:
                images.setdefault(self._blob(name, str(path)), []).append(path)
        if not images and (self.size or self.preprocessing != Preprocessing()):
            raise BlobError("--size, --mean, --scale, --std and --bgr apply to images only, and no input is one.")
        given += [(name, self._batch(name, paths)) for name, paths in images.items()]
        given += [(self._blob(parse_shape(text)[0], text), parse_shape(text)[1]) for text in shapes or ()]
        fed: dict[str, Value] = {}
        for name, value in given:
            if name in fed:
                raise BlobError(f"Input {name!r} is given twice. Leave one out.")
            fed[name] = value if isinstance(value, ShapeDtypeStruct) else self._narrowed(value)
        return fed

    def _arrays(self, name: str | None, path: Path) -> Iterator[tuple[str, np.ndarray]]:
        arrays = read_arrays(path)
        if isinstance(arrays, np.ndarray):
            yield self._blob(name, str(path)), arrays
        elif len(arrays) == 1 and (name or "arr_0" in arrays):  # numpy.savez's name for an array without one
            yield self._blob(name, str(path)), next(iter(arrays.values()))
        elif name and name not in arrays:
            raise MissingBlobError(f"{path} has no array {name!r}{near(name, arrays)}. It holds {listing(arrays)}.")
        else:
            yield from ((self._blob(key, str(path)), arrays[key]) for key in ([name] if name else arrays))

    def _batch(self, name: str, paths: Sequence[Path]) -> np.ndarray:
        try:
            height, width = self.size or read_image(paths[0], alpha=True).size[::-1]
            channels, last, dtype = image_layout(self.net, name, self.params, height, width)
            images = [read_image(path, self.size, alpha=channels == 4) for path in paths]
        except FormatError as error:
            raise FormatError(f"{error} An input is a .npy file, a .npz file or an image.") from None
        if len({image.size for image in images}) > 1:
            raise BlobError(f"The images for {name!r} differ in size, so they make no batch. Give --size.")
        batch = np.stack([self.preprocessing(image, channels) for image in images])
        if dtype is np.uint8 and not np.array_equal(batch, batch.clip(0, 255).round()):
            raise BlobError(f"Input {name!r} takes pixels as bytes. Leave out --mean, --scale and --std.")
        return (batch if last else np.moveaxis(batch, -1, 1)).astype(dtype)

    def _blob(self, name: str | None, source: str) -> str:
        if name is None and len(self.inputs) != 1:
            raise BlobError(
                f"The model's inputs are {listing(self.inputs)}. Say which one {source} is for: NAME={source}"
            )
        if name is not None and name not in {*free_blobs(self.net), *self.net.external_input, *self.params}:
            raise MissingBlobError(
                f"{source} is for {name!r}, but the model has no such input{near(name, self.inputs)}. "
                f"Its inputs are {listing(self.inputs)}."
            )
        return self.inputs[0] if name is None else name

    def _narrowed(self, array: np.ndarray) -> np.ndarray:
        """A `Model` rounds float64 where it meets float32. The shapes that are traced for a net do not."""
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        wide = any(getattr(value, "dtype", None) == np.float64 for value in self.params.values())
        return array.astype(np.float32) if self.shapes_only and array.dtype == np.float64 and not wide else array
