"""Crops and changes of colour. Pixels run from 0 to 255 with the channels last, in an image or in a stack of frames."""

from dataclasses import dataclass

import numpy as np

_LUMA = np.float32([0.299, 0.587, 0.114])
# The principal components of ImageNet's RGB pixels, each a row that is scaled by its eigenvalue, as AlexNet uses them.
_LIGHTING = np.float32([[-0.5675, -0.5808, -0.5836], [0.7192, -0.0045, -0.6948], [0.4009, -0.8140, 0.4203]])
_LIGHTING *= np.float32([[0.2175], [0.0188], [0.0045]]) * 255


def with_short_side(height: int, width: int, side: int) -> tuple[int, int]:
    shorter = min(height, width)
    return height * side // shorter, width * side // shorter


def room_around(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """The rows and columns that a crop of this size leaves out."""
    rows, columns = pixels.shape[-3:-1]
    if rows < height or columns < width:
        raise ValueError(f"it is {rows} by {columns} pixels, too few for a crop of {height} by {width}; scale it up")
    return np.array([rows - height, columns - width])


def cropped(pixels: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    return pixels[..., top : top + height, left : left + width, :]


def inception_box(height: int, width: int, random: np.random.Generator) -> tuple[int, int, int, int] | None:
    """Top, left, height and width of 8% to all of the area, with an aspect of 3:4 to 4:3. None if ten draws miss."""
    for _ in range(10):
        area, aspect = random.uniform(0.08, 1) * height * width, random.uniform(3 / 4, 4 / 3)
        rows, columns = int((area / aspect) ** 0.5), int((area * aspect) ** 0.5)
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.integers([height - rows + 1, width - columns + 1]).tolist()
            return top, left, rows, columns
    return None


@dataclass(frozen=True)
class ColorNoise:
    """Each of the first three scales its quality by up to that share. `lighting` is a standard deviation."""

    saturation: float = 0
    brightness: float = 0
    contrast: float = 0
    lighting: float = 0

    def __call__(self, rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
        blends = [
            (self.saturation, lambda x: (x @ _LUMA)[..., None]),
            (self.brightness, lambda x: 0),
            (self.contrast, lambda x: (x @ _LUMA).mean()),
        ]
        for most, without in (blends[i] for i in random.permutation(len(blends))):
            if most:
                share = 1 + random.uniform(-most, most)
                rgb = np.float32(share) * rgb + np.float32(1 - share) * without(rgb)
        if self.lighting:
            rgb = rgb + random.normal(0, self.lighting, 3).astype(np.float32) @ _LIGHTING
        return rgb


def normalized(pixels: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...]) -> np.ndarray:
    return (pixels - np.array(mean, np.float32)) / np.array(std, np.float32)
