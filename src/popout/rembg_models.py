"""The model names of rembg 2.0.86, for `popout.rembg`, the server and error messages."""

from popout.errors import UsageError

CUSTOM_MODEL_NAMES = frozenset({"u2net_custom", "dis_custom", "ben_custom"})
BACKGROUND_REMOVER_NAMES = frozenset(
    {
        *("u2net", "u2netp", "u2net_human_seg", "silueta", "isnet-general-use", "isnet-anime"),
        *("birefnet-general", "birefnet-general-lite", "birefnet-general-fp16", "birefnet-portrait"),
        *("birefnet-dis", "birefnet-hrsod", "birefnet-massive", "bria-rmbg", "withoutbg", "atlascloud"),
        *CUSTOM_MODEL_NAMES,
    }
)
OTHER_TASKS = {
    "sam": "segments from prompts. For points and boxes, use popout's own keep, remove and box options.",
    "u2net_cloth_seg": "segments garments, which no popout model does.",
    "birefnet-cod": "detects camouflaged objects, which no popout model does.",
}


def is_rembg_model(name: str) -> bool:
    """Return whether `name` is one of rembg's background removers, for which popout's default model substitutes.

    Raises:
        UsageError: `name` is a rembg model for another task.
    """
    if name in OTHER_TASKS:
        raise UsageError(f"rembg's model {name!r} {OTHER_TASKS[name]}")
    return name in BACKGROUND_REMOVER_NAMES


def reject_rembg_model(name: str) -> None:
    """Raise a `UsageError` that gives popout's equivalent if `name` is a rembg model."""
    if is_rembg_model(name):
        raise UsageError(
            f"{name!r} is a rembg model. Use popout's default model, 'accurate', or 'fast' for speed: --model fast."
        )
