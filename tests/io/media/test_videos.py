import io
import socket
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import c2jax
from tests.io.media.records import dataset, record
from tests.nets import net, op

av = pytest.importorskip("av")

MEAN, STD = np.array([0.43216, 0.394666, 0.37645]) * 255, np.array([0.22803, 0.22145, 0.216989]) * 255
# Frames that depend on both sides of a key frame
OPEN_GROUPS = {"libx264": {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}}


@cache
def video(container="mp4", codec="libx264", frames=30):
    """32 by 64 pixels. Red is 8 times the frame's number, green 4 times the column, and blue 8 times the row."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, 25, {"g": "8", "bf": "3", "qmax": "3"} | OPEN_GROUPS.get(codec, {}))
        stream.codec_context.height, stream.codec_context.width = 32, 64
        rows, columns = np.indices((32, 64))
        for number in range(frames):
            pixels = np.dstack([np.full((32, 64), 8 * number), 4 * columns, 8 * rows]).astype(np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        output.mux(stream.encode())
    return file.getvalue()


def read(*records, outputs="x label", **arguments):
    """The clips as pixels with the channels last, and the other outputs."""
    fixed = {"batch_size": len(records), "length_rgb": 3, "crop_size": 16, "video_res_type": 2, "decode_type": 1}
    arguments = fixed | {"random_crop": 0, "random_mirror": 0} | arguments
    after = c2jax.run(net(op("VideoInput", "reader", outputs, **arguments)), dataset(*records))
    x, *others = map(after.fetch, outputs.split())
    assert x.dtype == np.float32
    return np.moveaxis(x, 1, -1) * STD + MEAN, *others


def frame_numbers(clips):
    return (clips[..., 0].mean(axis=(2, 3)) / 8).round().astype(int).tolist()


@pytest.mark.parametrize(
    "kind", [("mp4", "libx264"), ("avi", "mpeg4"), ("matroska", "libx264"), ("mpegts", "mpeg2video")], ids=str
)
def test_clips_hold_the_right_frames(kind):
    x, label = read(record(video(*kind), 7), clip_per_video=3, sampling_rate_rgb=2)
    assert x.shape == (3, 3, 16, 16, 3) and label.tolist() == [7, 7, 7] and label.dtype == np.int32
    assert frame_numbers(x) == [[0, 2, 4], [12, 14, 16], [25, 27, 29]]
    x, _ = read(*(record(video(*kind), 7, start) for start in range(28)), decode_type=2)
    assert frame_numbers(x) == [[start, start + 1, start + 2] for start in range(28)]


def test_training_draws_starts_corners_and_sides():
    arguments = {"decode_type": 0, "random_crop": 1, "random_mirror": 1, "get_start_frame": 1, "batch_size": 40}
    x, _, starts = read(record(video(frames=6), 0), outputs="x label start", **arguments)
    assert set(starts) == {0, 1, 2, 3} and frame_numbers(x) == (starts[:, None] + [0, 1, 2]).tolist()
    slopes = (x[:, :, :, -1, 1] - x[:, :, :, 0, 1]).mean(axis=2)
    assert {tuple(np.sign(each)) for each in slopes} == {(1, 1, 1), (-1, -1, -1)}
    assert np.ptp(x[..., 1].mean(axis=(1, 2, 3))) > 150 and np.ptp(x[..., 2].mean(axis=(1, 2, 3))) > 100


@pytest.mark.parametrize(
    ("arguments", "rows", "columns"),
    [
        ({}, 16, 16),
        ({"video_res_type": 0, "scale_h": 32, "scale_w": 16}, 16, 64),
        ({"video_res_type": 1, "short_edge": 16}, 32, 32),
        ({"video_res_type": 1, "short_edge": 16, "jitter_scales": [64]}, 8, 8),
        ({"video_res_type": 1, "height_min": 16, "width_min": 128}, 8, 8),
    ],
)
def test_scaling_decides_what_the_crop_shows(arguments, rows, columns):
    x, _ = read(record(video(), 0), **arguments)
    places = np.linspace(-0.5, 0.5, 33)[1::2]
    np.testing.assert_allclose(x[0, 0, :, :, 1].mean(axis=0), 4 * (31.5 + columns * places), atol=7)
    np.testing.assert_allclose(x[0, 0, :, :, 2].mean(axis=1), 8 * (15.5 + rows * places), atol=7)


def test_three_crops_span_the_longer_side():
    x, label = read(record(video(), 4), crop_per_clip=3, clip_per_video=2)
    np.testing.assert_allclose(x[..., 1].mean(axis=(1, 2, 3)), [30, 126, 222] * 2, atol=3)
    assert label.tolist() == [4] * 6


def test_local_files_several_labels_and_ids():
    Path("clip: é.mp4").write_bytes(video())
    stored = record("clip: é.mp4".encode(), [0, 2], 5, np.int64(2**40))
    arguments = {"use_local_file": 1, "do_multi_label": 1, "num_of_class": 3, "get_video_id": 1, "get_start_frame": 1}
    x, label, ids, starts = read(stored, outputs="x label id start", decode_type=2, **arguments)
    assert frame_numbers(x) == [[5, 6, 7]]
    assert (label.tolist(), ids.tolist(), starts.tolist()) == ([[1, 0, 1]], [2**40], [5])


def test_a_short_video_repeats_its_last_frame(caplog):
    x, _ = read(record(video(frames=2), 0), length_rgb=4)
    assert frame_numbers(x) == [[0, 1, 1, 1]] and "lacks frame 2" in caplog.text


def test_a_record_reaches_no_url_and_no_other_file():
    Path("other.ts").write_bytes(video("mpegts", "mpeg2video"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = b"http://127.0.0.1:%d/a.ts" % server.getsockname()[1]
        playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n%s\n#EXT-X-ENDLIST\n" % url
        Path("list.m3u8").write_bytes(playlist)
        for content, local in [
            (url, 1),
            (b"list.m3u8", 1),
            (playlist, 0),
            (b"ffconcat version 1.0\nfile other.ts\n", 0),
        ]:
            with pytest.raises(c2jax.Error, match=r"no file|none of the formats"):
                read(record(content, 0), use_local_file=local)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("stored", "arguments", "cause"),
    [
        (lambda: record(video()[:2000], 0), {}, "record b'000' of .*data cannot be used: its video is damaged"),
        (lambda: record(video().replace(b"avc1", b"none"), 0), {}, "no video stream"),
        (lambda: record(b"", 0), {}, "damaged"),
        (lambda: record(b"data", 0), {}, "set use_local_file"),
        (lambda: record(video(), 0), {"use_local_file": 1}, "there is no file"),
        (lambda: record(video(), 0), {"get_video_id": 1}, "2 of the 3 tensors"),
        (lambda: record(video(), 0, 30), {"decode_type": 2}, "start frame is 30, but its video has 30"),
        (lambda: record(video(), 0), {"crop_size": 33}, "32 by 64 pixels, too few"),
        (bytes, {"video_res_type": 0}, "set scale_h and scale_w"),
        (bytes, {"get_optical_flow": 1}, "RGB clips only"),
        (bytes, {"crop_per_clip": 9}, "1 or 3"),
        (bytes, {"decode_type": 3}, "between 0 and 2"),
    ],
)
def test_errors_name_the_cause(stored, arguments, cause):
    with pytest.raises(c2jax.Error, match=cause):
        read(stored(), **arguments)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(c2jax.Error, match=r"pip install 'c2jax\[video\]'"):
        read(b"")


def test_metadata_need_not_be_utf_8():
    stored = video("avi", "mpeg4")
    assert b"Lavf" in stored
    x, _ = read(record(stored.replace(b"Lavf", b"L\xe4vf"), 0))
    assert frame_numbers(x) == [[0, 1, 2]]
