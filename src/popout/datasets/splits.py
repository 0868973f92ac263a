"""The division of a dataset into training and validation pairs."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from os import fsencode

from popout.datasets.duplicates import find_duplicates
from popout.datasets.pairs import Pair
from popout.errors import UsageError


def split(pairs: Sequence[Pair], count: int, seed: int = 0) -> tuple[list[Pair], list[Pair]]:
    """Divide `pairs` into (training, validation), both in their given order.

    A dataset's own "val" split is the validation set, whatever `count` is, and its "test" split is in neither.
    Otherwise `count` pairs are held out, chosen by their names and `seed` alone, so that adding a few pairs changes
    little. Identical images stay on one side, which can leave the validation set smaller than `count`.

    Raises:
        UsageError: No pair would remain for training.
    """
    validation = [pair for pair in pairs if pair.split == "val"]
    pairs = [pair for pair in pairs if pair.split not in ("val", "test")]
    if not pairs:
        raise UsageError("The dataset has no training pairs: all of them are in a val or test split.")
    if validation:
        return pairs, validation
    if not 0 <= count < len(pairs):
        raise UsageError(f"Cannot hold out {count} of {len(pairs)} pairs for validation and train on the rest.")
    first_copies = {file: group[0] for group in find_duplicates(pair.image for pair in pairs) for file in group}
    duplicate_groups = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: blake2b(fsencode(f"{seed}/{pair.name}")).digest()):
        duplicate_groups[first_copies.get(pair.image, pair.image)].append(pair)
    held_out: set[Pair] = set()
    for group in duplicate_groups.values():
        if len(held_out) + len(group) <= count:
            held_out.update(group)
    return [pair for pair in pairs if pair not in held_out], [pair for pair in pairs if pair in held_out]
