"""The registries that map the names in a recipe to backbones, contexts, decoders and losses."""

from collections.abc import Callable
from typing import Any, TypeVar

from popout.errors import UsageError, make_unknown_name_error

Factory = TypeVar("Factory", bound=Callable[..., Any])


class Registry(dict[str, Callable[..., Any]]):
    """A dict from names to factories. Looking up a missing name raises `UsageError`."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def __missing__(self, name: str) -> Callable[..., Any]:
        raise UsageError(
            f"{make_unknown_name_error(self.kind, name, self)} If a plugin defines it, pass --plugin FILE or "
            "--plugin MODULE; in Python, import the plugin first."
        )

    def register(self, name: str) -> Callable[[Factory], Factory]:
        """Return a decorator that adds a factory under `name`, which another definition must not have taken."""
        if not isinstance(name, str) or not name:
            raise UsageError(f'register_{self.kind} takes a name, as in @register_{self.kind}("mine"); got {name!r}.')

        def add_factory(factory: Factory) -> Factory:
            # The same definition may register again, as it does when a notebook cell is rerun.
            if name in self and _get_qualified_name(self[name]) != _get_qualified_name(factory):
                raise UsageError(f"The {self.kind} name {name!r} is already registered. Choose another name.")
            self[name] = factory
            return factory

        return add_factory


def _get_qualified_name(factory: Callable[..., Any]) -> tuple[str, str]:
    return factory.__module__, getattr(factory, "__qualname__", type(factory).__name__)


BACKBONES = Registry("backbone")
CONTEXTS = Registry("context")
DECODERS = Registry("decoder")
LOSSES = Registry("loss")


def register_backbone(name: str) -> Callable[[Factory], Factory]:
    """Register a `Backbone` class, or a function that returns a `Backbone`. It takes precedence over timm's names.

    It is called with the keywords `pretrained` (whether to load pretrained weights) and `in_channels` (3, or 4 with
    depth).

    Raises:
        UsageError: `name` is already registered.
    """
    return BACKBONES.register(name)


def register_context(name: str) -> Callable[[Factory], Factory]:
    """Register a context module, which is built as `factory(in_channels, width)` for each feature level.

    The module maps (N, in_channels, H, W) to (N, width, H, W).

    Raises:
        UsageError: `name` is already registered.
    """
    return CONTEXTS.register(name)


def register_decoder(name: str) -> Callable[[Factory], Factory]:
    """Register a `Decoder`, which is built as `factory(width, stride_ratios)`.

    Raises:
        UsageError: `name` is already registered.
    """
    return DECODERS.register(name)


def register_loss(name: str) -> Callable[[Factory], Factory]:
    """Register a function from float32 (N, 1, H, W) `logits` and `masks` in [0, 1] to a scalar loss.

    Raises:
        UsageError: `name` is already registered.
    """
    return LOSSES.register(name)
