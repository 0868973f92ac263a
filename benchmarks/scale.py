"""How the time and memory of `popout predict` grow with the number of pixels and of files. Linux only.

    python benchmarks/scale.py IMAGE [--model MODEL] [--megapixels 1 10 100] [--files 100 1000]

Every input is IMAGE, resized and saved as a JPEG. Each run writes PNG cut-outs with the default options.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from PIL import Image

import popout

PREDICT_COMMAND = (sys.executable, "-m", "popout", "predict", "--quiet")


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def compile_package() -> None:
    """Write the bytecode of popout, as pip does. An editable install may otherwise be compiled on every start."""
    compileall.compile_dir(Path(popout.__file__).parent, quiet=1)


def save_resized(input_path: Path, pixel_count: float, output_path: Path) -> None:
    image = Image.open(input_path).convert("RGB")
    scale = (pixel_count / (image.width * image.height)) ** 0.5
    image.resize((round(image.width * scale), round(image.height * scale))).save(output_path, quality=92)


def measure_command(command: list) -> ResourceUsage:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return ResourceUsage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def print_row(label: str, input_path: Path, output_path: Path, model: str) -> None:
    usage = measure_command([*PREDICT_COMMAND, input_path, "-o", output_path, "-m", model])
    print(f"| {label} | {usage.seconds:.2f} | {usage.cpu_seconds:.2f} | {usage.megabytes:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--model", default="accurate")
    parser.add_argument("--megapixels", type=float, nargs="*", default=[1, 10, 100])
    parser.add_argument("--files", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--side", type=int, default=350, help="each image in a directory has this many pixels, squared")
    arguments = parser.parse_args()
    compile_package()
    # Fills the cache of optimized graphs, in another process to keep this one's peak memory low.
    subprocess.run([sys.executable, "-c", "import popout, sys; popout.load(sys.argv[1])", arguments.model], check=True)

    print("| Input | Seconds | CPU seconds | Peak memory, MB |\n|---|---:|---:|---:|")
    # A child's peak memory starts at its parent's, so the large inputs are created in another process.
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as executor:
        image_path = Path(directory, "image.jpg")
        for megapixels in arguments.megapixels:
            executor.submit(save_resized, arguments.image, megapixels * 1e6, image_path).result()
            label = f"One image of {megapixels:g} megapixels"
            print_row(label, image_path, image_path.with_suffix(".png"), arguments.model)
        save_resized(arguments.image, arguments.side**2, image_path)
        for file_count in arguments.files:
            input_directory, output_directory = (
                Path(directory, f"in-{file_count}"),
                Path(directory, f"out-{file_count}"),
            )
            input_directory.mkdir()
            for index in range(file_count):
                (input_directory / f"{index:05}.jpg").hardlink_to(image_path)
            print_row(f"{file_count:,} images", input_directory, output_directory, arguments.model)
            print_row(f"{file_count:,} images, all up to date", input_directory, output_directory, arguments.model)


if __name__ == "__main__":
    main()
