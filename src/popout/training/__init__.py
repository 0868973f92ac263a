"""Training and ablation. Needs the `train` extra."""

from popout.errors import require_extra

with require_extra("train"):
    from popout.training.api import train
    from popout.training.recipe import Recipe, read_recipe

__all__ = ["Recipe", "read_recipe", "train"]
