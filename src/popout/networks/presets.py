"""The two papers' networks, the rows of their ablation tables, and pretrained networks."""

from os import PathLike

from popout.errors import UsageError
from popout.inference.registry import BUILTIN_PREFIX, resolve_model_path
from popout.model_card import Architecture
from popout.networks.network import Network
from popout.networks.weights import load_network

RESNET_50 = "resnet50.tv_in1k"


def _build_rows(width: int, *names: str) -> dict[str, Architecture]:
    parts = {name: name.partition("+") for name in names}
    return {name: Architecture(RESNET_50, context, decoder, width) for name, (context, _, decoder) in parts.items()}


ABLATIONS = {
    "gscinet": _build_rows(128, "plain+top", "plain+fpn", "plain+afsim", "aspp+fpn", "mscam+fpn", "mscam+afsim"),
    "mfdanet": _build_rows(
        148,
        *("plain+fpn", "rfb+fpn", "plain+dda", "rcie+fpn"),
        *("rcie+dda-sum", "rcie+dda-product", "rcie+dda-concat", "rcie+dda"),
    ),
}


def load_pretrained(model: str | PathLike[str] | None = None) -> Network:
    """Return a trained model as a torch module in eval mode. Nothing is downloaded.

    `network(network.preprocess(image)).sigmoid()` is the model's saliency map, at the network's input size.

    Args:
        model: A built-in name, a model file or a run directory. The default is `accurate`.

    Raises:
        UsageError: There is no such model, or it uses a part whose plugin has not been imported.
    """
    network = load_network(resolve_model_path(model))
    network.logit_scale = network.get_card().sharpness
    return network.eval()


def gscinet(backbone: str = RESNET_50, *, pretrained: bool = False, pretrained_backbone: bool = True) -> Network:
    """Return GSCINet: MSCAM at each feature level, aggregated by AFSIM.

    Args:
        backbone: A timm model name, or a registered backbone.
        pretrained: Whether to return the built-in model, as `load_pretrained` does. It needs the default `backbone`.
        pretrained_backbone: Without `pretrained`, whether to download the backbone's pretrained weights.
    """
    if pretrained:
        return _load_builtin("gscinet", backbone)
    return Network(Architecture(backbone, "mscam", "afsim", 128), pretrained_backbone=pretrained_backbone)


def mfdanet(backbone: str = RESNET_50, *, pretrained: bool = False, pretrained_backbone: bool = True) -> Network:
    """Return MFDANet: RCIE at each feature level, aggregated by DDA. The arguments are those of `gscinet`."""
    if pretrained:
        return _load_builtin("mfdanet", backbone)
    return Network(Architecture(backbone, "rcie", "dda", 148), pretrained_backbone=pretrained_backbone)


def _load_builtin(name: str, backbone: str) -> Network:
    if backbone != RESNET_50:
        raise UsageError(f"pretrained=True needs the backbone {RESNET_50!r}; got {backbone!r}.")
    return load_pretrained(BUILTIN_PREFIX + name)
