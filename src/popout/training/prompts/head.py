"""A small network that turns a frozen backbone's features, a saliency map and prompts into a new map.

The encoder runs once for an image. It builds graphs of which tokens belong together, and upsampling weights that follow
the image's edges. The decoder propagates prompts along those graphs. Learning affinities instead of objects needs few
samples, and transfers to objects that are not salient.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from popout.inference.prompt_head import MIN_PROBABILITY
from popout.training.prompts.encoding import compute_cell_offsets, reduce_by_label, render_box, render_gaussians

LEVEL_CHANNELS = (32, 32, 64, 384, 384)
SOURCE_WIDTHS = (384, 384, 256, 64)  # token features: the late and last levels, the middle level, the two fine levels
KEY_WIDTH, TOKEN_WIDTH, MESSAGE_WIDTH, FINE_WIDTH, BLOCK_COUNT = 32, 48, 16, 8, 4
INSTANCE_WIDTH = 128  # of the hidden layer that computes the instance keys
KEY_COUNT = len(SOURCE_WIDTHS) + 1  # a linear key for each source, then the instance key
GRAPH_SIGMAS = (0.08, 0.35)  # the initial range of each graph, as a fraction of the image's side
TOKEN_SIGMAS, FINE_SIGMA = (0.04, 0.12, 0.3), 0.02
SCALE = 4  # fine cells along a token's side
CONTEXT_CHANNELS = 6


class Embedding(NamedTuple):
    """The encoder's outputs for N images of T tokens."""

    tokens: Tensor  # (N, T, TOKEN_WIDTH)
    keys: Tensor  # (N, KEY_COUNT, T, KEY_WIDTH), of unit length
    graphs: Tensor  # (N, graphs, T, T); each row sums to 1
    upsampling: Tensor  # (N, T, SCALE ** 2, 9): each fine cell's weights for the 3x3 tokens around it
    fine: Tensor  # (N, FINE_WIDTH, S, S)


def gather_neighbors(maps: Tensor) -> Tensor:
    """Return (N, H * W, 9, C): the 3x3 neighborhood of each cell of (N, C, H, W) `maps`."""
    height, width = maps.shape[-2:]
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate").permute(0, 2, 3, 1)
    return torch.stack([padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)], 3).flatten(1, 2)


def concatenate_tokens(levels: list[Tensor]) -> Tensor:
    """Return (N, T, sum(SOURCE_WIDTHS)) from the five levels."""
    edges, early, middle, late, last = levels
    pooled = [F.avg_pool2d(level, SCALE) for level in (edges, early)]
    return torch.cat([source.flatten(2).mT for source in (late, last, F.pixel_unshuffle(middle, 2), *pooled)], 2)


class InstanceKeys(nn.Module):
    """Maps (N, T, C) token features to (N, T, KEY_WIDTH) keys, which are trained to agree within an object."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.input = nn.Linear(in_channels, INSTANCE_WIDTH)
        self.local = nn.Conv2d(INSTANCE_WIDTH, INSTANCE_WIDTH, 3, padding=1, groups=INSTANCE_WIDTH)
        self.hidden = nn.Linear(INSTANCE_WIDTH, INSTANCE_WIDTH)
        self.output = nn.Linear(INSTANCE_WIDTH, KEY_WIDTH)

    def forward(self, features: Tensor, side: int) -> Tensor:
        tokens = self.input(features)
        local = self.local(tokens.mT.unflatten(2, (side, side))).flatten(2).mT
        return self.output(tokens + self.hidden((tokens + local).relu()))


class PromptEncoder(nn.Module):
    """The part of the head that is independent of the prompts."""

    token_mean: Tensor
    token_scale: Tensor
    fine_scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        width, fine_channels = sum(SOURCE_WIDTHS), sum(LEVEL_CHANNELS[:2])
        self.register_buffer("token_mean", torch.zeros(width))
        self.register_buffer("token_scale", torch.ones(width))
        self.register_buffer("fine_scale", torch.ones(fine_channels, 1, 1))
        self.tokens = nn.Linear(width, TOKEN_WIDTH + 4 * FINE_WIDTH)
        self.keys = nn.ModuleList(nn.Linear(source_width, KEY_WIDTH, bias=False) for source_width in SOURCE_WIDTHS)
        self.instance_keys = InstanceKeys(width)
        self.graph_weights = nn.Parameter(torch.zeros(len(GRAPH_SIGMAS), KEY_COUNT))
        self.graph_ranges = nn.Parameter(torch.zeros(len(GRAPH_SIGMAS), 1, 1))
        self.fine_input = nn.Conv2d(fine_channels, 2 * FINE_WIDTH, 1)
        self.fine_output = nn.Conv2d(2 * FINE_WIDTH, 2 * FINE_WIDTH, 3, padding=1)
        self.upsampling = nn.Linear(TOKEN_WIDTH, SCALE**2 * 9)
        offsets = (torch.arange(SCALE)[:, None] + 0.5) / SCALE - 0.5 - torch.arange(-1, 2)
        self.upsampling.bias.data = -2 * (offsets[:, None, :, None] ** 2 + offsets[None, :, None, :] ** 2).flatten()

    @torch.no_grad()
    def initialize(self, levels: list[Tensor]) -> None:
        """Standardize the inputs for these samples, and start the keys as each source's principal components."""
        features = concatenate_tokens(levels)
        self.token_mean.copy_(features.mean((0, 1)))
        self.token_scale.copy_(1 / (features.std((0, 1)) + 1e-3))
        self.fine_scale.copy_(1 / (torch.cat(levels[:2], 1).std((0, 2, 3)) + 1e-3)[:, None, None])
        centered = ((features - features.mean(1, keepdim=True)) * self.token_scale).flatten(0, 1)
        for projection, source in zip(self.keys, centered.split(SOURCE_WIDTHS, 1), strict=True):
            variances, directions = torch.linalg.eigh(source.T @ source / len(source))
            components = directions[:, -KEY_WIDTH:] * variances[-KEY_WIDTH:] ** -0.25
            projection.get_parameter("weight").copy_(0.1 * components.T / components.std())

    def forward(self, *levels: Tensor) -> Embedding:
        side = levels[-1].shape[-1]
        features = torch.addcmul(-self.token_mean * self.token_scale, concatenate_tokens([*levels]), self.token_scale)
        tokens, sub_tokens = self.tokens(features).split([TOKEN_WIDTH, 4 * FINE_WIDTH], 2)
        sources = features.split(SOURCE_WIDTHS, 2)
        keys = torch.stack([projection(source) for projection, source in zip(self.keys, sources, strict=True)], 1)
        keys = torch.cat([keys - keys.mean(2, keepdim=True), self.instance_keys(features, side)[:, None]], 1)
        keys = F.normalize(keys, dim=3)

        positions = (torch.arange(side, device=keys.device) + 0.5) / side
        distances = (positions - positions[:, None]) ** 2
        distances = (distances[:, None, :, None] + distances[None, :, None, :]).reshape(side**2, side**2)
        sigmas = keys.new_tensor(GRAPH_SIGMAS)[:, None, None] * self.graph_ranges.exp()
        all_keys = keys.transpose(1, 2)[:, None]
        queries = all_keys * 3 * (3 * self.graph_weights).exp()[:, None, :, None]
        graphs = (queries.flatten(3) @ all_keys.flatten(3).mT - distances * (0.5 / sigmas**2)).softmax(3)

        hidden = F.conv2d(torch.cat(levels[:2], 1), self.fine_input.weight * self.fine_scale, self.fine_input.bias)
        guide, fine = self.fine_output(hidden.relu()).chunk(2, 1)
        sub_tokens = F.pixel_shuffle(sub_tokens.mT.unflatten(2, (side, side)), 2)
        guide = guide + F.interpolate(sub_tokens, scale_factor=SCALE / 2, mode="bilinear")
        cells = F.pixel_unshuffle(guide, SCALE).flatten(2).mT.unflatten(2, (FINE_WIDTH, SCALE**2)).mT
        neighbors = gather_neighbors(F.avg_pool2d(guide, SCALE))
        similarity = cells @ neighbors.mT - 0.5 * (neighbors * neighbors).sum(3)[:, :, None]
        upsampling = (similarity + self.upsampling(tokens).unflatten(2, (SCALE**2, 9))).softmax(3)
        return Embedding(tokens, keys, graphs, upsampling, fine)


class PropagationBlock(nn.Module):
    """One step of message passing along the graphs and between adjacent tokens, on (N, E, T, C) tokens."""

    def __init__(self) -> None:
        super().__init__()
        message_width = len(GRAPH_SIGMAS) * MESSAGE_WIDTH
        self.norm = nn.LayerNorm(TOKEN_WIDTH)
        self.messages = nn.Linear(TOKEN_WIDTH, message_width)
        self.local = nn.Conv2d(message_width, message_width, 3, padding=1, groups=message_width)
        self.hidden = nn.Linear(TOKEN_WIDTH + 2 * message_width, 2 * TOKEN_WIDTH)
        self.output = nn.Linear(2 * TOKEN_WIDTH, TOKEN_WIDTH)

    def forward(self, tokens: Tensor, graphs: Tensor, side: int) -> Tensor:
        normalized = self.norm(tokens)
        messages = self.messages(normalized)
        grouped = messages.unflatten(3, (len(GRAPH_SIGMAS), MESSAGE_WIDTH)).transpose(1, 3).flatten(3)
        received = (graphs @ grouped).unflatten(3, (-1, MESSAGE_WIDTH)).transpose(1, 3).flatten(3)
        local = self.local(messages.reshape(-1, side, side, messages.shape[3]).permute(0, 3, 1, 2))
        local = local.permute(0, 2, 3, 1).reshape(messages.shape)
        return tokens + self.output(self.hidden(torch.cat([normalized, received, local], 3)).relu())


class PromptDecoder(nn.Module):
    """The part of the head that runs for each set of prompts."""

    def __init__(self) -> None:
        super().__init__()
        prompt_channels = 2 * (2 * KEY_COUNT + len(TOKEN_SIGMAS)) + CONTEXT_CHANNELS
        self.token_prompts = nn.Linear(prompt_channels, TOKEN_WIDTH)
        nn.init.normal_(self.token_prompts.weight, std=0.5)  # large enough to outweigh the tokens from the first step
        self.blocks = nn.ModuleList(PropagationBlock() for _ in range(BLOCK_COUNT))
        self.token_output = nn.Sequential(nn.LayerNorm(TOKEN_WIDTH), nn.Linear(TOKEN_WIDTH, FINE_WIDTH))
        self.fine_input = nn.Conv2d(2 * FINE_WIDTH + 2 + CONTEXT_CHANNELS, 2 * FINE_WIDTH, 1)
        self.fine_output = nn.Conv2d(2 * FINE_WIDTH, 2, 3, padding=1)

    def forward(
        self,
        tokens: Tensor,
        keys: Tensor,
        graphs: Tensor,
        upsampling: Tensor,
        fine: Tensor,
        maps: Tensor,
        points: Tensor,
        labels: Tensor,
        box: Tensor,
    ) -> Tensor:
        """Return (B, 2, S, S) as (bias, gate). The new logits are `bias + gate * logit(saliency)`.

        The gate passes the saliency map's own edges through, at any resolution. The first five arguments are an
        `Embedding` of N images. The others hold B = N * E sets of prompts, E consecutive ones for each image.

        Args:
            maps: (B, 3, S, S): the saliency, its regions that have a keep point, and those that have a remove point.
            points: (B, P, 2) as (x, y) in [0, 1].
            labels: (B, P); 1 keeps, -1 removes, and 0 is padding.
            box: (B, 4) as (left, top, right, bottom) in [0, 1], or zeros for no box.
        """
        image_count, fine_side, side = len(tokens), maps.shape[-1], maps.shape[-1] // SCALE
        inside = render_box(box, fine_side)
        has_box = (box[:, 2:3] > 0).float()[..., None, None]
        has_keep = labels.relu().amax(1)[:, None, None, None].expand_as(inside)
        context = torch.cat([maps, inside, has_box - inside, has_keep], 1)

        prompts = torch.cat([self._encode_points(keys, points, labels, side), F.avg_pool2d(context, SCALE)], 1)
        state = 0.5 * tokens[:, None] + self.token_prompts(prompts.flatten(2).mT).unflatten(0, (image_count, -1))
        for block in self.blocks:
            state = block(state, graphs, side)
        coarse = self.token_output(state).mT.reshape(image_count, -1, side, side)
        cells = (upsampling @ gather_neighbors(coarse)).permute(0, 3, 2, 1)
        upsampled = F.pixel_shuffle(cells.reshape(len(maps), -1, side, side), SCALE)

        clicks = reduce_by_label(render_gaussians(points, fine_side, FINE_SIGMA)[:, :, None], labels)
        fine = fine[:, None].expand(-1, len(maps) // image_count, -1, -1, -1).flatten(0, 1)
        inputs = torch.cat([upsampled, fine, clicks, context], 1).contiguous(memory_format=torch.channels_last)
        bias, gate = (upsampled[:, :2] + self.fine_output(self.fine_input(inputs).relu())).chunk(2, 1)
        return torch.cat([4 * bias, gate.sigmoid()], 1)

    @staticmethod
    def _encode_points(keys: Tensor, points: Tensor, labels: Tensor, side: int) -> Tensor:
        """Return each token's distance from the points and its affinity with them, (B, C, side, side)."""
        x, y = ((1 - (offset * side).abs()).relu() for offset in compute_cell_offsets(points, side))
        bilinear_weights = (x * y).reshape(len(keys), 1, -1, side * side)
        affinities = F.normalize(bilinear_weights @ keys, dim=3) @ keys.mT
        affinities = (affinities.transpose(1, 2).reshape(len(points), -1, keys.shape[1], side, side) + 0.5).relu()
        gaussians = torch.stack([render_gaussians(points, side, sigma) for sigma in TOKEN_SIGMAS], 2)
        return reduce_by_label(torch.cat([affinities, affinities * gaussians[:, :, -1:], gaussians], 2), labels)


class PromptHead(nn.Module):
    """The encoder and the decoder, which are trained together and exported as two graphs."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = PromptEncoder(), PromptDecoder()

    def forward(self, levels: list[Tensor], maps: Tensor, points: Tensor, labels: Tensor, box: Tensor) -> Tensor:
        """Return (B, 1, S, S) logits. `PromptDecoder.forward` documents the arguments."""
        return self.decode(self.encoder(*levels), maps, points, labels, box)

    def decode(self, embedding: Embedding, maps: Tensor, points: Tensor, labels: Tensor, box: Tensor) -> Tensor:
        """Return the result of `forward`, given the encoder's outputs."""
        bias, gate = self.decoder(*embedding, maps, points, labels, box).chunk(2, 1)
        return bias + gate * maps[:, :1].logit(MIN_PROBABILITY)
