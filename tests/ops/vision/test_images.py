import numpy as np
import pytest

from c2jax import ops
from c2jax.errors import OperatorError

X = np.arange(1, 7, dtype=np.float32).reshape(1, 1, 2, 3)


def test_separate_pads_count_only_when_all_four_are_given_and_pad_is_not():
    sides = {"pad_t": 1, "pad_l": 0, "pad_b": 0, "pad_r": 2}
    assert ops.pad_image(X, **sides).shape == (1, 1, 3, 5)
    assert ops.pad_image(X, pad=1, **sides).shape == (1, 1, 4, 5)
    assert ops.pad_image(X, pad_t=1).shape == X.shape


def test_reflection_sees_the_pixels_that_a_crop_removes():
    assert ops.pad_image(X, pads=[0, -2, 0, 2], mode="reflect").ravel().tolist() == [3, 2, 1, 6, 5, 4]


@pytest.mark.parametrize("resize", [ops.resize_nearest, ops.upsample_bilinear])
def test_sizes_are_rounded_in_float32(resize):
    image = np.zeros((0, 1, 10, 10), np.float32)
    assert resize(image, np.array([2.3, 0.7], np.float32)).shape == (0, 1, 23, 7)
    assert resize(X, width_scale=0.1).shape == (1, 1, 2, 0)


def test_the_nearest_pixel_is_found_in_float32():
    row = np.arange(1, 31, dtype=np.float32).reshape(1, 1, 1, 30)
    assert ops.resize_nearest(row, width_scale=0.3).ravel().tolist() == [1, 4, 7, 11, 14, 17, 21, 24, 27]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.channel_shuffle(X, group=2), "must divide"),
        (lambda: ops.pad_image(X, legacy_pad=2), "explicit pads"),
        (lambda: ops.pad_image(X, pad=2, mode="reflect"), "reflect more"),
        (lambda: ops.pad_image(X, pad=-1), "leave nothing"),
        (lambda: ops.resize_nearest(X, width_scale=0.0), "must be positive"),
        (lambda: ops.upsample_bilinear(X[0]), "4 dimensions"),
        (lambda: ops.space_to_batch(X), "must divide"),
        (lambda: ops.batch_to_space(X), "must divide"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(OperatorError, match=message):
        call()


def test_spatial_narrow_as_refuses_other_channels():
    with pytest.raises(OperatorError, match="2 and 3 channels"):
        ops.spatial_narrow_as(np.zeros((1, 2, 4, 4)), np.zeros((1, 3, 2, 2)))
