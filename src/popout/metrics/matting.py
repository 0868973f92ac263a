"""Alpha matting errors over the whole image (Rhemann et al., CVPR 2009).

Both arguments are uint8 (H, W) mattes, in which 255 is an opacity of 1.
"""

import cv2
import numpy as np

SUM_DIVISOR = 1000  # papers report sums in thousands
GRADIENT_SIGMA = 1.4
GRADIENT_RADIUS = 4  # where the Gaussian falls below 0.01


def compute_sad(prediction: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the sum of absolute differences, in thousands."""
    return cv2.norm(prediction, ground_truth, cv2.NORM_L1) / 255 / SUM_DIVISOR


def compute_mse(prediction: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the mean squared error."""
    return cv2.norm(prediction, ground_truth, cv2.NORM_L2SQR) / 255**2 / ground_truth.size


def compute_gradient_error(prediction: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the sum of squared differences between the gradient magnitudes, in thousands."""
    magnitudes = _compute_gradient_magnitude(prediction), _compute_gradient_magnitude(ground_truth)
    return cv2.norm(*magnitudes, cv2.NORM_L2SQR) / SUM_DIVISOR


def _compute_gradient_magnitude(matte: np.ndarray) -> np.ndarray:
    """Filter `matte` with a derivative of Gaussian whose 2-D kernel has unit L2 norm."""
    offsets = np.arange(-GRADIENT_RADIUS, GRADIENT_RADIUS + 1)
    gaussian = np.exp(-(offsets**2) / (2 * GRADIENT_SIGMA**2))
    derivative = offsets * gaussian
    kernels = gaussian / np.linalg.norm(gaussian), derivative / (255 * np.linalg.norm(derivative))
    horizontal, vertical = (
        cv2.sepFilter2D(matte, cv2.CV_32F, row_kernel, column_kernel, borderType=cv2.BORDER_REPLICATE)
        for row_kernel, column_kernel in (kernels[::-1], kernels)
    )
    return np.sqrt(horizontal**2 + vertical**2)  # the rounding of cv2.magnitude depends on memory alignment
