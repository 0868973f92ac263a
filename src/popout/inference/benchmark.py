"""Measuring a model's latency and throughput, from a JPEG's bytes to a saliency map at the image's size."""

import io
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from popout.images import read_image, resize
from popout.inference.model import Model

DEFAULT_IMAGE_SIZE = (400, 300)
MIN_ITERATIONS = 3


def create_sample_jpeg(size: tuple[int, int] = DEFAULT_IMAGE_SIZE) -> bytes:
    """Return a synthetic JPEG that takes about as long to decode as a photograph of that (width, height).

    It shows one large object, so that no model spends a second pass on it.
    """
    rng = np.random.default_rng(0)
    pixels = resize(rng.integers(60, 140, (6, 8, 3), np.uint8), size)
    y, x = np.ogrid[-1 : 1 : size[1] * 1j, -1 : 1 : size[0] * 1j]
    pixels[x**2 < 0.35 - y**2] = (220, 60, 30)
    file = io.BytesIO()
    Image.fromarray(pixels + rng.integers(0, 20, pixels.shape, np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def measure_latency(model: Model, seconds: float = 2.0, size: tuple[int, int] = DEFAULT_IMAGE_SIZE) -> float:
    """Return the median seconds for one image at a time, over about `seconds` after a warm-up."""
    return statistics.median(time_iterations(model, [create_sample_jpeg(size)], seconds))


def measure_throughput(
    model: Model, seconds: float, size: tuple[int, int], worker_count: int, batch_size: int
) -> float:
    """Return the images per second of `worker_count` threads that each predict batches of `batch_size`."""
    images = [create_sample_jpeg(size)] * batch_size
    with ThreadPoolExecutor(worker_count) as executor:
        worker_durations = executor.map(lambda _: time_iterations(model, images, seconds), range(worker_count))
        return sum(batch_size / statistics.mean(durations) for durations in worker_durations)


def time_iterations(model: Model, images: list[bytes], seconds: float) -> list[float]:
    """Return the durations of at least `MIN_ITERATIONS` predictions of `images`, after one to warm up."""
    depths = [read_image(image).rgb[..., 0] for image in images] if model.requires_depth else None
    durations: list[float] = []
    while len(durations) <= MIN_ITERATIONS or sum(durations[1:]) < seconds:
        start_time = time.perf_counter()
        for result in model.predict_batch(images, depths=depths):
            _ = result.map
        durations.append(time.perf_counter() - start_time)
    return durations[1:]
