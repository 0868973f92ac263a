"""Decoded frames as a player displays them: cropped, upright, with square pixels and in BT.709 color."""

import struct

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, Interpolation, VideoReformatter
from PIL import Image

from popout.images import resize
from popout.images.color_profiles import CHROMATICITIES, convert_colors, create_rgb_profile
from popout.images.compositing import attach_alpha
from popout.images.hdr import HDR_TRANSFERS, convert_hdr_to_sdr
from popout.video.source import BT709, UNSPECIFIED, Pixels
from popout.video.timestamps import to_fraction
from popout.video.yuv import LUMA_WEIGHTS, YuvImage

WIDE_GAMUT_PRIMARIES = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
SWSCALE_FLAGS = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def needs_color_mapping(frame: av.VideoFrame) -> bool:
    return frame.color_trc in HDR_TRANSFERS or frame.color_primaries in WIDE_GAMUT_PRIMARIES


def get_color_tags(frame: av.VideoFrame) -> tuple[int, int]:
    """Return the H.273 primaries and transfer function of a frame after conversion."""
    primaries, transfer = (
        BT709 if needs_color_mapping(frame) or tag in (0, UNSPECIFIED) else tag
        for tag in (frame.color_primaries, frame.color_trc)
    )
    return primaries, transfer


def get_plane_arrays(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return views of the planes of a frame that has one byte per sample."""
    return [np.asarray(plane).reshape(-1, plane.line_size)[: plane.height, : plane.width] for plane in frame.planes]


class FrameConverter:
    """Converts the frames of one stream to RGB or RGBA arrays, or to `YuvImage` where `prefer_yuv` allows it."""

    def __init__(self, stream: av.VideoStream, first_frame: av.VideoFrame, prefer_yuv: bool) -> None:
        self._reformatter, self._decoder, self._prefer_yuv = VideoReformatter(), stream.codec_context, prefer_yuv
        self._first_size = first_frame.width, first_frame.height
        self._first_pixel_aspect = to_fraction(stream.sample_aspect_ratio)
        # (top, bottom, left, right), from QuickTime's clean aperture or Matroska's pixel crop
        self._crop = struct.unpack("<4I", stream.codec_context.coded_side_data.get("frame_cropping", bytes(16)))
        matrix = first_frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._is_transposed = abs(b) > abs(a)
        self._steps = [-1 if entry < 0 else 1 for entry in ((b, c) if self._is_transposed else (d, a))]

    def convert_frame(self, frame: av.VideoFrame) -> Pixels:
        has_alpha = any(component.is_alpha for component in frame.format.components)
        is_aligned = not any(value % 2 for value in (frame.width, frame.height, *self._crop))
        if needs_color_mapping(frame):
            pixels = self._map_colors(frame, has_alpha)
        elif self._prefer_yuv and is_aligned and not has_alpha:
            y, u, v, _ = self._convert_to_yuv(frame)
            return YuvImage(self._transform(y, frame), self._transform(u, frame, 2), self._transform(v, frame, 2))
        else:
            pixels = self._reformat(frame, "rgba" if has_alpha else "rgb24").to_ndarray()
        self._prefer_yuv = False  # the output size, which the first frame sets, may be odd
        return self._transform(pixels, frame)

    def _reformat(self, frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
        return self._reformatter.reformat(
            frame, format=pixel_format, src_colorspace=_guess_matrix(frame), interpolation=SWSCALE_FLAGS, threads=1
        )

    def _convert_to_yuv(self, frame: av.VideoFrame) -> YuvImage:
        matrix = _guess_matrix(frame) or frame.colorspace
        if frame.format.name not in ("yuv420p", "yuvj420p") or matrix not in LUMA_WEIGHTS:
            # swscale changes a matrix by way of RGB, which is slow, so it does so only where `from_planes` cannot.
            keeps_matrix = matrix in LUMA_WEIGHTS and frame.format.name.startswith("yuv")
            frame = self._reformatter.reformat(
                frame,
                format="yuv420p",
                dst_colorspace=None if keeps_matrix else Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                interpolation=SWSCALE_FLAGS,
                threads=1,
            )
            matrix = matrix if keeps_matrix else BT709
        is_full_range = frame.color_range == ColorRange.JPEG
        return YuvImage.from_planes(get_plane_arrays(frame), LUMA_WEIGHTS[matrix], is_full_range)

    def _map_colors(self, frame: av.VideoFrame, has_alpha: bool) -> np.ndarray:
        if frame.color_trc in HDR_TRANSFERS:
            # Planar, because swscale's full chroma interpolation into packed 16-bit RGB produces stripes.
            signal = self._reformat(frame, "gbrp16le").to_ndarray()
            rgb = convert_hdr_to_sdr(signal, frame.color_trc, frame.color_primaries)
        else:
            image = Image.fromarray(self._reformat(frame, "rgb24").to_ndarray())
            rgb = np.asarray(convert_colors(image, create_rgb_profile(CHROMATICITIES[frame.color_primaries]), None))
        return attach_alpha(rgb, self._reformat(frame, "rgba").to_ndarray()[..., 3].copy()) if has_alpha else rgb

    def _transform(self, array: np.ndarray, frame: av.VideoFrame, subsampling: int = 1) -> np.ndarray:
        """Apply the crop, the pixel aspect ratio and the display matrix to an image or to one of its planes."""
        top, bottom, left, right = (side // subsampling for side in self._crop)
        if top + bottom < array.shape[0] and left + right < array.shape[1]:
            array = array[top : array.shape[0] - bottom, left : array.shape[1] - right]
        is_resized = (frame.width, frame.height) != self._first_size
        pixel_aspect = to_fraction(self._decoder.sample_aspect_ratio) if is_resized else self._first_pixel_aspect
        if pixel_aspect and pixel_aspect != 1:
            width = 2 * max(1, round(array.shape[1] * subsampling * pixel_aspect / 2))
            array = resize(array, (width // subsampling, array.shape[0]))
        if self._is_transposed:
            array = array.swapaxes(0, 1)
        return np.ascontiguousarray(array[:: self._steps[0], :: self._steps[1]])


def _guess_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Return the matrix that players assume for an untagged frame, or None if the frame is tagged."""
    if frame.colorspace != UNSPECIFIED:
        return None
    if frame.color_trc in HDR_TRANSFERS:
        return Colorspace.BT2020
    return Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else Colorspace.ITU601
