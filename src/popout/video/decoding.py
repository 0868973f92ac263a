"""Reading a video file or stream with PyAV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from av.filter import Graph
from av.stream import Disposition

from popout.video.containers import check_not_truncated, open_container, spool_if_index_is_last, translate_read_errors
from popout.video.conversion import FrameConverter, get_color_tags
from popout.video.source import AudioInput, Frame, VideoError, VideoSource
from popout.video.timestamps import TimestampNormalizer, restore_avi_timestamps

VPX_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's native decoders ignore WebM's alpha channel
BROADCAST_FORMATS = ("mpeg", "mpegts")  # a recording in these may start and end in the middle of a packet


@contextmanager
def open_video(file: Path | BinaryIO, *, prefer_yuv: bool = False, read_audio: bool = False) -> Iterator[VideoSource]:
    """Open a video. Raises `VideoError` if it is truncated or corrupt, or has no frames.

    With `prefer_yuv`, opaque SDR frames are `YuvImage`s. With `read_audio`, the caller must consume `audio.packets`.
    """
    name = str(file) if isinstance(file, Path) else "the input stream"
    file_name = file if isinstance(file, Path) else getattr(file, "name", None)
    paths = [Path(file_name)] if isinstance(file_name, str | Path) else []
    with ExitStack() as stack:
        file = stack.enter_context(spool_if_index_is_last(file))
        with translate_read_errors(name):
            container = stack.enter_context(open_container(file))
            if isinstance(file, Path) and file.is_file():
                check_not_truncated(container, file, name)
            stream = _select_stream(container, name)
            normalizer = TimestampNormalizer(container, stream)
            audio = AudioInput(container.streams.audio, normalizer.start_time) if container.streams.audio else None
            frames = _decode_frames(container, stream, audio if read_audio else None)
            first_frame = next(frames, None)
        if first_frame is None:
            raise VideoError(f"Cannot read {name}: it has no frames.")
        frames = chain([first_frame], frames)
        if container.format.name == "avi":
            frames = restore_avi_timestamps(frames, (first_frame.dts or 0) - (stream.start_time or 0))
        converter = FrameConverter(stream, first_frame, prefer_yuv)

        def convert_frames() -> Iterator[Frame]:
            with translate_read_errors(name):
                for frame, time, duration in normalizer.assign_times(_deinterlace(frames, stream)):
                    yield Frame(converter.convert_frame(frame), time, duration)

        primaries, transfer = get_color_tags(first_frame)
        estimated_frame_count = round((container.duration or 0) * normalizer.frame_rate / av.time_base)
        yield VideoSource(
            frames=convert_frames(),
            frame_rate=normalizer.frame_rate,
            time_base=normalizer.time_base,
            name=name,
            frame_count=stream.frames or estimated_frame_count or None,
            primaries=primaries,
            transfer=transfer,
            audio=audio,
            paths=paths,
            warnings=[f"The subtitles of {name} are not copied."] if container.streams.subtitles else [],
        )


def _select_stream(container: InputContainer, name: str) -> av.VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
        raise VideoError(f"Cannot read {name}: it has no video stream.")
    if stream.codec_context is None:
        raise VideoError(f"Cannot read {name}: its video codec is not supported.")
    return stream


def _decode_frames(
    container: InputContainer, stream: av.VideoStream, audio: AudioInput | None
) -> Iterator[av.VideoFrame]:
    decoder = stream.codec_context
    if decoder.name in VPX_DECODERS and "alpha_mode" in map(str.lower, stream.metadata):
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(VPX_DECODERS[decoder.name], "r"))
    has_frames, deferred_error = False, None
    for packet in container.demux(stream, *(audio.streams if audio else ())):
        if audio and packet.stream_index != stream.index:
            audio.packets.append(packet)
            continue
        if deferred_error and packet.size:  # the corrupt packet was not the last one
            raise deferred_error
        try:
            frames = decoder.decode(packet)
        except av.InvalidDataError as error:
            if container.format.name not in BROADCAST_FORMATS:
                raise
            deferred_error = error if has_frames else None
            continue
        has_frames |= bool(frames)
        yield from frames


def _deinterlace(frames: Iterator[av.VideoFrame], stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Deinterlace the frames that are flagged as interlaced. A filter graph accepts only one size and format."""
    for _, segment in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        for frame in segment:
            if frame.interlaced_frame:
                yield from _apply_bwdif(frame, segment, stream)  # noqa: B031 (it consumes the rest of the segment)
                break
            yield frame


def _apply_bwdif(
    first_frame: av.VideoFrame, other_frames: Iterator[av.VideoFrame], stream: av.VideoStream
) -> Iterator[av.VideoFrame]:
    graph = Graph()
    source = graph.add_buffer(stream, first_frame.width, first_frame.height, first_frame.format)
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame:deint=interlaced"), graph.add("buffersink"))
    graph.configure()
    for frame in chain([first_frame], other_frames, [None]):
        graph.vpush(frame)
        with suppress(BlockingIOError, EOFError):  # the filter needs the next frame, or has returned the last one
            while True:
                yield graph.vpull()
