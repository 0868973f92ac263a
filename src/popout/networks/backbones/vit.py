"""A plain vision transformer as a backbone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from popout.errors import UsageError
from popout.networks.backbones.base import TimmBackbone
from popout.networks.layers import build_pixel_shuffle, conv_bn_relu, resize
from popout.networks.token_merging import MergedTokens

PREFIX_TOKEN_NAMES = ("cls_token", "dist_token", "reg_token")
STEM_PIXELS_PER_PATCH = 16  # at stride 4, the stem's output is then four times as fine as the patch grid


class ViTBackbone(TimmBackbone):
    """Builds a feature pyramid from a vision transformer's single patch grid.

    The blocks at a quarter and at half of the depth are upsampled 4 and 2 times; those at three quarters and at the end
    stay on the grid. Patches lose edge positions, so the finest level is a small convolutional stem on the image.

    Args:
        trunk: A timm `VisionTransformer` with `dynamic_img_size`.
        in_channels: The image's channels.
        token_merging: See `Architecture.token_merging`.
    """

    def __init__(self, trunk: Any, in_channels: int, token_merging: tuple[tuple[int, float], ...]) -> None:
        super().__init__()
        width, depth = trunk.embed_dim, len(trunk.blocks)
        self.token_fractions = dict(token_merging)
        if not all(0 <= index < depth and 0.25 < fraction < 1 for index, fraction in token_merging):
            raise UsageError(
                f"token_merging needs block indices from 0 to {depth - 1} and fractions above 0.25 and below 1; "
                f"got {token_merging}."
            )
        self.trunk, self.patch_size = trunk, trunk.patch_embed.patch_size[0]
        self.size_multiple = self.patch_size * (2 if token_merging else 1)
        self.level_blocks = [max(depth * quarter // 4 - 1, 0) for quarter in (1, 2, 3, 4)]
        self.stem = nn.Sequential(conv_bn_relu(in_channels, 16, 3, stride=2), conv_bn_relu(16, 32, 3, stride=2))
        self.enlarge = nn.ModuleList([build_pixel_shuffle(width, 32, 4), build_pixel_shuffle(width, 64, 2)])
        self.channels = (32, 32, 64, width, width)
        self.stride_ratios = (1, 2, 2, 1)

    def set_input_size(self, size: int) -> None:
        side = self._round_side(size)
        self.trunk.set_input_size(img_size=(side, side))

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = map(self._round_side, images.shape[-2:])
        rows, columns = height // self.patch_size, width // self.patch_size
        early, middle, late, last = self._encode(resize(images, (height, width)), (rows, columns))
        edges = self.stem(resize(images, (rows * STEM_PIXELS_PER_PATCH, columns * STEM_PIXELS_PER_PATCH)))
        return [edges, self.enlarge[0](early), self.enlarge[1](middle), late, last]

    def _round_side(self, side: int) -> int:
        if side % self.size_multiple == 0:
            return side
        return max(1, round(side / self.size_multiple)) * self.size_multiple

    def _embed_patches(self, images: Tensor) -> Tensor:
        """Return the prefix and patch tokens, with the position embedding resampled to the grid as timm does it."""
        trunk = self.trunk
        patches = trunk.patch_embed(images)
        embedded_prefix_count = 0 if trunk.no_embed_class else trunk.num_prefix_tokens
        positions = trunk.pos_embed[:, embedded_prefix_count:].unflatten(1, trunk.patch_embed.grid_size)
        if torch.compiler.is_exporting() or positions.shape[1:3] != patches.shape[1:3]:  # an export fits every size
            grid = positions.movedim(-1, 1).float()  # a CPU has no bfloat16 kernel for this
            grid = F.interpolate(grid, patches.shape[1:3], mode="bicubic", antialias=True)
            positions = grid.movedim(1, -1).to(positions.dtype)
        tokens = (patches + positions).flatten(1, 2)
        if not trunk.num_prefix_tokens:
            return tokens
        prefix_tokens = [getattr(trunk, name, None) for name in PREFIX_TOKEN_NAMES]
        prefix = torch.cat([token for token in prefix_tokens if token is not None], 1)
        if embedded_prefix_count:
            prefix = prefix + trunk.pos_embed[:, :embedded_prefix_count]
        return torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens], 1)

    def _encode(self, images: Tensor, grid_size: tuple[int, int]) -> list[Tensor]:
        """Return the normalized patch tokens after each of `level_blocks`, as (N, C, rows, columns)."""
        tokens = self.trunk.norm_pre(self._embed_patches(images))
        merged: MergedTokens | None = None
        outputs = {}
        for index, block in enumerate(self.trunk.blocks):
            if index in self.token_fractions:
                tokens = tokens if merged is None else merged.unmerge(tokens)
                merged = MergedTokens(tokens, grid_size, self.token_fractions[index])
                tokens = merged.tokens
            tokens = block(tokens)
            if index in self.level_blocks:
                grid_tokens = tokens if merged is None else merged.unmerge(tokens)
                patches = self.trunk.norm(grid_tokens[:, self.trunk.num_prefix_tokens :])
                outputs[index] = patches.unflatten(1, grid_size).movedim(-1, 1)
        return [outputs[index] for index in self.level_blocks]
