"""The exceptions that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class PopoutError(Exception):
    """Base class of popout's exceptions: an operation failed. The command line exits with status 1."""


class UsageError(PopoutError, ValueError):
    """An argument is invalid, or conflicts with another. The command line exits with status 2."""


class MissingExtraError(PopoutError, ImportError):
    """An optional dependency is not installed. The message gives the install command."""


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> UsageError:
    """Return the error for an unknown `name` of some `kind`. It suggests the closest match and lists `known_names`."""
    known_names = list(known_names)
    matches = get_close_matches(str(name), known_names, n=1)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    return UsageError(f"Unknown {kind} {name!r}.{suggestion} Known: {', '.join(known_names)}.")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing package raises `MissingExtraError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This requires popout's {extra!r} extra ({error.name} is not installed). "
            f'In popout\'s source directory, run: pip install ".[{extra}]"'
        ) from error
