"""Helpers for the training tests."""

import onnx
import torch

from popout.training import read_recipe
from popout.training.batches import BatchSampler
from popout.training.data import prepare_data
from popout.training.device import DeviceContext
from popout.training.plan import make_plan
from tests.helpers import run_cli

CPU = DeviceContext(torch.device("cpu"), bf16=False)


def read_weights(run):
    return {tensor.name: tensor.raw_data for tensor in onnx.load(run / "model.onnx").graph.initializer}


def run_train(*arguments):
    return run_cli("train", "--device", "cpu", *arguments)


def create_sampler(pairs, recipe_file, *settings, context=CPU, **plan_options):
    plan = make_plan(pairs, read_recipe(recipe_file, settings), "test", **plan_options)
    return BatchSampler(prepare_data(plan, context), plan.recipe, plan.card, context)
