"""Counts a model's answers against the truth. Only bounded samples are kept, so a test file may be of any size."""

import heapq
import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdstream.jit import Floats
from hdstream.model.api import Model
from hdstream.model.inference.decisions import Decisions, Thresholds
from hdstream.model.inference.explanations import Explanation

NO_LABEL = -1  # the answer of a model without examples
LEVELS = 1001  # confidences are counted by the thousandth

_MAX_SAMPLED_ROWS, _MAX_SAMPLED_SCORES = 50_000, 8_000_000
_SAMPLED_CHARACTERS = 500
_LABELS_EXPLAINED = 5


class Sampled(NamedTuple):
    lot: float
    place: int  # among all the rows
    text: str  # its opening
    truth: int
    right: bool
    scores: Floats  # of the labels known by then


class Mistake(NamedTuple):
    text: str
    truth: str
    explanation: Explanation


class Tally:
    def __init__(self, thresholds: Thresholds, mistakes_kept: int = 0) -> None:
        self.thresholds, self._mistakes_kept = thresholds, mistakes_kept
        self.ids: dict[str, int] = {}
        self.pairs: Counter[tuple[int, int]] = Counter()  # by truth and answer
        self.right = bytearray()  # of each row, in order
        # Each of these is indexed last by whether the answer was right.
        self.routed, self.seen = np.zeros(2, np.int64), np.zeros(2, np.int64)
        self.by_level, self.routable_by_level = np.zeros((LEVELS, 2), np.int64), np.zeros((LEVELS, 2), np.int64)
        self.confidence_by_level, self.squared_error = np.zeros(LEVELS), 0.0
        self.untaught: Counter[str] = Counter()  # rows whose label the model had no example of
        self.sample: list[Sampled] = []
        self.mistakes: list[Mistake] = []
        self._lots, self._sampled_share = random.Random(0), 1.0

    def add(self, model: Model, texts: Sequence[str], labels: Sequence[str]) -> None:
        """Classifies the texts, and counts the answers against the true labels."""
        decisions, taught = model.classify(texts, self.thresholds, scores=True), model.summary().examples
        # A file may still use the name that a label had before a rename or a merge.
        labels = [model.current_label(label) or label for label in labels]
        self.untaught.update(label for label in labels if label not in taught)
        columns, truths, answers = self._ids_of(model.labels), self._ids_of(labels), self._ids_of(decisions.labels)
        self.pairs.update(zip(truths, answers, strict=True))
        right = np.equal(truths, answers).view(np.uint8)
        self.right += right.tobytes()
        np.add.at(self.seen, right[model.remembers(texts)], 1)
        self._count_confidences(decisions, right)
        assert decisions.scores is not None
        scores = np.full((len(texts), len(self.ids)), -np.inf, np.float32)
        scores[:, columns] = decisions.scores
        self._draw_sample(texts, truths, answers, scores)
        self._keep_mistakes(model, texts, labels, decisions)

    def _ids_of(self, labels: Sequence[str | None]) -> list[int]:
        return [NO_LABEL if label is None else self.ids.setdefault(label, len(self.ids)) for label in labels]

    def _count_confidences(self, decisions: Decisions, right: np.typing.NDArray[np.uint8]) -> None:
        levels, confidences = np.array(decisions.thousandths()), decisions.confidence_array
        routable = [reason in (None, "ambiguous") for reason in decisions.reasons]  # by a low enough threshold
        np.add.at(self.routed, right[decisions.reason_codes == 0], 1)
        np.add.at(self.by_level, (levels, right), 1)
        np.add.at(self.routable_by_level, (levels[routable], right[routable]), 1)
        np.add.at(self.confidence_by_level, levels, confidences)
        self.squared_error += float(np.square(confidences - right).sum())

    def _draw_sample(self, texts: Sequence[str], truths: list[int], answers: list[int], scores: Floats) -> None:
        places = range(len(self.right) - len(texts), len(self.right))
        for place, text, truth, answer, row in zip(places, texts, truths, answers, scores, strict=True):
            if (lot := self._lots.random()) < self._sampled_share:
                self.sample.append(Sampled(lot, place, text[:_SAMPLED_CHARACTERS], truth, truth == answer, row.copy()))
        while len(self.sample) > min(_MAX_SAMPLED_ROWS, _MAX_SAMPLED_SCORES // len(self.ids)):
            self._sampled_share *= 0.75
            self.sample = [row for row in self.sample if row.lot < self._sampled_share]

    def _keep_mistakes(self, model: Model, texts: Sequence[str], labels: Sequence[str], decisions: Decisions) -> None:
        """Keeps the most confident mistakes. They are explained at once, since the model may go on to change."""
        full = self.mistakes and len(self.mistakes) == self._mistakes_kept
        least = self.mistakes[-1].explanation.confidence if full else 0
        kept = {mistake.text for mistake in self.mistakes}
        wrong = {
            text: (confidence, text, label)
            for text, label, answer, confidence in zip(
                texts, labels, decisions.labels, decisions.confidences, strict=True
            )
            if answer != label and confidence > least and text not in kept
        }
        self.mistakes += [
            Mistake(text, label, model.explain(text, self.thresholds, labels=_LABELS_EXPLAINED, neighbours=1))
            for _, text, label in heapq.nlargest(self._mistakes_kept, wrong.values())
        ]
        self.mistakes.sort(key=lambda mistake: -mistake.explanation.confidence)
        del self.mistakes[self._mistakes_kept :]
