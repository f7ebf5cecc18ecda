"""The frames of a video, through the optional `av` package. A video that cannot be decoded raises `ValueError`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

from c2jax.errors import Error

# FFmpeg also reads playlists, which name other files and URLs. So it gets only these containers, and no protocol.
_CONTAINERS = "asf,avi,flv,gif,matroska,mov,mpeg,mpegts,ogg,yuv4mpegpipe"
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_INDEXED = {"matroska", "mov"}  # in these a packet's time is its frame's, so one can seek to a frame


def require_av() -> Any:
    try:
        return import_module("av")
    except ImportError:
        raise Error("VideoInput decodes videos. Install the package for those: pip install 'c2jax[video]'") from None


class Video:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        with self._stream() as stream:
            packets = [(p.pts, p.is_discard) for p in stream.container.demux(stream) if p.size]
            self.height, self.width = stream.codec_context.height, stream.codec_context.width
            indexed = _INDEXED & set(stream.container.format.name.split(","))
        times = [time for time, discarded in packets if not discarded]
        self.length = len(times)
        if not (self.length and self.height and self.width):
            raise ValueError("its video has no frames")
        self._times = sorted(times) if indexed and len(set(times) - {None}) == len(times) else None

    def read(self, wanted: Collection[int], height: int, width: int) -> dict[int, np.ndarray]:
        """The frames with these numbers, as RGB. Any that the video lacks, or cannot decode, are left out."""
        frames, first, last = {}, min(wanted), max(wanted)
        for start in dict.fromkeys([first if self._times else 0, 0]):
            with self._stream() as stream:
                for number, frame in self._from(stream, start):
                    if number in wanted:
                        frames[number] = frame.to_ndarray(height=height, width=width, format="rgb24")
                    if number >= last:
                        break
            if first in frames:  # a seek misses a frame that also depends on those before its key frame
                break
        if not frames:
            raise ValueError(f"its video has no frame {first} that can be decoded")
        return frames

    def _from(self, stream: Any, first: int) -> Iterator[tuple[int, Any]]:
        """Numbered frames, from the key frame before `first` if the container can tell that, or else from the start."""
        if not (first and self._times):
            return enumerate(stream.container.decode(stream))
        stream.container.seek(self._times[first], stream=stream)
        numbers = {time: number for number, time in enumerate(self._times)}
        return ((numbers.get(frame.pts, -1), frame) for frame in stream.container.decode(stream))

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        av = require_av()
        # Many AVI files have metadata that is not UTF-8, which `av` refuses by default before version 19.
        lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
        self._file.seek(0)
        try:
            with av.open(self._file, "r", container_options=_OPTIONS, **lenient) as container:
                if not (container.streams.video and container.streams.video[0].codec_context):
                    raise ValueError("its file has no video stream that FFmpeg can decode")
                container.streams.video[0].codec_context.thread_count = 1  # each record has a thread already
                yield container.streams.video[0]
        except av.FFmpegError as error:
            raise ValueError(
                f"its video is damaged, or in none of the formats {_CONTAINERS} ({error.strerror})"
            ) from None
