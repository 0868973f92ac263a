"""popout beside rembg with u2netp, its fastest model, on the same images. Linux only.

    python benchmarks/compare_rembg.py IMAGES LARGE_IMAGE --rembg ENVIRONMENT [--model MODEL ...]

ENVIRONMENT is a virtual environment with rembg[cpu,cli], and U2NET_HOME names the directory that holds u2netp.onnx.
IMAGES is a directory of JPEG files about 400 pixels wide, and LARGE_IMAGE is resized to 12 megapixels.
Whole commands are timed for the first two models.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scale import PREDICT_COMMAND, compile_package, measure_command, save_resized

WARM_SCRIPT = """
import statistics, sys, time
from pathlib import Path
{setup}
durations = []
for path in sorted(Path(sys.argv[1]).iterdir())[:31]:
    content = path.read_bytes()
    start = time.perf_counter()
    {call}
    durations.append(time.perf_counter() - start)
print(statistics.median(durations[1:]))
"""
POPOUT_WARM_SCRIPT = WARM_SCRIPT.format(
    setup="import popout; model = popout.load(sys.argv[2])", call="model.predict(content).map"
)
REMBG_WARM_SCRIPT = WARM_SCRIPT.format(
    setup="import io, rembg, PIL.Image; session = rembg.new_session('u2netp')",
    call="rembg.remove(PIL.Image.open(io.BytesIO(content)), session=session, only_mask=True)",
)


def measure_repeatedly(command: list, repeat_count: int) -> tuple[float, float]:
    """Return a command's median seconds and its peak megabytes."""
    usages = [measure_command(command) for _ in range(repeat_count)]
    return statistics.median(usage.seconds for usage in usages), max(usage.megabytes for usage in usages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("large_image", type=Path)
    parser.add_argument("--rembg", type=Path, required=True)
    parser.add_argument("--model", nargs="+", default=["accurate", "fast", "gscinet", "mfdanet"])
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    rembg_bin = arguments.rembg / "bin"
    compile_package()

    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as executor:
        input_directory, output_directory = Path(directory, "images"), Path(directory, "out")
        large_path, output_file = Path(directory, "large.jpg"), Path(directory, "out.png")
        input_directory.mkdir()
        image_paths = sorted(arguments.images.glob("*.jpg"))
        for path in image_paths[:: max(1, len(image_paths) // 100)][:100]:
            shutil.copy(path, input_directory)
        executor.submit(save_resized, arguments.large_image, 12e6, large_path).result()

        print("| Work | Model | rembg | popout | Ratio |\n|---|---|--:|--:|--:|")
        rembg_seconds = float(subprocess.check_output([rembg_bin / "python", "-c", REMBG_WARM_SCRIPT, input_directory]))
        for model in arguments.model:
            seconds = float(subprocess.check_output([sys.executable, "-c", POPOUT_WARM_SCRIPT, input_directory, model]))
            cells = f"{1000 * rembg_seconds:.0f} ms | {1000 * seconds:.1f} ms | {rembg_seconds / seconds:.1f}x"
            print(f"| One small image, warm, bytes to map | {model} | {cells} |", flush=True)

        for label, subcommand, input_path, output_path, repeat_count in (
            ("one small image", "i", image_paths[0], output_file, 5),
            ("one 12-megapixel image", "i", large_path, output_file, 3),
            ("a directory of 100 images", "p", input_directory, output_directory, 1),
        ):
            rembg_command = [rembg_bin / "rembg", subcommand, "-m", "u2netp", input_path, output_path]
            rembg_seconds, rembg_megabytes = measure_repeatedly(rembg_command, repeat_count)
            for model in arguments.model[:2]:
                command = [*PREDICT_COMMAND, input_path, "-o", output_path, "-m", model, "--overwrite"]
                seconds, megabytes = measure_repeatedly(command, repeat_count)
                cells = f"{rembg_seconds:.1f} s, {rembg_megabytes:.0f} MB | {seconds:.2f} s, {megabytes:.0f} MB"
                print(f"| Whole command, {label} | {model} | {cells} | {rembg_seconds / seconds:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
