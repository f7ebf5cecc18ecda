"""One record of an image dataset, as ImageInput's outputs."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError
from PIL import Image

from c2jax.errors import FormatError
from c2jax.io.images import decode_image
from c2jax.io.media import pixels
from c2jax.io.media.batches import Example
from c2jax.io.media.records import LabelType, label, numbers, tensors_in
from c2jax.proto import TensorProto
from c2jax.proto.caffe2_legacy_pb2 import CaffeDatum

# Of Pillow's filters, this is the closest to OpenCV's INTER_AREA, which Caffe2 uses.
_FILTER = Image.Resampling.HAMMING

Box = tuple[int, ...]
"""Top, left, height and width."""


@dataclass(frozen=True)
class Framing:
    """How an image of any size becomes a square of `crop` pixels."""

    crop: int
    box: Box
    sides: range  # one of these becomes the length of the shorter side
    only_enlarge: bool
    warp: bool
    inception: bool
    centered: bool
    mirror: bool

    def __call__(self, image: Image.Image, box: Box, random: np.random.Generator) -> np.ndarray:
        image = _within(image, box or self.box)
        if self.inception and (part := pixels.inception_box(image.height, image.width, random)):
            image, size = _within(image, part), (self.crop, self.crop)
        else:
            size = self._size(image.height, image.width, self.sides[random.integers(len(self.sides))])
        scaled = np.atleast_3d(np.asarray(image.resize(size[::-1], _FILTER)))
        room = pixels.room_around(scaled, self.crop, self.crop)
        top, left = room // 2 if self.centered else random.integers(room + 1)
        square = pixels.cropped(scaled, top, left, self.crop, self.crop)
        return square[:, ::-1] if self.mirror and random.integers(2) else square

    def _size(self, height: int, width: int, side: int) -> tuple[int, int]:
        if self.only_enlarge and min(height, width) >= side:
            return height, width
        return (side, side) if self.warp else pixels.with_short_side(height, width, side)


def _within(image: Image.Image, box: Box) -> Image.Image:
    """As in Caffe2, a box that does not lie within the image is ignored."""
    top, left, height, width = box
    fits = 0 <= top < top + height <= image.height and 0 <= left < left + width <= image.width
    return image.crop((left, top, left + width, top + height)) if fits else image


@dataclass(frozen=True)
class ImageDecoder:
    datum: bool
    label_type: LabelType
    classes: int
    extra_sizes: tuple[int, ...]
    forgiving: bool  # an image that cannot be decoded counts as black
    color: bool
    framing: Framing
    noise: pixels.ColorNoise
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels_first: bool
    dtype: np.dtype

    def __call__(self, record: bytes, random: np.random.Generator) -> Example:
        stored, others, box = _read_datum(record) if self.datum else self._read_tensors(record)
        square = self.framing(self._image(stored), box, random)
        if self.color:
            square = self.noise(square, random)[..., ::-1]
        square = pixels.normalized(square, self.mean, self.std)
        square = np.ascontiguousarray(square.transpose(2, 0, 1) if self.channels_first else square, self.dtype)
        return [output[None] for output in (square, *others)]

    def _read_tensors(self, record: bytes) -> tuple[bytes | np.ndarray, Sequence[np.ndarray], Box]:
        """The image, its label, the further outputs, and perhaps a box, in that order."""
        start = 1 + self.label_type.tensors
        end = start + len(self.extra_sizes)
        protos = tensors_in(record, end, "; for Caffe's Datum records, set use_caffe_datum")
        extras = [numbers(protos[i], f"tensor {i}", size) for i, size in enumerate(self.extra_sizes, start)]
        box = numbers(protos[end], "bounding box", 4).astype(int).tolist() if len(protos) == end + 1 else ()
        return _stored(protos[0]), [label(protos[1:start], self.label_type, self.classes), *extras], tuple(box)

    def _image(self, stored: bytes | np.ndarray) -> Image.Image:
        """Like OpenCV, this drops an alpha channel and keeps the colours under it."""
        mode = "RGB" if self.color else "L"
        if isinstance(stored, np.ndarray):
            return Image.fromarray(stored[..., 0] if stored.shape[2] == 1 else stored[..., 2::-1]).convert(mode)
        try:
            return decode_image(io.BytesIO(stored), "its content").convert(mode)
        except FormatError as error:
            if not self.forgiving:
                raise ValueError(f"{error} To take such images for black, set max_decode_error_ratio=1.0") from None
            logging.getLogger("c2jax").warning("ImageInput takes a record for black: %s", error)
            return Image.new(mode, (self.framing.crop, self.framing.crop))


def _stored(proto: TensorProto) -> bytes | np.ndarray:
    """An image file's bytes, or BGR pixels."""
    if proto.data_type == TensorProto.STRING and len(proto.string_data) == 1:
        return proto.string_data[0]
    if proto.data_type not in (TensorProto.BYTE, TensorProto.UINT8) or len(proto.dims) not in (2, 3):
        kind = TensorProto.DataType.Name(proto.data_type)
        raise ValueError(
            f"its first tensor is {kind} of shape {list(proto.dims)}, but an image is one STRING, or BYTEs with a "
            "height, a width and channels; TensorProtosDBInput reads other tensors"
        )
    height, width, channels = (*proto.dims, 1)[:3]
    return _raw(numbers(proto, "pixels"), height, width, channels).reshape(height, width, channels)


def _read_datum(record: bytes) -> tuple[bytes | np.ndarray, Sequence[np.ndarray], Box]:
    try:
        datum = CaffeDatum.FromString(record)
    except DecodeError:
        datum = CaffeDatum()
    if datum.float_data:
        raise ValueError("its Datum holds float_data, but an image must be bytes")
    if not datum.HasField("data"):
        raise ValueError("it is no Datum with an image; for TensorProtos records, leave out use_caffe_datum")
    labels = [np.array(datum.label, np.int32)]
    if datum.encoded:
        return datum.data, labels, ()
    flat = _raw(np.frombuffer(datum.data, np.uint8), datum.height, datum.width, datum.channels)
    return flat.reshape(datum.channels, datum.height, datum.width).transpose(1, 2, 0), labels, ()


def _raw(flat: np.ndarray, height: int, width: int, channels: int) -> np.ndarray:
    if channels not in (1, 3, 4) or min(height, width) < 1 or flat.size != height * width * channels:
        raise ValueError(
            f"its {flat.size:,} bytes are no raw image of height {height}, width {width} and {channels} channels"
        )
    return flat
