"""One record of a video dataset, as VideoInput's outputs."""

import io
import logging
import os
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO

import numpy as np

from c2jax.io.media import pixels
from c2jax.io.media.batches import Example
from c2jax.io.media.frames import Video
from c2jax.io.media.records import LabelType, label, numbers, tensors_in
from c2jax.proto import TensorProto

# Those of Kinetics, for red, green and blue, which the published R(2+1)D models expect.
_MEAN = (0.43216 * 255, 0.394666 * 255, 0.37645 * 255)
_STD = (0.22803 * 255, 0.22145 * 255, 0.216989 * 255)


class Start(IntEnum):
    """Where clips begin: the argument `decode_type`."""

    RANDOM = 0
    EVEN = 1
    STORED = 2


@dataclass(frozen=True)
class ClipFraming:
    """How a video's frames are scaled and cropped. With neither `size` nor `sides` they keep their own size."""

    size: tuple[int, int] | None
    sides: tuple[int, ...]  # one of these becomes the length of the shorter side
    least: tuple[int, int] | None  # a height and a width to cover
    crop: tuple[int, int]
    crops: int
    centered: bool
    mirror: bool

    def scaled(self, height: int, width: int, random: np.random.Generator) -> tuple[int, int]:
        if self.sides:
            return pixels.with_short_side(height, width, int(random.choice(self.sides)))
        if self.least:
            rows, columns = self.least
            return max(rows, height * columns // width), max(columns, width * rows // height)
        return self.size or (height, width)

    def __call__(self, clip: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        room = pixels.room_around(clip, *self.crop)
        corners = np.tile(room // 2 if self.centered or self.crops > 1 else random.integers(room + 1), (self.crops, 1))
        if self.crops > 1:
            corners[:, room.argmax()] = np.linspace(0, room.max(), self.crops)
        crops = [pixels.cropped(clip, top, left, *self.crop) for top, left in corners]
        return [crop[:, :, ::-1] if self.mirror and random.integers(2) else crop for crop in crops]


@dataclass(frozen=True)
class VideoDecoder:
    local_file: bool
    label_type: LabelType
    classes: int
    with_id: bool
    with_start: bool
    start: Start
    clips: int
    length: int
    stride: int
    framing: ClipFraming
    noise: pixels.ColorNoise

    def __call__(self, record: bytes, random: np.random.Generator) -> Example:
        """A record holds the video, its label, then perhaps a start frame, and last perhaps an id."""
        protos = tensors_in(record, 2 + (self.start == Start.STORED) + self.with_id)
        shared = [label(protos[1:2], self.label_type, self.classes)]
        if self.with_id:
            shared.append(numbers(protos[-1], "video id", 1).astype(np.int64).reshape(()))
        stored_start = int(numbers(protos[2], "start frame", 1)[0]) if self.start == Start.STORED else 0
        with self._open(protos[0]) as file:
            video = Video(file)
            starts = self._starts(video.length, stored_start, random)
            wanted = (starts[:, None] + np.arange(self.length) * self.stride).tolist()
            frames = video.read(set().union(*wanted), *self.framing.scaled(video.height, video.width, random))
        crops = [crop for clip in wanted for crop in self.framing(_clip(frames, clip), random)]
        data = np.stack([pixels.normalized(self.noise(crop, random), _MEAN, _STD) for crop in crops])
        outputs = [np.ascontiguousarray(np.moveaxis(data, -1, 1)), *(np.stack([x] * len(crops)) for x in shared)]
        return [*outputs, starts.astype(np.int32).repeat(self.framing.crops)] if self.with_start else outputs

    def _open(self, proto: TensorProto) -> BinaryIO:
        if len(proto.string_data) != 1:
            raise ValueError("its first tensor must be one STRING, a video or the path of one")
        (content,) = proto.string_data
        is_file = os.path.isfile(content)
        if not self.local_file:
            if is_file:
                raise ValueError("it holds the path of a video; set use_local_file")
            return io.BytesIO(content)
        if not is_file:
            raise ValueError(f"use_local_file is set, but there is no file {os.fsdecode(content[:200])!r}")
        try:
            return open(content, "rb")
        except OSError as error:
            raise ValueError(error) from None

    def _starts(self, frames: int, stored: int, random: np.random.Generator) -> np.ndarray:
        if not 0 <= stored < frames:
            raise ValueError(f"its start frame is {stored}, but its video has {frames} frames")
        latest = max(frames - 1 - (self.length - 1) * self.stride, 0)
        match self.start:
            case Start.RANDOM:
                return random.integers(latest + 1, size=self.clips)
            case Start.EVEN:
                return np.linspace(0, latest, self.clips).astype(int)
            case Start.STORED:
                return np.full(self.clips, stored)


def _clip(frames: dict[int, np.ndarray], wanted: list[int]) -> np.ndarray:
    """A dataset of any size has a few videos that are too short, which should not end a training run."""
    if missing := [number for number in wanted if number not in frames]:
        logging.getLogger("c2jax").warning("A video lacks frame %d, so VideoInput repeats an earlier one", missing[0])
    return np.stack([frames[max((n for n in frames if n <= number), default=min(frames))] for number in wanted])
