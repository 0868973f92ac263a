import cv2
import numpy as np
import pytest


@pytest.fixture(scope="session")
def rgb():
    """A smooth 160 x 120 texture with saturated colors, which spans nearly the whole 8-bit range."""
    return cv2.resize(np.random.default_rng(3).integers(0, 256, (9, 12, 3), np.uint8), (160, 120))
