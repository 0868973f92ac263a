"""Token merging with static shapes: the most homogeneous 2x2 windows of a token grid each become one token."""

import torch
import torch.nn.functional as F
from torch import Tensor

WINDOW_TOKENS = 4


class MergedTokens:
    """A shortened token sequence, and the indices that restore the grid from it.

    Windows are ranked by the variance of their normalized tokens. The number that are merged depends only on the
    grid's size, so every shape is static and the images of a batch are independent.

    Args:
        tokens: (N, prefix + rows * columns, C), with the class and register tokens first.
        grid_size: (rows, columns), both even.
        fraction: The fraction of the grid's tokens that remains, from 0.25 (every window is merged) to 1.
    """

    def __init__(self, tokens: Tensor, grid_size: tuple[int, int], fraction: float) -> None:
        rows, columns = grid_size
        window_count = (rows // 2) * (columns // 2)
        prefix_count = tokens.shape[1] - WINDOW_TOKENS * window_count
        # Integer arithmetic, so that the count can be traced with a symbolic grid size.
        unmerged_count = window_count * round(1000 * (WINDOW_TOKENS * fraction - 1) / (WINDOW_TOKENS - 1)) // 1000
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        prefix_indices = positions[:prefix_count].expand(tokens.shape[0], -1)
        window_indices = positions[prefix_count:].view(rows // 2, 2, columns // 2, 2).transpose(1, 2).flatten(2)
        window_indices = window_indices.flatten(0, 1)

        windows = tokens[:, window_indices]
        normalized = F.layer_norm(windows.detach().float(), windows.shape[-1:])
        homogeneity = normalized.mean(2).square().sum(-1)  # the variance, negated, up to a constant
        order = homogeneity.argsort(1)

        # Indices into the original tokens followed by the window means.
        unmerged_indices = window_indices[order[:, :unmerged_count]].flatten(1)
        mean_indices = order[:, unmerged_count:] + tokens.shape[1]
        candidates = torch.cat([tokens, windows.mean(2)], 1)
        self.tokens = gather_tokens(candidates, torch.cat([prefix_indices, unmerged_indices, mean_indices], 1))

        # For each original token, the index of the token that represents it in `self.tokens`.
        ranks = order.argsort(1).view(-1, rows // 2, 1, columns // 2, 1)
        offsets = positions[:WINDOW_TOKENS].view(2, 1, 2)
        slots = torch.where(
            ranks < unmerged_count, WINDOW_TOKENS * ranks + offsets, ranks + (WINDOW_TOKENS - 1) * unmerged_count
        )
        self._indices = torch.cat([prefix_indices, slots.flatten(1) + prefix_count], 1)
        self._original_tokens = tokens

    def unmerge(self, updated_tokens: Tensor) -> Tensor:
        """Return the original sequence, with each token changed by as much as its representative changed."""
        return self._original_tokens + gather_tokens(updated_tokens - self.tokens, self._indices)


def gather_tokens(tokens: Tensor, indices: Tensor) -> Tensor:
    """Select (N, K) `indices` from (N, T, C) `tokens`. One index per token is cheaper than `gather`'s one per value."""
    offsets = torch.arange(tokens.shape[0], device=tokens.device)[:, None] * tokens.shape[1]
    return F.embedding(indices + offsets, tokens.flatten(0, 1))
