"""Image files as the input of a net."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from c2jax.errors import BlobError, FormatError

# Not all that Pillow opens: for EPS it would start another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_image(path: Path, size: tuple[int, int] | None = None) -> Image.Image:
    """An image the right way up, with 8 bits a channel.

    With `size`, a height and a width, it is scaled to cover that, and cut to it around the centre.
    """
    with path.open("rb") as file:
        try:
            stored = Image.open(file, formats=_FORMATS)
            image = ImageOps.exif_transpose(stored)
        except UnidentifiedImageError:
            raise FormatError(f"{path} is not an image in one of the formats {', '.join(_FORMATS)}.") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise FormatError(f"{path} cannot be read as an image ({error}). Save or copy it again.") from None
    if image.mode.startswith("I;16") or (image.mode, stored.format) == ("I", "PPM"):  # Pillow would clip these
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise FormatError(f"{path} has 32-bit pixels, whose range is unknown. Save them as a .npy file.")
    image = image.convert("RGBA")
    if size is None:
        return image
    # Band by band, or Pillow would weight the colours by their alpha.
    return Image.merge("RGBA", [ImageOps.fit(band, size[::-1], Image.Resampling.BILINEAR) for band in image.split()])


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
