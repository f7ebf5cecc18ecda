import sys
from unittest.mock import Mock

import numpy as np
import pytest

import c2jax
from c2jax.compat.python.visualize import NCHW, ChannelFirst, ChannelLast, PatchVisualizer


@pytest.fixture(autouse=True)
def pyplot(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", Mock())
    return sys.modules["matplotlib.pyplot"]


def ramp(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


@pytest.mark.parametrize("shape", [(3, 2, 2), (3, 2, 2, 1), (3, 4)])
def test_patches_are_tiled_on_their_mean(shape):
    m = 6.5
    want = [[1, 2, m, 5, 6], [3, 4, m, 7, 8], [m] * 5, [9, 10, m, m, m], [11, 12, m, m, m]]
    assert PatchVisualizer().ShowMultiple(ramp(*shape)).tolist() == want


def test_colour_images_are_stretched():
    mosaic = PatchVisualizer(gap=0).ShowImages(ramp(2, 1, 1, 3))
    np.testing.assert_allclose(mosaic, [[[0, 0.2, 0.4], [0.6, 0.8, 1]]])


def test_channels_first_are_drawn_in_grey(pyplot):
    assert ChannelFirst(ramp(2, 3, 4, 5)).shape == (2, 5, 3, 4) and ChannelLast(ramp(3, 4, 5)).shape == (4, 5, 3)
    NCHW.ShowChannels(ChannelFirst(ramp(1, 2, 3)))
    m, drawn = 3.5, pyplot.imshow.call_args
    assert drawn.args[0].tolist() == [[1, 4, m, 2, 5], [m] * 5, [3, 6, m, m, m]]
    assert drawn.kwargs["cmap"] == "gray"


def test_errors_name_the_cure(monkeypatch):
    with pytest.raises(ValueError, match="1 or 3 channels"):
        PatchVisualizer().ShowSingle(ramp(2, 2, 2))
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(c2jax.Error, match=r"c2jax\[draw\]"):
        PatchVisualizer().ShowSingle(ramp(2, 2))
