"""Searches settings by cross-validation, one setting at a time, and estimates what the search is worth."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from sklearn.metrics import accuracy_score, f1_score

from hdstream.errors import DataError
from hdstream.evaluation.splits import Examples, Split, k_fold
from hdstream.model.api import Model
from hdstream.model.backends.device import DeviceName
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.learning.state import OnProgress
from hdstream.model.settings import Settings

_CHOICES: dict[str, list[Any]] = {
    "word_ngrams": [(1,), (1, 2), (1, 2, 3)],
    "char_ngrams": [(), (4,), (3, 4, 5)],
    "stemmer": [None, "english"],
    "caution": [0.3, 1.0, 3.0],
    "passes": [4, 8],
}
_LEAST_GAIN = 0.002  # a smaller gain in macro F1 is most likely chance

_Chosen = dict[str, Any]


@dataclass(frozen=True)
class Quality:
    accuracy: float
    macro_f1: float

    @classmethod
    def of(cls, labels: list[str], predicted: list[Any]) -> "Quality":
        macro_f1 = f1_score(labels, predicted, average="macro", zero_division=0)
        return cls(float(accuracy_score(labels, predicted)), float(macro_f1))


@dataclass(frozen=True)
class Trial:
    """One set of changes to the starting settings, with its cross-validated quality."""

    changes: _Chosen
    quality: Quality


@dataclass(frozen=True)
class Tuning:
    """The settings that a search chose, the trials that led to them, and what the search gained."""

    settings: _Chosen
    trials: list[Trial]
    untuned: Quality  # the quality of the starting settings, on the same folds as `nested`
    nested: Quality  # the quality of the whole search, on rows that it did not see


def search_settings(
    examples: Examples, fixed: Mapping[str, Any], folds: int, seed: int, device: DeviceName, on_progress: OnProgress
) -> Tuning:
    """Searches the settings that are not in `fixed`, and measures that search by nested cross-validation.

    `on_progress` is told after each fit how many fits are done, and how many there are in all.
    """
    start = Settings.of(fixed)
    if (distinct := len(set(Encoder(start).keys(examples.texts)))) < 2 * folds:
        raise DataError(f"{distinct} distinct texts are too few to nest {folds} folds; give at least {2 * folds}")
    changes = list(_changes(start, fixed))
    fits, fits_in_all = count(1), folds * ((folds + 1) * (len(changes) + 1) + 1)

    def judge(splits: list[Split], chosen: list[_Chosen]) -> Quality:
        predicted = []
        for (train, test), each in zip(splits, chosen, strict=True):
            predicted += Model(device=device, **fixed, **each).fit(*train).predict(test.texts)
            on_progress(next(fits), fits_in_all)
        return Quality.of([label for split in splits for label in split.test.labels], predicted)

    def search(within: Examples) -> tuple[_Chosen, list[Trial]]:
        splits = list(k_fold(within, folds, start, seed))
        return _climb(changes, lambda chosen: judge(splits, [chosen] * folds))

    best, trials = search(examples)
    outer = list(k_fold(examples, folds, start, seed))
    nested = judge(outer, [search(split.train)[0] for split in outer])
    return Tuning({**fixed, **best}, trials, trials[0].quality, nested)


def as_toml(settings: Mapping[str, Any]) -> list[str]:
    """Returns a line of TOML for each setting. JSON's strings, numbers and lists are TOML's too."""
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]


def _changes(start: Settings, fixed: Mapping[str, Any]) -> Iterator[_Chosen]:
    for name, values in _CHOICES.items():
        for value in values:
            encodes_nothing = value == () and not start.word_ngrams
            if name not in fixed and value != getattr(start, name) and not encodes_nothing:
                yield {name: value}


def _climb(changes: list[_Chosen], judge: Callable[[_Chosen], Quality]) -> tuple[_Chosen, list[Trial]]:
    """Tries each change in turn on top of the best so far. Returns the changes that it kept, and every trial."""
    best = Trial({}, judge({}))
    trials = [best]
    for change in changes:
        trials.append(Trial(best.changes | change, judge(best.changes | change)))
        if trials[-1].quality.macro_f1 >= best.quality.macro_f1 + _LEAST_GAIN:
            best = trials[-1]
    return best.changes, trials
