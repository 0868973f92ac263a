"""Symmetric int8 quantization of weights, with one scale for each output channel."""

import numpy as np

STORAGE_LIMIT = 127  # for weights that are dequantized at load time
# Without VNNI, an x86 kernel adds two 8-bit products in 16 bits. 2 x 255 x 64 fits; 2 x 255 x 127 would saturate.
PRODUCT_LIMIT = 64


def quantize_per_channel(weight: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values within +-`limit`, and the scale, of shape (outputs, 1, ...), that dequantizes them."""
    peak = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True)
    scale = np.maximum(peak / limit, np.finfo(np.float32).tiny)
    return np.rint(weight / scale).astype(np.int8), scale
