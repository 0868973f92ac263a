"""Create the fine-tuning guide's dataset: photos converted to line drawings, which no built-in model was trained on.

    python examples/make_finetuning_dataset.py DUTS-TR OUTPUT_DIRECTORY

The pairs come from the built-in models' validation split: 100 in train/, 20 of those in few/, and 140 in test/.
unlabelled/ gets 1,000 other drawings, without masks.
"""

import argparse
import shutil
from pathlib import Path

import cv2

from popout.datasets import exclude_pairs, find_pairs, split
from popout.training import read_recipe


def write_drawing(source_path, output_directory):
    gray = cv2.imread(str(source_path), cv2.IMREAD_GRAYSCALE)
    output_directory.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(output_directory / source_path.name), 255 - cv2.Canny(cv2.GaussianBlur(gray, (0, 0), 1), 40, 120))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    others, held_out = split(exclude_pairs(find_pairs(arguments.dataset), read_recipe("accurate").exclude), 240)
    test, training = split(held_out, 100)
    for name, pairs in {"train": training, "few": training[::5], "test": test}.items():
        directory = arguments.output_directory / name
        (directory / "masks").mkdir(parents=True, exist_ok=True)
        for pair in pairs:
            write_drawing(pair.image, directory / "images")
            shutil.copy(pair.mask, directory / "masks")
    for pair in others[::10][:1000]:
        write_drawing(pair.image, arguments.output_directory / "unlabelled")


if __name__ == "__main__":
    main()
