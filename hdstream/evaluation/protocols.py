"""Holds the ways to test a model. Each fills a tally, and returns the row at which each part of the test ends."""

from collections.abc import Iterable, Iterator

from hdstream.errors import DataError
from hdstream.evaluation.splits import Split
from hdstream.evaluation.tally import Tally
from hdstream.model.api import Model

_BATCH_ROWS, _BATCH_CHARACTERS = 2048, 4_000_000
_STREAM_PARTS = 10

_Rows = Iterable[tuple[str, str]]


def score_as_it_is(model: Model, rows: _Rows, tally: Tally) -> list[int]:
    if not model.summary().examples:
        raise DataError("the model has no examples, so it has no answers to score; train it, or use --stream")
    for texts, labels in _batches(rows, _BATCH_ROWS):
        tally.add(model, texts, labels)
    return [len(tally.right)]


def fit_and_score(model: Model, splits: Iterable[Split], tally: Tally) -> list[int]:
    """Fits and scores the model on each split in turn, and leaves it fitted to the last."""
    ends = []
    for train, test in splits:
        ends += score_as_it_is(model.fit(*train), zip(*test, strict=True), tally)
    return ends


def predict_then_learn(model: Model, rows: _Rows, tally: Tally, batch_size: int) -> list[int]:
    for texts, labels in _batches(rows, batch_size):
        tally.add(model, texts, labels)
        model.learn(texts, labels)
    if not model.summary().examples:
        raise DataError("there is nothing to learn: no text holds a letter, a digit or an emoji")
    tally.untaught.clear()  # in a stream, every label is new once
    return sorted({len(tally.right) * (part + 1) // _STREAM_PARTS for part in range(_STREAM_PARTS)} - {0})


def _batches(rows: _Rows, size: int) -> Iterator[tuple[list[str], list[str]]]:
    texts, labels, characters = [], [], 0
    for text, label in rows:
        texts.append(text)
        labels.append(label)
        characters += len(text)
        if len(texts) == size or characters > _BATCH_CHARACTERS:
            yield texts, labels
            texts, labels, characters = [], [], 0
    if texts:
        yield texts, labels
