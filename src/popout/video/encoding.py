"""Writing a video with PyAV: VP9 in WebM and Matroska; H.264 in MP4 and QuickTime; ProRes 4444 for transparency."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from popout.system import get_cpu_count
from popout.video.audio import AudioWriter
from popout.video.conversion import SWSCALE_FLAGS, get_plane_arrays
from popout.video.source import BT709, Frame, Pixels, VideoError, VideoSource
from popout.video.yuv import YuvImage

DEFAULT_QUALITY = 80
# With these tools, "ultrafast" comes close to the size and PSNR of "veryfast" on a cut-out. Without adaptive
# quantization, a moving object leaves faint traces on a flat background.
X264_PARAMETERS = "cabac=1:deblock=0,0:8x8dct=1:subme=1:aq-mode=1:bframes=0"
X264_LOOKAHEAD = ":mbtree=1:rc-lookahead=4"
FILE_OPTIONS = {"mp4": {"movflags": "+faststart"}}
FRAGMENTED = {"movflags": "delay_moov+default_base_moof", "frag_duration": "100000", "flush_packets": "1"}
CLUSTERED = {"cluster_time_limit": "100", "flush_packets": "1"}
STREAM_OPTIONS = {"mp4": FRAGMENTED, "mov": FRAGMENTED, "webm": CLUSTERED, "matroska": CLUSTERED}  # flush every 0.1 s


class Codec(NamedTuple):
    name: str
    pixel_format: str
    options: dict[str, str]


def select_codec(muxer: str, has_alpha: bool, quality: int, is_live: bool = False) -> Codec:
    """No codec reorders frames, so each packet can be given the duration of the oldest pending frame."""
    loss = 100 - quality
    if muxer in ("webm", "matroska"):
        options = {"deadline": "realtime", "cpu-used": "6", "row-mt": "1", "lag-in-frames": "0"}
        return Codec("libvpx-vp9", "yuva420p" if has_alpha else "yuv420p", {"crf": str(8 + loss // 2), **options})
    if has_alpha:
        options = {"profile": "4444", "global_quality": str(2 * 118)}  # a fixed quantizer of 2 avoids a slow search
        return Codec("prores_ks", "yuva444p10le", options)
    options = {"crf": str(10 + loss * 2 // 5), "preset": "ultrafast"}
    if is_live:
        return Codec("libx264", "yuv420p", {**options, "tune": "zerolatency", "x264-params": X264_PARAMETERS})
    return Codec("libx264", "yuv420p", {**options, "x264-params": X264_PARAMETERS + X264_LOOKAHEAD})


def write_video(
    source: VideoSource,
    frames: Iterator[Frame],
    file: Path | BinaryIO,
    muxer: str,
    quality: int | None = None,
    end_time: Fraction | None = None,
) -> None:
    """Encode `frames`, which all have one size, with the time base, color tags and audio of `source`.

    A file object receives a container that can be played while it is written. Audio after `end_time` is discarded.
    """
    first_frame = next(frames)
    codec = select_codec(muxer, first_frame.pixels.shape[2:] == (4,), quality or DEFAULT_QUALITY, source.is_live)
    url, options = (
        (f"file:{file}", FILE_OPTIONS.get(muxer)) if isinstance(file, Path) else (file, STREAM_OPTIONS[muxer])
    )
    with _translate_write_errors(), av.open(url, "w", muxer, container_options=options) as container:
        stream = _add_video_stream(container, codec, source, first_frame.size)
        audio = source.audio and AudioWriter(source, source.audio, container)
        container.start_encoding()
        for packet in _encode_frames(stream, chain([first_frame], frames), source.time_base):
            container.mux(packet)
            if audio:
                audio.write_packets(end_time)
        if audio:
            audio.write_packets(end_time)
            audio.flush()


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, OSError):  # such as a full disk
            raise
        if isinstance(error.__context__, OSError):  # closing the container failed too, after a file object's error
            raise error.__context__ from None
        raise VideoError(f"Cannot encode this video in the requested format: {error}.") from error


def _add_video_stream(
    container: OutputContainer, codec: Codec, source: VideoSource, size: tuple[int, int]
) -> av.VideoStream:
    width, height = size
    if codec.name == "libx264":  # 4:2:0 H.264 cannot have an odd width or height
        width, height = width + width % 2, height + height % 2
    stream = container.add_stream(
        codec.name, source.frame_rate, codec.options, width=width, height=height, time_base=source.time_base
    )
    assert isinstance(stream, av.VideoStream)
    encoder = stream.codec_context
    encoder.pix_fmt, encoder.thread_count = codec.pixel_format, get_cpu_count()
    if codec.name == "libx264" and not source.is_live:
        encoder.thread_type = "FRAME"  # asynchronous, unlike the default slice threads
    encoder.colorspace, encoder.color_range = BT709, ColorRange.MPEG
    encoder.color_primaries, encoder.color_trc = source.primaries, source.transfer
    return stream


def _encode_frames(stream: av.VideoStream, frames: Iterator[Frame], time_base: Fraction) -> Iterator[av.Packet]:
    reformatter, durations = VideoReformatter(), deque[int]()

    def encode_frame(video_frame: av.VideoFrame | None) -> Iterator[av.Packet]:
        for packet in stream.encode(video_frame):
            packet.duration = durations.popleft()
            yield packet

    for frame in frames:
        video_frame = _create_video_frame(frame.pixels, stream.codec_context, reformatter)
        video_frame.color_primaries, video_frame.color_trc = stream.cctx.color_primaries, stream.cctx.color_trc
        video_frame.pts, video_frame.time_base = round(frame.time / time_base), time_base
        durations.append(round(frame.duration / time_base))
        yield from encode_frame(video_frame)
    yield from encode_frame(None)


def _create_video_frame(pixels: Pixels, encoder: av.VideoCodecContext, reformatter: VideoReformatter) -> av.VideoFrame:
    if isinstance(pixels, YuvImage):
        frame = av.VideoFrame(encoder.width, encoder.height, "yuv420p" if pixels.alpha is None else "yuva420p")
        frame.colorspace, frame.color_range = BT709, ColorRange.MPEG
        for destination, plane in zip(get_plane_arrays(frame), pixels.planes, strict=True):
            np.copyto(destination, plane)
        return frame
    bottom, right = encoder.height - pixels.shape[0], encoder.width - pixels.shape[1]
    if bottom or right:
        pixels = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return reformatter.reformat(
        av.VideoFrame.from_ndarray(np.asarray(pixels, np.uint8), "rgba" if pixels.shape[2] == 4 else "rgb24"),
        format=encoder.pix_fmt,
        dst_colorspace=Colorspace.ITU709,
        dst_color_range=ColorRange.MPEG,
        interpolation=SWSCALE_FLAGS,
        threads=1,
    )
