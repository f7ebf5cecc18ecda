"""Images and filters as a mosaic. Drawing needs matplotlib, which is imported on first use."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from c2jax.errors import Error

Background = Callable[[np.ndarray], Any]


class PatchError(Error, ValueError):
    """An array cannot be shown as a picture."""


def ChannelFirst(arr: np.ndarray) -> np.ndarray:
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: np.ndarray) -> np.ndarray:
    return np.moveaxis(arr, -3, -1)


class PatchVisualizer:
    """Draws patches on the current figure, `gap` pixels apart. Each `Show` method returns the picture that it drew."""

    def __init__(self, gap: int = 1) -> None:
        self.gap = gap

    def get_patch_shape(self, patch: np.ndarray) -> tuple[int, ...]:
        """The shape of a grey or colour picture with these elements. A flat patch is taken to be square."""
        if patch.ndim == 2 or (patch.ndim == 3 and patch.shape[2] == 3):
            return patch.shape
        if patch.ndim == 3 and patch.shape[2] == 1:
            return patch.shape[:2]
        for shape in (math.isqrt(patch.size),) * 2, (*(math.isqrt(patch.size // 3),) * 2, 3):
            if patch.ndim == 1 and math.prod(shape) == patch.size:
                return shape
        raise PatchError(f"A patch of shape {patch.shape} is no picture. Give 1 or 3 channels, or use ShowChannels.")

    def ShowSingle(self, patch: np.ndarray, cmap: Any = None) -> np.ndarray:
        return _show(patch.reshape(self.get_patch_shape(patch)), cmap)

    def ShowMultiple(
        self, patches: np.ndarray, ncols: int | None = None, cmap: Any = None, bg_func: Background = np.mean
    ) -> np.ndarray:
        height, width, *channels = shape = self.get_patch_shape(patches[0])
        ncols = ncols or math.ceil(math.sqrt(len(patches)))
        down, across = height + self.gap, width + self.gap
        size = math.ceil(len(patches) / ncols) * down - self.gap, ncols * across - self.gap
        mosaic = np.full((*size, *channels), bg_func(patches), np.float64)
        for index, patch in enumerate(patches):
            row, column = divmod(index, ncols)
            mosaic[row * down :, column * across :][:height, :width] = patch.reshape(shape)
        _show(mosaic, cmap, interpolation="nearest")
        _pyplot().axis("off")
        return mosaic

    def ShowImages(self, patches: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
        """`ShowMultiple`, with the values stretched to lie between 0 and 1."""
        shifted = patches.astype(np.float64) - patches.min()
        return self.ShowMultiple(shifted / (shifted.max() or 1), *args, **kwargs)

    def ShowChannels(self, patch: np.ndarray, cmap: Any = None, bg_func: Background = np.mean) -> np.ndarray:
        if patch.ndim != 3:
            raise PatchError(f"ShowChannels takes one patch with three axes, not an array of shape {patch.shape}.")
        return self.ShowMultiple(ChannelFirst(patch), cmap=cmap, bg_func=bg_func)


class _Layout:
    """The `Show` methods of a default `PatchVisualizer`, for arrays in one order."""

    def __init__(self, to_channels_last: Callable[[np.ndarray], np.ndarray]) -> None:
        self._to_channels_last = to_channels_last

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("Show"):
            raise AttributeError(name)
        method = getattr(PatchVisualizer(), name)

        def show(patch: np.ndarray, *args: Any, **kwargs: Any) -> None:
            method(self._to_channels_last(patch), *args, **kwargs)

        return show


NHWC, NCHW = _Layout(np.asarray), _Layout(ChannelLast)


def _show(picture: np.ndarray, cmap: Any, **options: Any) -> np.ndarray:
    _pyplot().imshow(picture, cmap="gray" if cmap is None and picture.ndim == 2 else cmap, **options)
    return picture


def _pyplot() -> Any:
    try:
        return import_module("matplotlib.pyplot")
    except ImportError as error:
        raise Error("Showing a picture needs matplotlib. Install it with: pip install 'c2jax[draw]'") from error
