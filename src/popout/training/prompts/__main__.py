"""Train the prompt head: python -m popout.training.prompts MODEL DUTS_TR_DIRECTORY SECONDS OUTPUT_DIRECTORY"""

import argparse
from itertools import islice
from pathlib import Path

import cv2
import torch
from safetensors.torch import save_file

from popout.datasets import find_pairs
from popout.inference.registry import read_card, resolve_model_path
from popout.system import disable_malloc_trim
from popout.training.prompts.composites import CompositeSampler
from popout.training.prompts.features import FINE_STRIDE, generate_samples
from popout.training.prompts.head import SCALE
from popout.training.prompts.trainer import train_prompt_head
from popout.training.recipe import DUTS_TR_EXCLUDED_NAMES

HOLDOUT_STRIDE = 10  # every tenth pair by name is reserved for benchmarks/prompts.py
PATCH_SIZE = 14


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=resolve_model_path, help="the model whose frozen features the head reads")
    parser.add_argument("dataset", type=Path)
    parser.add_argument("seconds", type=float, help="training time, after the features are cached")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--samples", type=int, default=2000, help="composites to cache, at 2 MB each")
    parser.add_argument("--batch-size", type=int, default=3, help="composites in each step")
    parser.add_argument("--no-export", action="store_true", help="write the weights but not the ONNX graphs")
    arguments = parser.parse_args()

    disable_malloc_trim()
    cv2.setNumThreads(0)
    torch.set_flush_denormal(True)  # Gaussians and softmaxes underflow, and denormal arithmetic is slow on a CPU
    torch.manual_seed(0)
    pairs = sorted(find_pairs(arguments.dataset), key=lambda pair: pair.name)
    pairs = [
        pair for index, pair in enumerate(pairs) if index % HOLDOUT_STRIDE and pair.name not in DUTS_TR_EXCLUDED_NAMES
    ]
    paths = [(pair.image, pair.mask) for pair in pairs[:: max(1, len(pairs) // arguments.samples)]]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    token_side = round(read_card(arguments.model).size / PATCH_SIZE)
    sampler = CompositeSampler(paths, token_side * SCALE * FINE_STRIDE, device, worker_count=4)
    samples = generate_samples(arguments.model, sampler, 1 if device.type == "cpu" else 64)
    head = train_prompt_head(list(islice(samples, arguments.samples)), arguments.seconds, arguments.batch_size)

    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    weights = {name: tensor.contiguous() for name, tensor in head.state_dict().items()}
    save_file(weights, arguments.output_directory / "prompt_head.safetensors")
    if not arguments.no_export:
        from popout.training.prompts.export import export_prompt_head

        export_prompt_head(head, token_side, arguments.output_directory)


if __name__ == "__main__":
    main()
