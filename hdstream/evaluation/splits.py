"""Splits examples for testing, stratified by label.

The copies of a text stay together: a model recalls a taught text, which is no test of it.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdstream.errors import DataError
from hdstream.jit import Integers
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.settings import Settings


class Examples(NamedTuple):
    """Texts and their labels, as two lists of equal length."""

    texts: list[str]
    labels: list[str]

    def where(self, chosen: NDArray[np.bool_]) -> "Examples":
        return Examples(list(compress(self.texts, chosen)), list(compress(self.labels, chosen)))


class Split(NamedTuple):
    train: Examples
    test: Examples


def hold_out(examples: Examples, share: float, settings: Settings, seed: int) -> Split:
    """Returns a split that tests on `share` of the distinct texts. Raises DataError if either side would be empty."""
    places = _places(examples, settings, seed)
    tested = np.floor((places + 1) * share) > np.floor(places * share)
    if tested.all() or not tested.any():
        raise DataError(
            f"holding out {share:g} of {places.max() + 1:,} distinct texts leaves nothing to "
            f"{'learn' if tested.any() else 'test'}; give more examples or another share"
        )
    return Split(examples.where(~tested), examples.where(tested))


def k_fold(examples: Examples, folds: int, settings: Settings, seed: int) -> Iterator[Split]:
    """Yields a split for each fold, so that every text is tested once. Raises DataError if the texts are too few."""
    places = _places(examples, settings, seed)
    if places.max() + 1 < folds:
        raise DataError(f"{places.max() + 1:,} distinct texts cannot fill {folds} folds; give more, or fewer folds")
    for fold in range(folds):
        tested = places % folds == fold
        yield Split(examples.where(~tested), examples.where(tested))


def require_two_labels(labels: Sequence[str]) -> None:
    if len(set(labels)) < 2:
        raise DataError(f"there is only the label {labels[0][:60]!r} to learn from; a model needs at least two")


def _places(examples: Examples, settings: Settings, seed: int) -> Integers:
    """Returns each row's place among the distinct texts, which are ordered by label and then by chance.

    Any even pick of places is therefore stratified. scikit-learn's StratifiedGroupKFold is not used, since it takes
    seconds where most groups are single rows, and refuses small classes.
    """
    require_two_labels(examples.labels)
    keys, chance = Encoder(settings).keys(examples.texts), random.Random(seed)
    label_of = dict(zip(keys, examples.labels, strict=True))
    ordered = sorted(label_of, key=lambda key: (label_of[key], chance.random()))
    place_of = {key: place for place, key in enumerate(ordered)}
    return np.array([place_of[key] for key in keys], np.int64)
