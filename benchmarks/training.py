"""Training throughput in images per second: each recipe at its final size, beside a plain float32 loop.

    python benchmarks/training.py DATASET [RECIPE ...] [--steps 10]

The plain loop has the same network and frozen layers, PyTorch's default layers, memory layout and AdamW, and one batch
that is ready in memory. popout's time includes sampling and augmentation. Each figure is the median over the steps.
"""

import argparse
import statistics
import timeit
from pathlib import Path

import torch

from popout.datasets import find_pairs
from popout.training import read_recipe
from popout.training.data import prepare_data
from popout.training.device import configure_process, open_device
from popout.training.loss import build_loss
from popout.training.optimizer import set_train_mode
from popout.training.plan import make_plan
from popout.training.run_directory import RunDirectory
from popout.training.trainer import Trainer

SETTINGS = "progressive_sizes=[]", "multi_scale_sizes=[]", "pretrained_backbone=false", "teacher=''"


def measure_throughput(run_step, plan, step_count):
    durations = timeit.repeat(run_step, number=1, repeat=step_count + 1)[1:]  # the first step warms up
    return plan.recipe.batch_size / statistics.median(durations)


def measure_popout(plan, step_count):
    with open_device("cpu", plan.recipe.precision) as context:
        trainer = Trainer(plan.build_network(False), plan, prepare_data(plan, context), RunDirectory(Path()), context)
        return measure_throughput(trainer.run_step, plan, step_count)


def measure_plain_loop(plan, step_count):
    network, recipe = plan.build_network(False), plan.recipe
    layers = network.backbone.get_parameter_groups()
    for layer in layers[: round(recipe.optimizer.frozen_backbone_fraction * len(layers))]:
        for parameter in layer:
            parameter.requires_grad = False
    set_train_mode(network)
    optimizer, compute_loss = torch.optim.AdamW(network.parameters(), 1e-5), build_loss(recipe.losses)
    images, masks = (torch.rand(recipe.batch_size, channels, recipe.size, recipe.size) for channels in (3, 1))

    def run_step():
        optimizer.zero_grad()
        compute_loss(network(images), masks).backward()
        optimizer.step()

    return measure_throughput(run_step, plan, step_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("recipes", nargs="*", default=["accurate", "fast", "gscinet", "mfdanet"])
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    pairs = find_pairs(arguments.dataset)[:20]
    plans = [make_plan(pairs, read_recipe(name, SETTINGS), name) for name in arguments.recipes]
    baselines = [measure_plain_loop(plan, arguments.steps) for plan in plans]
    configure_process()  # as `popout train` does
    print("| Recipe | Plain loop | popout | Ratio |\n|---|--:|--:|--:|")
    for plan, baseline in zip(plans, baselines, strict=True):
        throughput = measure_popout(plan, arguments.steps)
        print(f"| `{plan.card.name}` | {baseline:.1f} | {throughput:.1f} | {throughput / baseline:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
