"""A network composed of a backbone, a context module for each feature level, and a decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from popout.errors import UsageError
from popout.images import ImageSource, preprocess_batch, read_image
from popout.inference.depth import attach_depth
from popout.model_card import Architecture, Card
from popout.networks.backbones import build_backbone
from popout.networks.contexts import COARSEST_LEVEL_CONTEXTS, CONTEXTS
from popout.networks.decoders import DECODERS
from popout.networks.layers import resize_like


class Network(nn.Module):
    """Maps normalized (N, 3, H, W) images to (N, 1, H, W) logits. With `architecture.depth`, C is 4.

    Args:
        architecture: The names of the parts, and the decoder's width.
        pretrained_backbone: Whether to download the backbone's pretrained weights.
        drop_path: The backbone's stochastic depth rate in training, in [0, 1).

    Raises:
        UsageError: A part is unknown, or the parts are incompatible.
    """

    card: Card | None = None  # of the model file that the weights were loaded from
    logit_scale: float = 1.0  # multiplies the output of `forward`; `load_pretrained` sets it to the card's sharpness

    def __init__(self, architecture: Architecture, *, pretrained_backbone: bool = True, drop_path: float = 0.0) -> None:
        super().__init__()
        build_context, build_decoder = CONTEXTS[architecture.context], DECODERS[architecture.decoder]
        self.architecture = architecture
        self.backbone = build_backbone(architecture, pretrained=pretrained_backbone, drop_path=drop_path)
        self.decoder = build_decoder(architecture.width, self.backbone.stride_ratios)
        widths = getattr(self.decoder, "widths", ())
        if not 1 <= len(widths) <= len(self.backbone.channels):
            raise UsageError(
                f"The decoder {architecture.decoder!r} must set self.widths to the channels of 1 to "
                f"{len(self.backbone.channels)} feature levels; got {widths!r}."
            )
        build_finer_context = CONTEXTS["plain"] if architecture.context in COARSEST_LEVEL_CONTEXTS else build_context
        factories = [build_finer_context] * (len(widths) - 1) + [build_context]
        self.contexts = nn.ModuleList(
            factory(in_channels, width)
            for factory, in_channels, width in zip(
                factories, self.backbone.channels[-len(widths) :], widths, strict=True
            )
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return the main output: float32 (N, 1, H, W) logits."""
        return self.decode(self.forward_features(images), images)[0] * self.logit_scale

    def forward_features(self, images: Tensor) -> list[Tensor]:
        """Return the decoder's inputs, fine to coarse: (N, decoder.widths[i], h, w) after the context modules."""
        return self.apply_contexts(self.backbone(images)[-len(self.contexts) :])

    def apply_contexts(self, levels: list[Tensor]) -> list[Tensor]:
        """Apply each context module to its level. `levels` are the backbone's coarsest, one for each module."""
        return [context(level) for context, level in zip(self.contexts, levels, strict=True)]

    def decode(self, levels: list[Tensor], images: Tensor) -> list[Tensor]:
        """Return the main output and then any side outputs, each as float32 logits at the size of `images`."""
        return collect_logits(self.decoder(levels), images)

    def preprocess(self, image: ImageSource, *, depth: ImageSource | None = None) -> Tensor:
        """Return `image` resized and normalized as the card specifies: (1, C, size, size), on the network's device.

        Raises:
            UsageError: The network has no card, or `depth` does not match `architecture.depth`.
        """
        card = self.get_card()
        pixels = attach_depth(card, read_image(image).rgb, depth)
        batch = preprocess_batch([pixels], card.size, card.mean, card.std)
        return torch.from_numpy(batch).to(next(self.parameters()).device)

    def get_card(self) -> Card:
        """Return the card of the model file that the weights came from, with its input size and normalization."""
        if self.card is None:
            raise UsageError("This network has no card, because it was not loaded from a model. Use load_pretrained.")
        return self.card

    def set_input_size(self, size: int) -> None:
        """Resample position embeddings for `size` x `size` inputs. Call it before creating an optimizer."""
        self.backbone.set_input_size(size)


def collect_logits(outputs: Tensor | Sequence[Tensor], images: Tensor) -> list[Tensor]:
    """Return a module's output, or each of its outputs, as float32 logits at the height and width of `images`.

    Raises:
        UsageError: An output is not an (N, 1, h, w) tensor.
    """
    logits = list(outputs) if isinstance(outputs, list | tuple) and outputs else [outputs]
    resized = []
    for output in logits:
        if not isinstance(output, Tensor) or output.ndim != 4 or output.shape[1] != 1:
            description = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise UsageError(
                f"A decoder or network must return (N, 1, h, w) logits or a list of them; got {description}."
            )
        resized.append(resize_like(output.float(), images))
    return resized
