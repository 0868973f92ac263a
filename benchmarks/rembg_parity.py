"""Compare `popout.rembg` with the real rembg: signatures, and the output of the same calls.

    python benchmarks/rembg_parity.py IMAGE --rembg ENVIRONMENT

ENVIRONMENT is a virtual environment with rembg installed. rembg runs u2netp, so the masks differ as the models do.
The exit status is 1 if a signature, or an output's type, shape or dtype, differs.
"""

import argparse
import inspect
import io
import itertools
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

OPTION_SETS = [
    {},
    {"only_mask": True},
    {"only_mask": True, "post_process_mask": True},
    {"only_mask": True, "bgcolor": (0, 255, 0, 255)},
    {"post_process_mask": True},
    {"alpha_matting": True, "alpha_matting_erode_size": 5},
    {"decontaminate": True},
    {"putalpha": True},
    {"bgcolor": (0, 255, 0, 255)},
    {"bgcolor": (0, 255, 0, 100)},
]


def create_inputs(image_path: Path) -> dict[str, object]:
    image = Image.open(image_path).convert("RGB")
    exif, rotated_file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(rotated_file, "JPEG", exif=exif)
    return {
        "bytes": image_path.read_bytes(),
        "rotated bytes": rotated_file.getvalue(),
        "PIL": image,
        "PIL RGBA": image.convert("RGBA"),
        "array": np.asarray(image),
        "gray array": np.asarray(image.convert("L")),
    }


def record_outputs(module_name: str, image_path: Path, output_directory: Path) -> None:
    """Save the pixels of every call, and a JSON description of the signatures and output types."""
    module = import_module(module_name)
    session = module.new_session("u2netp")
    descriptions = {
        function.__name__: [
            f"{parameter.kind} {parameter.name}={parameter.default}"
            for parameter in inspect.signature(function).parameters.values()
        ]
        for function in (module.remove, module.new_session)
    }
    pixels = {}
    for (input_name, data), options in itertools.product(create_inputs(image_path).items(), OPTION_SETS):
        if input_name in ("bytes", "PIL", "array") or not options:
            output, key = module.remove(data, session=session, **options), f"{input_name} {options}"
            pixels[key] = np.asarray(Image.open(io.BytesIO(output)) if isinstance(output, bytes) else output)
            descriptions[key] = [type(output).__name__, str(pixels[key].shape), str(pixels[key].dtype)]
    np.savez(output_directory / f"{module_name}.npz", **pixels)
    (output_directory / f"{module_name}.json").write_text(json.dumps(descriptions))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--rembg", type=Path, required=True, metavar="ENVIRONMENT")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for python, module_name in ((arguments.rembg / "bin/python", "rembg"), (sys.executable, "popout.rembg")):
            subprocess.run([python, __file__, "--record", module_name, arguments.image, directory], check=True)
        expected, actual = (json.loads((directory / f"{name}.json").read_text()) for name in ("rembg", "popout.rembg"))
        with np.load(directory / "rembg.npz") as expected_pixels, np.load(directory / "popout.rembg.npz") as pixels:
            for key in expected:
                if expected[key] != actual[key]:
                    print(f"DIFFERENT {key}: {expected[key]} in rembg, {actual[key]} in popout")
                elif key in pixels:
                    difference = np.abs(expected_pixels[key].astype(float) - pixels[key]).mean()
                    print(f"same {key}: {' '.join(actual[key])}, mean pixel difference {difference:.1f} of 255")
                else:
                    print(f"same {key} signature")
    return int(expected != actual)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--record"]:
        record_outputs(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
    else:
        sys.exit(main())
