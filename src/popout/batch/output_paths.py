"""The names of a job's outputs. Nothing here touches the disk."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import PurePosixPath
from typing import Protocol


class NamedInput(Protocol):
    name: str  # the relative POSIX path in the mirrored tree
    suffix: str  # the extension of its output

    @property
    def previous_base_name(self) -> str | None: ...


def list_output_names(base_name: str, object_count: int | None) -> list[str]:
    """Return [base_name], or with an `object_count`, `x-1.png`, `x-2.png` and so on for `x.png`."""
    if object_count is None:
        return [base_name]
    stem, dot, extension = base_name.rpartition(".")
    return [f"{stem}-{number}{dot}{extension}" for number in range(1, object_count + 1)]


def get_short_name(input_name: str, suffix: str) -> str:
    return input_name.removesuffix(PurePosixPath(input_name).suffix) + suffix


class OutputNamer:
    """Gives each of `inputs` a distinct output name, also on a file system that ignores case.

    An input keeps the name that it had before. Otherwise `x.jpg` gets `x.png`, or `x.jpg.png` if that name is
    unavailable or is the short name of several inputs, and then `x.jpg-2.png` and so on.
    """

    def __init__(self, inputs: Sequence[NamedInput]) -> None:
        self._inputs = inputs
        self._short_name_counts = Counter(_fold_case(get_short_name(each.name, each.suffix)) for each in inputs)
        self._taken_names = {_fold_case(str(parent)) for each in inputs for parent in PurePosixPath(each.name).parents}

    def assign_names(self, is_writable: Callable[[int, str], bool]) -> list[str]:
        """Return a name for each input. `is_writable` receives the index of an input and a candidate name."""
        names = [
            name if (name := each.previous_base_name) and self._claim(name, is_writable(index, name)) else None
            for index, each in enumerate(self._inputs)
        ]
        return [
            name or self.claim_new_name(each, partial(is_writable, index))
            for index, (name, each) in enumerate(zip(names, self._inputs, strict=True))
        ]

    def claim_new_name(self, named_input: NamedInput, is_writable: Callable[[str], bool]) -> str:
        """Return the first name that no other input has and that `is_writable` accepts."""
        return next(name for name in self._iterate_candidates(named_input) if self._claim(name, is_writable(name)))

    def _iterate_candidates(self, named_input: NamedInput) -> Iterator[str]:
        short_name = get_short_name(named_input.name, named_input.suffix)
        if self._short_name_counts[_fold_case(short_name)] == 1:
            yield short_name
        for number in count(1):
            name = f"{named_input.name}{f'-{number}' if number > 1 else ''}{named_input.suffix}"
            if not self._short_name_counts[_fold_case(name)]:
                yield name

    def _claim(self, name: str, is_writable: bool) -> bool:
        if not is_writable or _fold_case(name) in self._taken_names:
            return False
        self._taken_names.add(_fold_case(name))
        return True


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
