import numpy as np
import pytest
from PIL import Image

import c2jax
from c2jax.proto import TensorProto
from c2jax.proto.caffe2_legacy_pb2 import CaffeDatum
from tests.io.media.records import dataset, encoded, noise, record
from tests.nets import net, op

RGB = noise(8, 8, 3)
BGR, PNG = RGB[..., ::-1], encoded(RGB)


def read(*records, outputs="x label", **arguments):
    arguments = {"batch_size": len(records), "minsize": 8, "crop": 8, "is_test": 1} | arguments
    after = c2jax.run(net(op("ImageInput", "reader", outputs, **arguments)), dataset(*records))
    return [after.fetch(name) for name in outputs.split()]


def raw(pixels):
    return TensorProto(data_type=TensorProto.BYTE, dims=pixels.shape, byte_data=pixels.tobytes())


def datum(**fields):
    return CaffeDatum(label=7, **fields).SerializeToString()


@pytest.mark.parametrize(
    ("stored", "is_datum"),
    [
        (record(PNG, 7), 0),
        (record(raw(BGR), 7), 0),
        (record(raw(np.dstack([BGR, noise(8, 8)])), 7), 0),
        (record(TensorProto(data_type=TensorProto.UINT8, dims=BGR.shape, int32_data=BGR.ravel()), 7), 0),
        (datum(data=PNG, encoded=True), 1),
        (datum(data=BGR.transpose(2, 0, 1).tobytes(), channels=3, height=8, width=8), 1),
    ],
    ids=["encoded", "raw", "raw with alpha", "uint8", "encoded datum", "raw datum"],
)
def test_every_kind_of_record_gives_bgr(stored, is_datum):
    x, label = read(stored, use_caffe_datum=is_datum)
    assert x.dtype == np.float32 and (x == BGR[None]).all()
    assert label.dtype == np.int32 and label.tolist() == [7]
    grey, _ = read(stored, use_caffe_datum=is_datum, color=0)
    np.testing.assert_allclose(grey[0], RGB @ [[0.299], [0.587], [0.114]], atol=0.51)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(RGB), exif=exif)


GREY, PALETTE = RGB[..., :1], Image.fromarray(RGB).quantize(16)


@pytest.mark.parametrize(
    ("image", "want"),
    [
        (encoded(GREY[..., 0]), GREY),
        (raw(GREY[..., 0]), GREY),
        (encoded(GREY[..., 0].astype(np.uint16) * 257), GREY),
        (encoded(PALETTE), np.asarray(PALETTE.convert("RGB"))),
        (encoded(np.dstack([RGB, np.zeros((8, 8), np.uint8)])), RGB),
        (encoded(Image.new("CMYK", (8, 8), (0, 255, 55, 0)), "JPEG", quality=100), np.array([255, 0, 200])),
        (turned(), RGB),
    ],
    ids=["grey", "raw grey", "16 bits", "palette", "alpha", "cmyk", "exif"],
)
def test_images_as_they_are_really_saved(image, want):
    x, _ = read(record(image, 0))
    np.testing.assert_allclose(x[0, ..., ::-1], np.broadcast_to(want, (8, 8, 3)), atol=1)


def test_boxes_come_before_the_central_crop_and_one_that_does_not_fit_is_ignored():
    image = noise(20, 31, 3)
    png = encoded(image)
    default = {"bounding_ymin": 2, "bounding_xmin": 3, "bounding_height": 10, "bounding_width": 13}
    x, _ = read(record(png, 0), record(png, 0, [9, 1, 8, 8]), record(png, 0, [15, 0, 8, 8]), **default)
    assert (x[..., ::-1] == [image[3:11, 5:13], image[9:17, 1:9], image[6:14, 11:19]]).all()


@pytest.mark.parametrize(
    ("size", "arguments", "columns"),
    [
        ((32, 64), {"minsize": -1, "scale": 8}, (0.25, 0.75)),
        ((32, 64), {"minsize": -1, "scale": 16}, (0.375, 0.625)),
        ((32, 64), {"minsize": -1, "scale": 8, "warp": 1}, (0, 1)),
        ((32, 64), {"random_scale": [16, 16]}, (0.375, 0.625)),
        ((32, 64), {}, (0.4375, 0.5625)),
        ((6, 24), {}, (0.375, 0.625)),
    ],
)
def test_scaling_decides_what_the_crop_shows(size, arguments, columns):
    ramp = np.broadcast_to((np.arange(size[1]) + 0.5) / size[1] * 255, size).round().astype(np.uint8)
    x, _ = read(record(encoded(ramp), 0), **arguments)
    np.testing.assert_allclose(x[0, 4, :, 0], np.linspace(*columns, 17)[1::2] * 255, atol=2.5)


def test_means_and_layout():
    (x, _), want = read(record(PNG, 0), mean=9.0, mean_per_channel=[1.0, 2, 3], std=2.0), (BGR - [1.0, 2, 3]) / 2
    assert (x[0] == want).all()
    x, _ = read(record(PNG, 0), mean=9.0, std_per_channel=[1.0, 2, 4], use_gpu_transform=1, output_type="float16")
    assert x.dtype == np.float16 and (x[0] == ((BGR - 9.0) / [1, 2, 4]).transpose(2, 0, 1)).all()


@pytest.mark.parametrize(
    ("label_type", "stored", "want"),
    [
        (0, [2.5], np.float32(2.5)),
        (1, [[0, 2]], np.int32([1, 0, 1])),
        (1, [[]], np.int32([0, 0, 0])),
        (1, [[1.0]], np.float32([0, 1, 0])),
        (2, [[4, 5, 6]], np.int32([4, 5, 6])),
        (3, [[2, 0], [0.5, 3.0]], np.float32([3, 0, 0.5])),
        (4, [2, 0.5], np.int32(2)),
        (5, [[0.5, 1.0, 2.0]], np.float32([0.5, 1, 2])),
    ],
)
def test_labels_and_further_outputs(label_type, stored, want):
    stored = record(encoded(noise(9, 9, 3)), *stored, [1.5, 2.5], np.int64(2**40), [1, 1, 8, 8])
    x, label, pair, wide = read(stored, outputs="x y a b", label_type=label_type, num_labels=3, output_sizes=[2, 1])
    np.testing.assert_array_equal(label, want[None], strict=True)
    assert pair.tolist() == [[1.5, 2.5]] and wide.tolist() == [[2**40]]
    assert (x[0, ..., ::-1] == noise(9, 9, 3)[1:, 1:]).all()


def test_training_draws_every_crop_and_both_sides_and_testing_draws_nothing():
    image = noise(9, 10, 3)
    crops = [image[top : top + 8, left : left + 8, ::-1] for top in range(2) for left in range(3)]
    x, _ = read(record(encoded(image), 0), batch_size=120, mirror=1, is_test=0)
    assert {y.astype(np.uint8).tobytes() for y in x} == {y[:, ::s].tobytes() for y in crops for s in (1, -1)}
    x, _ = read(
        record(encoded(image), 0), batch_size=9, mirror=1, scale_jitter_type=1, color_jitter=1, color_lighting=1
    )
    assert (x == crops[1]).all()


def test_inception_crops_and_random_scales_vary_the_zoom():
    ramp = record(encoded(np.tile(np.arange(0, 256, 4, dtype=np.uint8), (64, 1))), 0)
    for arguments, least, most in [({"scale_jitter_type": 1}, 0.3, 1), ({"random_scale": [8, 16]}, 0.5, 1)]:
        x, _ = read(ramp, batch_size=100, is_test=0, **arguments)
        shares = np.ptp(x, axis=(1, 2, 3)) / 224
        assert shares.min() == pytest.approx(least, abs=0.08) and shares.max() == pytest.approx(most, abs=0.05)


def test_each_change_of_colour_keeps_what_it_should():
    def varied(**arguments):
        off = {"img_saturation": 0.0, "img_brightness": 0.0, "img_contrast": 0.0}
        return read(record(PNG, 0), batch_size=50, is_test=0, color_jitter=1, **off | arguments)[0]

    luma = BGR @ [[0.114], [0.587], [0.299]]
    for name, fixed in {"img_saturation": luma, "img_brightness": 0.0, "img_contrast": luma.mean()}.items():
        x = varied(**{name: 0.4}) - fixed
        shares = x.std(axis=(1, 2, 3), keepdims=True) / (BGR - fixed).std()
        np.testing.assert_allclose(x, shares * (BGR - fixed), atol=0.01)
        assert 0.6 <= shares.min() < 0.7 and 1.3 < shares.max() <= 1.4
    shift = varied(color_lighting=1) - BGR
    assert np.ptp(shift, axis=(1, 2)).max() < 1e-3 and shift.std() == pytest.approx(3.2, abs=0.8)


JPEG = encoded(noise(64, 64, 3), "JPEG")


@pytest.mark.parametrize(
    ("stored", "arguments", "cause"),
    [
        (record(JPEG[:-900], 0), {}, "record b'001' of .*data cannot be used.*truncated.*max_decode_error_ratio"),
        (record(b"<html>", 0), {}, "not an image"),
        (record(PNG), {}, "1 of the 2 tensors"),
        (record(PNG, [1, 2]), {}, "2 numbers for its label, not 1"),
        (record(PNG, b"cat"), {}, "text where its label"),
        (record(PNG, TensorProto(int32_data=[1])), {}, "data_type of its label is FLOAT"),
        (record(PNG, 1.0), {}, r"gives float32\[1\], but its batch began with int32"),
        (record(PNG, 3), {"label_type": 1, "num_labels": 3}, "label 3 is not among the 3 classes"),
        (record([1.0], 0), {}, "TensorProtosDBInput reads other tensors"),
        (record(raw(BGR.transpose(2, 0, 1)), 0), {}, "height 3, width 8 and 8 channels"),
        (datum(data=PNG, encoded=True), {}, "set use_caffe_datum"),
        (b"", {"use_caffe_datum": 1}, "leave out use_caffe_datum"),
        (b"", {"scale": 8}, "either scale or minsize"),
        (b"", {"crop": 9}, "cannot crop 9 pixels"),
        (b"", {"batch_size": 0}, "'batch_size' must be positive"),
        (b"", {"label_type": 2}, "needs num_labels"),
        (b"", {"label_type": 6}, "between 0 and 5"),
        (b"", {"bounding_ymin": 0}, "all four"),
        (b"", {"mean_per_channel": [1.0, 2.0]}, "2 numbers for 3 channels"),
        (b"", {"std": 0.0}, "std of 0"),
        (b"", {"output_sizes": [1]}, "an output for each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(stored, arguments, cause):
    with pytest.raises(c2jax.Error, match=cause):
        read(record(PNG, 0), stored, **arguments)


def test_bad_images_can_be_taken_for_black(caplog):
    x, label = read(record(PNG, 1), record(JPEG[:-900], 2), max_decode_error_ratio=1.0)
    assert (x[0] == BGR).all() and not x[1].any() and label.tolist() == [1, 2] and "truncated" in caplog.text
