"""The operators that read batches of images and video clips from a database."""

from collections.abc import Sequence
from enum import IntEnum
from typing import TypeVar

import numpy as np
from jax import Array

from c2jax.io.media.batches import Batch, Reader, next_batch
from c2jax.io.media.frames import require_av
from c2jax.io.media.images import Framing, ImageDecoder
from c2jax.io.media.pixels import ColorNoise
from c2jax.io.media.records import LabelType
from c2jax.io.media.videos import ClipFraming, Start, VideoDecoder
from c2jax.io.operators.datasets import create_db
from c2jax.ops.checks import require
from c2jax.ops.registry import operator
from c2jax.ops.tensors import dtype_of
from c2jax.values import describe

E = TypeVar("E", bound=IntEnum)

# A net that names a `db` in place of a reader keeps its place in the blob that `resumes` names.
_reads = {"host": True, "unsafe": True, "differentiable": False, "random": True, "updates": ("reader",)}


@operator("ImageInput", resumes="{}_reader", **_reads)
def image_input(
    reader: Reader | None = None,
    *,
    key: Array,
    batch_size: int,
    crop: int,
    scale: int = -1,
    minsize: int = -1,
    random_scale: Sequence[int] = (-1, -1),
    warp: bool = False,
    scale_jitter_type: int = 0,
    mirror: bool = False,
    is_test: bool = False,
    bounding_ymin: int = -1,
    bounding_xmin: int = -1,
    bounding_height: int = -1,
    bounding_width: int = -1,
    color: bool = True,
    color_jitter: bool = False,
    img_saturation: float = 0.4,
    img_brightness: float = 0.4,
    img_contrast: float = 0.4,
    color_lighting: bool = False,
    color_lighting_std: float = 0.1,
    mean: float = 0.0,
    std: float = 1.0,
    mean_per_channel: Sequence[float] = (),
    std_per_channel: Sequence[float] = (),
    use_caffe_datum: bool = False,
    label_type: int = 0,
    num_labels: int = 0,
    output_sizes: Sequence[int] = (),
    use_gpu_transform: bool = False,
    output_type: int | str = "float",
    decode_threads: int = 4,
    max_decode_error_ratio: float = 0.0,
    db: str = "",
    db_type: str = "leveldb",
    num_outputs: int = 2,
) -> Batch:
    """The next `batch_size` images, scaled, cropped and normalized, as BGR in NHWC, and then their labels."""
    _require_positive(batch_size=batch_size, crop=crop, decode_threads=decode_threads)
    box = (bounding_ymin, bounding_xmin, bounding_height, bounding_width)
    require(min(box) >= 0 or max(box) < 0, "it takes all four bounding_* arguments or none")
    require(scale_jitter_type in (0, 1), "scale_jitter_type must be 0 or 1, not {}", scale_jitter_type)
    require(max_decode_error_ratio in (0, 1), "max_decode_error_ratio must be 0, to refuse bad images, or 1")
    labels, extra_sizes = _choice("label_type", LabelType, label_type), tuple(output_sizes) or (1,) * (num_outputs - 2)
    require(labels.is_single or num_labels > 0, "label_type {} needs num_labels", label_type)
    require(
        len(extra_sizes) == num_outputs - 2, "it has images and labels, and then an output for each of output_sizes"
    )
    require(not (use_caffe_datum and (labels or extra_sizes)), "a Datum holds only an image and a single label")
    dtype = dtype_of(output_type if use_gpu_transform else "float")
    require(dtype in (np.float32, np.float16), "output_type must be float or float16, not {}", dtype)
    std_per_channel = _per_channel("std", std_per_channel or [std], color)
    require(all(std_per_channel), "it cannot divide by a std of 0")

    training = not is_test
    sides, only_enlarge = _short_sides(scale, minsize, random_scale)
    require(sides[0] >= crop, "it cannot crop {} pixels from a side that is scaled to {}", crop, sides[0])
    jitter = (img_saturation, img_brightness, img_contrast) if color_jitter and training else (0.0, 0.0, 0.0)
    decoder = ImageDecoder(
        datum=use_caffe_datum,
        label_type=labels,
        classes=num_labels,
        extra_sizes=extra_sizes,
        forgiving=bool(max_decode_error_ratio),
        color=color,
        framing=Framing(
            crop=crop,
            box=box,
            sides=sides,
            only_enlarge=only_enlarge,
            warp=warp,
            inception=training and scale_jitter_type == 1,
            centered=is_test,
            mirror=training and mirror,
        ),
        noise=ColorNoise(*jitter, color_lighting_std if color_lighting and training else 0),
        mean=_per_channel("mean", mean_per_channel or [mean], color),
        std=std_per_channel,
        channels_first=use_gpu_transform,
        dtype=dtype,
    )
    return next_batch(_reader(reader, db, db_type), key, decoder, batch_size, decode_threads)


def _short_sides(scale: int, minsize: int, random_scale: Sequence[int]) -> tuple[range, bool]:
    """The lengths that an image's shorter side may be given, and whether a longer one stays as it is."""
    require(len(random_scale) == 2, "random_scale must hold a least and a greatest length")
    least, most = random_scale
    if min(least, most) > 0:
        require(least <= most, "random_scale must hold the least length first")
        return range(least, most + 1), False
    require((scale > 0) != (minsize > 0), "it needs either scale or minsize")
    return range(max(scale, minsize), max(scale, minsize) + 1), minsize > 0


def _per_channel(name: str, values: Sequence[float], color: bool) -> tuple[float, ...]:
    channels = 3 if color else 1
    require(len(values) in (1, channels), "{}_per_channel has {} numbers for {} channels", name, len(values), channels)
    return tuple(values)


@operator("VideoInput", **_reads)
def video_input(
    reader: Reader,
    *,
    key: Array,
    batch_size: int,
    length_rgb: int = 0,
    sampling_rate_rgb: int = 1,
    decode_type: int = 0,
    clip_per_video: int = 1,
    video_res_type: int = 0,
    scale_h: int = 0,
    scale_w: int = 0,
    short_edge: int = 0,
    jitter_scales: Sequence[int] = (),
    height_min: int = 0,
    width_min: int = 0,
    crop_size: int = 0,
    crop_height: int = 0,
    crop_width: int = 0,
    crop_per_clip: int = 1,
    random_crop: bool = True,
    random_mirror: bool = True,
    color_jitter: bool = False,
    img_saturation: float = 0.4,
    img_brightness: float = 0.4,
    img_contrast: float = 0.4,
    color_lighting: bool = False,
    color_lighting_std: float = 0.1,
    do_multi_label: bool = False,
    num_of_class: int = 0,
    get_video_id: bool = False,
    get_start_frame: bool = False,
    use_local_file: bool = False,
    num_decode_threads: int = 4,
    get_rgb: bool = True,
    get_optical_flow: bool = False,
    get_logmels: bool = False,
    multi_crop_count: int = 1,
) -> Batch:
    """Clips from the next `batch_size` videos, scaled, cropped and normalized, as RGB in NCTHW, and their labels."""
    require(
        get_rgb and not get_optical_flow, "c2jax gives RGB clips only; compute optical flow beforehand, and feed it"
    )
    require(not get_logmels, "c2jax gives RGB clips only; compute the spectrograms beforehand, and feed them")
    require(multi_crop_count == 1, "c2jax lacks multi_crop_count; crop_per_clip=3 gives three crops")
    require(crop_per_clip in (1, 3), "c2jax has 1 or 3 for crop_per_clip, not {}", crop_per_clip)
    crop = (crop_height or crop_size, crop_width or crop_size)
    _require_positive(batch_size=batch_size, length_rgb=length_rgb, sampling_rate_rgb=sampling_rate_rgb)
    _require_positive(clip_per_video=clip_per_video, crop_size=min(crop), num_decode_threads=num_decode_threads)
    require(num_of_class > 0 or not do_multi_label, "do_multi_label needs num_of_class")
    require(video_res_type in (0, 1, 2), "video_res_type must be 0, 1 or 2, not {}", video_res_type)
    size = (scale_h, scale_w) if video_res_type == 0 else None
    least = (height_min, width_min) if video_res_type == 1 and (height_min or width_min) else None
    sides = tuple(jitter_scales or [short_edge]) if video_res_type == 1 and not least else ()
    smallest = size or least or (min(sides or [max(crop)]),) * 2
    require(
        min(smallest) >= min(crop),
        "it cannot crop {} by {} pixels from frames that are scaled to {} by {}; set {}",
        *crop,
        *smallest,
        "scale_h and scale_w" if size else "height_min and width_min" if least else "short_edge or jitter_scales",
    )
    require_av()
    jitter = (img_saturation, img_brightness, img_contrast) if color_jitter else (0.0, 0.0, 0.0)
    decoder = VideoDecoder(
        local_file=use_local_file,
        label_type=LabelType.SPARSE if do_multi_label else LabelType.SINGLE,
        classes=num_of_class,
        with_id=get_video_id,
        with_start=get_start_frame,
        start=_choice("decode_type", Start, decode_type),
        clips=clip_per_video,
        length=length_rgb,
        stride=sampling_rate_rgb,
        framing=ClipFraming(size, sides, least, crop, crop_per_clip, centered=not random_crop, mirror=random_mirror),
        noise=ColorNoise(*jitter, color_lighting_std if color_lighting else 0),
    )
    return next_batch(_reader(reader), key, decoder, batch_size, num_decode_threads)


def _reader(reader: Reader | None, db: str = "", db_type: str = "") -> Reader:
    if reader is None and db:
        return create_db(db=db, db_type=db_type)
    require(reader is not None, "it needs a reader from CreateDB as its input")
    require(isinstance(reader, Reader), "its input must come from CreateDB, not be {}", describe(reader))
    assert reader is not None
    return reader


def _require_positive(**arguments: int) -> None:
    for name, value in arguments.items():
        require(value > 0, "its argument {!r} must be positive, not {}", name, value)


def _choice(name: str, choices: type[E], value: int) -> E:
    require(0 <= value < len(choices), "{} must lie between 0 and {}, but is {}", name, len(choices) - 1, value)
    return choices(value)
