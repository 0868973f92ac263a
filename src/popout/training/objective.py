"""The training objective: a network with its losses, as one module that can be compiled and distributed."""

from torch import Tensor, nn

from popout.networks import Network
from popout.networks.layers import resize_like
from popout.training.batches import Batch
from popout.training.device import DeviceContext
from popout.training.distillation import DistillationHeads, compute_distillation_loss
from popout.training.loss import build_loss
from popout.training.recipe import Recipe


class Objective(nn.Module):
    """Maps a batch to its scalar loss. The distillation `heads` are trained, but are not part of the model."""

    def __init__(self, network: nn.Module, recipe: Recipe, context: DeviceContext) -> None:
        super().__init__()
        self.network, self.context = network, context
        self.side_output_weight, self.teacher_weight = recipe.side_output_weight, recipe.teacher_weight
        self.compute_loss = build_loss(recipe.losses, recipe.edge_weight)
        distills = recipe.teacher and recipe.teacher_weight
        self.heads = DistillationHeads(network.decoder.widths[-2:] if distills and isinstance(network, Network) else ())

    def forward(self, batch: Batch) -> Tensor:
        with self.context.autocast():
            if isinstance(self.network, Network):
                levels = self.network.forward_features(batch.images)
                outputs = self.network.decode(levels, batch.images)
            else:
                outputs = predict_logits(self.network, batch.images)
            student_features = self.heads(levels) if len(self.heads) else None
        loss = self.compute_loss(outputs[0], batch.masks)
        for side_output in outputs[1:]:
            loss = loss + self.side_output_weight * self.compute_loss(side_output, batch.masks)
        if student_features is not None and batch.teacher_features is not None:
            distance = compute_distillation_loss(student_features, batch.teacher_features, batch.affine_matrices)
            loss = loss + self.teacher_weight * distance
        return loss


def predict_logits(module: nn.Module, images: Tensor) -> list[Tensor]:
    """Return the main output and any side outputs of `module`, as float32 logits at the size of `images`."""
    outputs = module(images)
    return [resize_like(x.float(), images) for x in ([outputs] if isinstance(outputs, Tensor) else outputs)]
