"""Generated videos of a red ball, written and read back with PyAV and Pillow alone."""

from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
from PIL import Image, ImageSequence

NTSC_RATE = Fraction(30000, 1001)
TONE_START_SECONDS = 0.2  # counted from the start of the audio
RED, GREEN, WHITE = (220, 40, 40), (40, 150, 120), (255, 255, 255)
ANIMATION_DELAYS_MS = [40, 200, 70, 500]


def make_frame(index=0, size=(96, 64), center=None, radius=12):
    """Return a green frame with a red ball, which by default moves right by 2 pixels per frame."""
    rgb = np.full((size[1], size[0], 3), GREEN, np.uint8)
    return cv2.circle(rgb, center or (20 + 2 * index % 50, 20), radius, RED, -1)


def make_texture(seed, size, low=0, high=256, cell_size=6):
    """Return smooth random RGB noise with values from `low` to `high`."""
    shape = size[1] // cell_size, size[0] // cell_size, 3
    return cv2.resize(np.random.default_rng(seed).integers(low, high, shape, np.uint8), size)


def is_close(pixel, color, tolerance=6):
    return np.abs(pixel[..., : len(color)].astype(int) - color).max() <= tolerance


def find_ball(pixels):
    """Return the (center x, center y, width, height) of the red pixels."""
    is_red = pixels[..., 0].astype(int) - pixels[..., 1] > 60
    left, top, width, height = cv2.boundingRect(is_red.view(np.uint8))
    return left + width / 2, top + height / 2, width, height


def write_video(
    path,
    frames=None,
    *,
    codec="libx264",
    rate=NTSC_RATE,
    time_base=None,
    timestamps=None,
    start=0,
    audio=None,
    audio_track_count=1,
    options=None,
    configure=None,
    matrix=None,
    full_range=False,
    pix_fmt="yuv420p",
):
    """Write uint8 or uint16 RGB frames and return `path`.

    `timestamps` lists each frame's start and then the end. `audio` is (codec, layout, sample rate, start in seconds).
    """
    frames = [make_frame(index) for index in range(12)] if frames is None else frames
    time_base = time_base or 1 / Fraction(rate)
    timestamps = [start + time for time in timestamps or range(len(frames) + 1)]
    with av.open(f"file:{path}", "w", container_options=options or {}) as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream(codec, rate, width=width, height=height, time_base=time_base, pix_fmt=pix_fmt)
        tracks = [container.add_stream(audio[0], audio[2], layout=audio[1]) for _ in range(audio_track_count) if audio]
        if configure:
            configure(container, stream)
        packets = []
        for pixels, time in zip(frames, timestamps, strict=False):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.dtype == np.uint8 else "rgb48le").reformat(
                format=pix_fmt, dst_colorspace=matrix, dst_color_range="JPEG" if full_range else "MPEG"
            )
            frame.pts, frame.time_base = time, time_base
            packets += stream.encode(frame)
        for packet in (packets := packets + stream.encode(None)):
            packet.duration = timestamps[timestamps.index(packet.pts) + 1] - packet.pts
        for track in tracks:
            packets += encode_tone(track, *audio[1:])
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def encode_tone(track, layout, sample_rate, start_seconds):
    """Return the packets of half a second of audio, which is silent until `TONE_START_SECONDS`."""
    time = np.arange(sample_rate // 2) / sample_rate
    wave = np.float32(0.5 * np.sin(2 * np.pi * 1000 * time) * (time >= TONE_START_SECONDS))
    frame = av.AudioFrame.from_ndarray(np.tile(wave, (track.cctx.channels, 1)), "fltp", layout)
    frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
    frame.pts = round(start_seconds * sample_rate)
    return track.encode(frame) + track.encode(None)


def probe_video(path):
    """Return what a player finds in a file. `tone_start` is in seconds after the first frame."""
    with av.open(f"file:{path}") as container:
        stream = container.streams.video[0]
        decoder = av.CodecContext.create("libvpx-vp9", "r") if stream.name == "vp9" else stream.codec_context
        frames = [frame for packet in container.demux(stream) for frame in decoder.decode(packet)]
        video = SimpleNamespace(
            pixels=[frame.to_ndarray(format="rgba") for frame in frames],
            times=[frame.pts * stream.time_base for frame in frames],
            duration=(container.duration or 0) / av.time_base,
            rate=stream.average_rate,
            codec=stream.name,
            profile=stream.cctx.profile,
            first_frame=frames[0],
            audio_track_count=len(container.streams.audio),
            audio_seconds=0,
            tone_start=None,
        )
    with av.open(f"file:{path}") as container:
        for track in container.streams.audio[:1]:
            video.audio = track.codec_context.codec.canonical_name, track.cctx.channels
            for frame in container.decode(track):
                video.audio_seconds += frame.samples / frame.sample_rate
                wave = av.AudioResampler("fltp").resample(frame)[0].to_ndarray()[0]
                if video.tone_start is None and (indices := np.flatnonzero(abs(wave) > 0.2)).size:
                    video.tone_start = frame.time + indices[0] / frame.sample_rate - float(video.times[0])
    return video


def write_animation(path, frames=None, **options):
    first, *others = map(Image.fromarray, frames or [make_frame(8 * index) for index in range(4)])
    options = {"duration": ANIMATION_DELAYS_MS, "lossless": True, **options}
    first.save(path, save_all=True, append_images=others, **options)
    return path


def read_animation(file):
    """Return (RGBA frames, delays in milliseconds, Pillow's `loop` value)."""
    with Image.open(file) as image:
        loop = image.info.get("loop")
        frames = [(np.array(frame.convert("RGBA")), frame.info["duration"]) for frame in ImageSequence.Iterator(image)]
    return *map(list, zip(*frames, strict=True)), loop
