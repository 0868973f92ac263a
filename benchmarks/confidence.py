"""How well `Result.confidence` estimates the IoU of a mask and finds the failures.

python benchmarks/confidence.py DATASET [--model MODEL] [--every N] [--failures FILE]
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import popout
from popout.datasets import find_pairs, load_pair

MAX_FAILURE_IOU = 0.5
PERCENTILES = (0, 10, 25, 50, 75, 100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--every", type=int, default=1, help="use one image in this many")
    parser.add_argument("--failures", type=Path, help="write the failures' names, for `prompts.py corrections --names`")
    arguments = parser.parse_args()
    model, rows, failure_names = popout.load(arguments.model, threads=1), [], []
    for pair in find_pairs(arguments.dataset)[:: arguments.every]:
        image, mask = load_pair(pair)
        result = model.predict(image)
        predicted, expected = result.mask() > 0, mask > 0
        union = np.count_nonzero(predicted | expected)
        rows.append((result.confidence, np.count_nonzero(predicted & expected) / union if union else 1.0))
        if rows[-1][1] < MAX_FAILURE_IOU:
            failure_names.append(pair.name)
    if arguments.failures:
        arguments.failures.write_text("\n".join(failure_names))
    confidences, ious = np.array(sorted(rows, key=lambda row: row[0])).T

    print(f"Spearman correlation over {len(rows)} images: {spearmanr(confidences, ious).statistic:.3f}\n")
    print(f"| Images, by confidence | Mean confidence | Mean IoU | Of the {len(failure_names)} failures |")
    print("|---|--:|--:|--:|")
    for start, end in pairwise(PERCENTILES):
        part = slice(len(rows) * start // 100, len(rows) * end // 100)
        fraction = (ious[part] < MAX_FAILURE_IOU).sum() / max(1, len(failure_names))
        print(f"| {start} to {end} % | {confidences[part].mean():.3f} | {ious[part].mean():.3f} | {fraction:.0%} |")


if __name__ == "__main__":
    main()
