"""Conversion of HDR signals to standard dynamic range, for still images and video frames alike.

The conversion is display-referred, as in ITU-R BT.2408: 203 cd/m2 is the reference white, and HLG is rendered for a
display of 1,000 cd/m2. The curve is fixed, so that it cannot flicker in a video. Transfer functions and primaries are
identified by their ITU-T H.273 (CICP) codes, which FFmpeg, HEIF, AVIF and PNG all use.
"""

from functools import cache

import cv2
import numpy as np

from popout.images.color_profiles import BT709_PRIMARIES, CHROMATICITIES

PQ, HLG = 16, 18
HDR_TRANSFERS = (PQ, HLG)
BT2020_PRIMARIES = 9
REFERENCE_WHITE_NITS = 203
HLG_PEAK_NITS = 1000
HLG_SYSTEM_GAMMA = 1.2
DISPLAY_GAMMA = 2.4  # ITU-R BT.1886
KNEE = 0.85  # linear light above this fraction of the reference white is compressed instead of clipped
MAX_LINEAR_LIGHT = 4  # in units of the reference white; the end of the encoding table
STRIP_PIXELS = 1 << 15


def convert_hdr_to_sdr(signal: np.ndarray, transfer: int, primaries: int = BT2020_PRIMARIES) -> np.ndarray:
    """Convert an HDR signal to uint8 (H, W, 3) RGB with the primaries of BT.709 and sRGB.

    Args:
        signal: uint16 (H, W, 3) nonlinear RGB, in the full range 0 to 65535.
        transfer: `PQ` or `HLG`.
        primaries: The signal's primaries. An unknown code is read as BT.2020.
    """
    to_xyz = _compute_xyz_matrix(primaries if primaries in CHROMATICITIES else BT2020_PRIMARIES)
    to_bt709 = np.linalg.solve(_compute_xyz_matrix(BT709_PRIMARIES), to_xyz) * (65535 / MAX_LINEAR_LIGHT)
    if transfer == HLG:
        to_bt709 *= HLG_PEAK_NITS / REFERENCE_WHITE_NITS
    rgb = np.empty(signal.shape, np.uint8)
    row_count = max(1, STRIP_PIXELS // signal.shape[1])
    for top in range(0, len(signal), row_count):
        light = _build_decoding_table(transfer).take(signal[top : top + row_count])
        if transfer == HLG:
            gain = np.power(cv2.transform(light, to_xyz[1:2]), np.float32(HLG_SYSTEM_GAMMA - 1))
            light *= cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB)
        indices = cv2.transform(light, to_bt709).clip(0, 65535).astype(np.uint16)
        rgb[top : top + row_count] = _build_encoding_table().take(indices)
    return rgb


@cache
def _build_decoding_table(transfer: int) -> np.ndarray:
    """Map 16-bit values to display light over the reference white (PQ), or to scene light from 0 to 1 (HLG)."""
    signal = np.linspace(0, 1, 65536)
    if transfer == PQ:
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        light = ratio ** (8192 / 1305) * 10_000 / REFERENCE_WHITE_NITS
    else:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light.astype(np.float32)


@cache
def _build_encoding_table() -> np.ndarray:
    """Map 65,536 steps of linear light, from 0 to `MAX_LINEAR_LIGHT`, to 8-bit values."""
    light = np.linspace(0, MAX_LINEAR_LIGHT, 65536)
    excess = np.maximum(light - KNEE, 0) / (1 - KNEE)
    light = np.minimum(light, KNEE) + (1 - KNEE) * excess / (1 + excess)
    return np.rint(255 * (light / light[-1]) ** (1 / DISPLAY_GAMMA)).astype(np.uint8)


def _compute_xyz_matrix(primaries: int) -> np.ndarray:
    """Return the (3, 3) matrix from linear RGB to CIE XYZ."""
    x, y = np.reshape(CHROMATICITIES[primaries], (4, 2)).T
    xyz = np.stack([x / y, np.ones(4), (1 - x - y) / y])
    return xyz[:, 1:] * np.linalg.solve(xyz[:, 1:], xyz[:, 0])
