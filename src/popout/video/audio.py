"""Carrying audio tracks to the output: copied if the container supports their codec, otherwise transcoded."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, cast

import av
from av.container import OutputContainer

from popout.video.source import AudioInput, VideoError, VideoSource

MP4_CODECS = ("aac", "mp3", "ac3", "eac3", "alac")
COPIED_CODECS = {  # by muxer: the codecs that players expect in it
    "mp4": MP4_CODECS,
    "mov": (*MP4_CODECS, "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be"),
    "webm": ("opus", "vorbis"),
    "matroska": ("opus", "vorbis", "flac"),
}
MIN_MP4_MP3_SAMPLE_RATE = 16000  # lower rates are MPEG 2.5, which MP4 does not define
CHANNEL_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}  # supported by both encoders
SAMPLE_RATE = 48000
BIT_RATE_PER_CHANNEL = 96000
MAX_JITTER_SAMPLES = 480  # a larger jump in the timestamps is a gap


class AudioWriter:
    """Adds the audio tracks of a source to a container. Whatever it cannot carry is named in `source.warnings`."""

    def __init__(self, source: VideoSource, audio: AudioInput, container: OutputContainer) -> None:
        self._source, self._audio, self._container = source, audio, container
        self._tracks: dict[int, AudioTrack] = {}
        for number, stream in enumerate(audio.streams, 1):
            name = f"audio track {number} of {source.name}"
            if stream.codec_context is not None and stream.codec_context.sample_rate:
                self._tracks[stream.index] = AudioTrack(stream, container, audio.start_time, name)
            else:  # such as the spatial mix that a phone records beside its stereo track
                source.warnings.append(f"The output lacks {name}, which FFmpeg cannot decode.")
        if not self._tracks and any(stream.codec_context is None for stream in audio.streams):
            raise VideoError(f"Cannot read {source.name}: its audio codec is not supported.")

    def write_packets(self, end_time: Fraction | None = None) -> None:
        """Mux the queued packets. Those at or after `end_time`, in seconds, are discarded."""
        while self._audio.packets:
            packet = self._audio.packets.popleft()
            is_late = end_time is not None and (packet.pts or 0) * packet.time_base >= self._audio.start_time + end_time
            if packet.stream_index in self._tracks and not is_late:
                self._container.mux(list(self._tracks[packet.stream_index].convert_packet(packet)))

    def flush(self) -> None:
        for track in self._tracks.values():
            self._container.mux(list(track.flush()))
            if track.corrupt_packet_count:
                self._source.warnings.append(f"Skipped {track.corrupt_packet_count} corrupt packet(s) in {track.name}.")


class AudioTrack:
    """One input stream and its output stream. A copied packet is decoded too, to verify that it is complete."""

    def __init__(self, stream: av.AudioStream, container: OutputContainer, start_time: Fraction, name: str) -> None:
        self.name, self.corrupt_packet_count = name, 0
        self._offset = -round(start_time / stream.time_base)
        self._next_dts: int | None = None
        self._next_sample: int | None = None
        self._parameters: tuple[str, str, int] | None = None
        self._resampler: av.AudioResampler | None = None
        decoder, muxer = stream.codec_context, container.format.name
        codec = decoder.codec.canonical_name
        is_nonstandard_mp3 = (muxer, codec) == ("mp4", "mp3") and decoder.sample_rate < MIN_MP4_MP3_SAMPLE_RATE
        # In a broadcast stream, AAC may change its channels or sample rate midway, which MP4 cannot express.
        is_broadcast_aac = (stream.container.format.name, codec) == ("mpegts", "aac")
        self._is_copied = codec in COPIED_CODECS[muxer] and not is_nonstandard_mp3 and not is_broadcast_aac
        if self._is_copied:
            self._output = container.add_stream_from_template(stream)
        else:
            channel_count = min((count for count in CHANNEL_LAYOUTS if count >= decoder.channels), default=8)
            encoder: Literal["aac", "libopus"] = "aac" if "aac" in COPIED_CODECS[muxer] else "libopus"
            layout, bit_rate = CHANNEL_LAYOUTS[channel_count], BIT_RATE_PER_CHANNEL * channel_count
            self._output = container.add_stream(encoder, SAMPLE_RATE, layout=layout, bit_rate=bit_rate)
        self._output.disposition = stream.disposition
        if stream.language:
            self._output.metadata["language"] = stream.language

    def convert_packet(self, packet: av.Packet) -> Iterator[av.Packet]:
        self._shift_timestamps(packet)
        try:
            frames = cast(list[av.AudioFrame], packet.decode())
        except av.FFmpegError:
            self.corrupt_packet_count += 1
            return
        if not self._is_copied:
            for frame in frames:
                yield from self._encode_frame(frame)
        elif packet.size:
            packet.stream = self._output
            yield packet

    def flush(self) -> Iterator[av.Packet]:
        if not self._is_copied:
            yield from self._resample_and_encode(None)
            yield from self._output.encode(None)

    def _shift_timestamps(self, packet: av.Packet) -> None:
        """Where timestamps restart, as in concatenated recordings, the audio continues as the video does."""
        if packet.dts is None or packet.pts is None:
            return
        if self._next_dts is not None and packet.dts + self._offset < self._next_dts - (packet.duration or 1):
            self._offset = self._next_dts - packet.dts
        packet.pts, packet.dts = packet.pts + self._offset, packet.dts + self._offset
        self._next_dts = packet.dts + (packet.duration or 1)

    def _encode_frame(self, frame: av.AudioFrame) -> Iterator[av.Packet]:
        parameters = frame.format.name, frame.layout.name, frame.sample_rate
        if parameters != self._parameters:  # a resampler accepts only one input format
            yield from self._resample_and_encode(None)
            encoder = self._output.codec_context
            self._parameters, self._resampler = (
                parameters,
                av.AudioResampler(encoder.format, encoder.layout, SAMPLE_RATE),
            )
        yield from self._resample_and_encode(frame)

    def _resample_and_encode(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        for resampled in self._resampler.resample(frame) if self._resampler else ():
            if resampled.pts is not None:  # keep a gap in the input, but never overlap the previous frame
                pts = round(resampled.pts * resampled.time_base * SAMPLE_RATE)
                is_gap = self._next_sample is None or pts > self._next_sample + MAX_JITTER_SAMPLES
                self._next_sample = pts if is_gap else self._next_sample
            resampled.pts, resampled.time_base = self._next_sample or 0, Fraction(1, SAMPLE_RATE)
            self._next_sample = resampled.pts + resampled.samples
            yield from self._output.encode(resampled)
