"""popout's PNG encoder beside Pillow's and OpenCV's, on a cut-out of IMAGE at two sizes.

    python benchmarks/png_encoding.py IMAGE

Pillow and OpenCV run at their fastest settings that compress, and Pillow also at its default.
"""

import argparse
import io
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import popout
from popout.images import RenderedImage, encode_image, read_image, resize


def encode_with_pillow(rgba: np.ndarray, compress_level: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(rgba).save(file, "PNG", compress_level=compress_level)
    return file.getvalue()


ENCODERS: dict[str, Callable[[np.ndarray], bytes]] = {
    "popout": lambda rgba: encode_image(RenderedImage(rgba)),
    "OpenCV": lambda rgba: cv2.imencode(".png", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA))[1].tobytes(),
    "Pillow, level 1": partial(encode_with_pillow, compress_level=1),
    "Pillow, default": partial(encode_with_pillow, compress_level=6),
}


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--megapixels", type=float, nargs="+", default=[0.12, 12])
    arguments = parser.parse_args()
    image, model = read_image(arguments.image), popout.load("fast")

    print("| Megapixels | Encoder | CPU time, ms | Size, kB |\n|--:|---|--:|--:|")
    for megapixels in arguments.megapixels:
        scale = (megapixels * 1e6 / (image.size[0] * image.size[1])) ** 0.5
        rgb = resize(image.rgb, (round(image.size[0] * scale), round(image.size[1] * scale)))
        rgba = np.asarray(model.predict(rgb).cutout())
        for name, encode in ENCODERS.items():
            seconds = min(measure_cpu_seconds(partial(encode, rgba)) for _ in range(3))
            print(f"| {megapixels:g} | {name} | {1000 * seconds:.1f} | {len(encode(rgba)) / 1000:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
