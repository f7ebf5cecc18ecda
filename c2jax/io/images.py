"""Image files as the input of a net."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from c2jax.errors import BlobError, FormatError

# Not all that Pillow opens: for EPS it would start another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_NEARLY_WHITE, _WHITE_IS_ZERO = 224, 0
# Pillow scales these PNGs' pixels, but not the colour that stands for transparent.
_TO_8_BITS: dict[Any, Callable[[Any], Any]] = {
    "L;2": lambda grey: grey * 85,
    "L;4": lambda grey: grey * 17,
    "RGB;16B": lambda colour: tuple(part >> 8 for part in colour),
}


def read_image(path: Path, size: tuple[int, int] | None = None, *, alpha: bool = False) -> Image.Image:
    """An image the right way up, with 8 bits a channel. Unless `alpha` is wanted, it is laid on a background.

    With `size`, a height and a width, it is scaled to cover that, and cut to it around the centre.
    """
    with path.open("rb") as file:
        image = decode_image(file, str(path))
    image = image if alpha else _flattened(path, image)
    if size is None:
        return image
    # Band by band, or Pillow would weight the colours by their alpha.
    return Image.merge(image.mode, [ImageOps.fit(x, size[::-1], Image.Resampling.BILINEAR) for x in image.split()])


def decode_image(file: BinaryIO, name: str) -> Image.Image:
    """An image the right way up, as RGBA with 8 bits a channel. Errors call it `name`."""
    try:
        return _as_rgba(name, Image.open(file, formats=_FORMATS))
    except UnidentifiedImageError:
        raise FormatError(f"{name} is not an image in one of the formats {', '.join(_FORMATS)}.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FormatError(f"{name} cannot be read as an image ({error}). Save or copy it again.") from None


def _as_rgba(name: str, stored: ImageFile.ImageFile) -> Image.Image:
    clear, tags = stored.info.get("transparency"), getattr(stored, "tag_v2", {})
    if stored.format == "PNG" and stored.tile and clear is not None and (scale := _TO_8_BITS.get(stored.tile[0][3])):
        stored.info["transparency"] = scale(clear)
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16") or (image.mode, stored.format) == ("I", "PPM"):  # Pillow would clip these
        deep = np.asarray(image)
        grey = np.round(deep / (2 ** tags.get(ExifTags.Base.BitsPerSample, [16])[0] - 1) * 255)
        grey = 255 - grey if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO else grey
        image = Image.fromarray(np.dstack([grey, 255 * np.not_equal(deep, -1 if clear is None else clear)]).astype("B"))
    elif image.mode in ("I", "F"):
        raise FormatError(f"{name} has 32-bit pixels, whose range is unknown. Save them as a .npy file.")
    return image.convert("RGBA")


def _flattened(path: Path, image: Image.Image) -> Image.Image:
    """The image on white, as on a page, or on black if it is so light that it would vanish on white."""
    opacity = np.asarray(image.getchannel("A"))
    if opacity.min() == 255:
        return image.convert("RGB")
    if not opacity.any():
        raise FormatError(f"{path} is wholly transparent. If its colours are meant, save it without alpha.")
    ink = np.asarray(image)[opacity > opacity.max() // 2, :3]  # the faint edges may hold any colour
    background = Image.new("RGBA", image.size, "black" if ink.min() >= _NEARLY_WHITE else "white")
    return Image.alpha_composite(background, image).convert("RGB")


@dataclass(frozen=True)
class Preprocessing:
    """`(pixel - mean) * scale / std` on pixels from 0 to 255. Each list has one number, or one a channel."""

    mean: Sequence[float] = (0.0,)
    scale: Sequence[float] = (1.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False

    def __call__(self, image: Image.Image, channels: int) -> np.ndarray:
        """An array of height, width and 1, 3 or 4 channels."""
        pixels = np.atleast_3d(np.asarray(image.convert(_MODES[channels]), np.float64))
        if self.bgr and channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        for name, numbers in {"mean": self.mean, "scale": self.scale, "std": self.std}.items():
            if len(numbers) not in (1, channels):
                raise BlobError(
                    f"The {name} has {len(numbers)} numbers, but the model's images have {channels} channel(s). "
                    "Give one number, or one for each channel."
                )
        return ((pixels - self.mean) * self.scale / self.std).astype(np.float32)
