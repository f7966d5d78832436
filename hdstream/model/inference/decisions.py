"""Turns ranked classes into decisions: a label, a confidence, and perhaps a reason to abstain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hdstream.errors import ConfigError
from hdstream.jit import Floats, Integers
from hdstream.model.encoding.ngrams import EMPTY_KEY
from hdstream.model.inference.cascade import Assessment
from hdstream.model.labels import Classes
from hdstream.model.learning.state import State

DEFAULT_MIN_CONFIDENCE = 0.6
REASONS = (None, "ambiguous", "unfamiliar", "untrained", "empty")
_AMBIGUOUS, _UNFAMILIAR, _UNTRAINED, _EMPTY = range(1, len(REASONS))


@dataclass(frozen=True)
class Thresholds:
    """How sure the model must be of a label before it gives no reason to abstain.

    A text whose confidence is below the threshold for its label gets the reason "ambiguous". Every value is a share
    from 0 to 1.

    Attributes:
        min_confidence: The threshold for every label. It is 0.6 if neither this nor `target_precision` is given.
        target_precision: The share of routed texts that should be right, as an alternative to `min_confidence`. The
            threshold becomes the lowest at which that share was right among held-out and audited examples, so it moves
            as the model learns. With under 100 such examples, the threshold is the target itself.
        per_label: Thresholds for single labels, which override either of the above. Each follows its label through a
            rename.
        unfamiliar_share: If given, a text also gets the reason "unfamiliar" when it scores lower than all but this
            share of the held-out examples. This is the best way to catch off-topic texts.

    Raises:
        ConfigError: Both `min_confidence` and `target_precision` are given, or a value is not from 0 to 1.
    """

    min_confidence: float | None = None
    target_precision: float | None = None
    per_label: Mapping[str, float] = field(default_factory=dict)
    unfamiliar_share: float | None = None

    def __post_init__(self) -> None:
        if self.min_confidence is not None and self.target_precision is not None:
            raise ConfigError("min_confidence and target_precision are both set; keep one")
        for value in (self.min_confidence, self.target_precision, self.unfamiliar_share, *self.per_label.values()):
            if value is not None and not 0 <= value <= 1:
                raise ConfigError(f"a threshold is {value}, expected a share from 0 to 1")

    def by_class(self, state: State) -> NDArray[np.float64]:
        """Returns the confidence threshold in force for each class.

        Args:
            state: The model's state, whose calibration turns `target_precision` into a threshold.

        Returns:
            An array indexed by class id. One more entry at the end serves the id -1, which means no class.
        """
        if self.target_precision is not None:
            usual = state.stages[-1].calibration.threshold_for(self.target_precision)
        else:
            usual = DEFAULT_MIN_CONFIDENCE if self.min_confidence is None else self.min_confidence
        thresholds = np.full(len(state.classes.names) + 1, usual, np.float64)
        for class_id, threshold in state.classes.settings_by_id(self.per_label).items():
            thresholds[class_id] = threshold
        return thresholds


@dataclass(frozen=True, eq=False)
class Decisions:
    """What the model decided about a batch of texts, held as columns with one entry for each text.

    Most callers need only `labels`, `confidences` and `reasons`, which are lists in the order of the texts.
    `len(decisions)` is the number of texts.

    Attributes:
        classes: The labels and their class ids, as they were when the batch was decided.
        class_ids: The class id of each text's label, or -1 while the model has no examples.
        confidence_array: The `confidences`, as an array.
        reason_codes: The `reasons`, as an array of indices into `REASONS`. A code of 0 means no reason to abstain.
        version: The version of the model that decided the whole batch. In a router, it is the journal offset that the
            model had reached.
        escalated: Whether each text reached the embedder.
        scores: An array with a row for each text and a column for each of `Model.labels`, in which a label without
            examples scores -inf. It is None unless `classify` was called with `scores=True`.
    """

    classes: Classes
    class_ids: Integers
    confidence_array: NDArray[np.float64]
    reason_codes: NDArray[np.uint8]
    version: int
    escalated: NDArray[np.bool_]
    scores: Floats | None = None

    def __len__(self) -> int:
        return len(self.class_ids)

    def __repr__(self) -> str:
        return f"Decisions(labels={self.labels!r}, confidences={self.confidences!r}, reasons={self.reasons!r})"

    @cached_property
    def labels(self) -> list[str | None]:
        """The best guess for each text, even where there is a reason to abstain.

        A label is None only while the model has no examples.
        """
        return self.classes.name_each(self.class_ids.tolist())

    @cached_property
    def confidences(self) -> list[float]:
        """The calibrated chance, from 0 to 1, that each text's label is right. It is 1 for a text that was taught."""
        confidences: list[float] = self.confidence_array.tolist()
        return confidences

    @cached_property
    def reasons(self) -> list[str | None]:
        """Why a router would send each text to review, or None where it would route the text.

        A reason is one of these:
            "empty": The text has no letter, digit or emoji.
            "untrained": Fewer than two classes have examples.
            "unfamiliar": The text resembles no class: it scores lower than nearly all that the model has got right.
            "ambiguous": The confidence is below the threshold.
        """
        return [REASONS[code] for code in self.reason_codes.tolist()]

    def thousandths(self) -> Integers:
        """Returns the confidences as they are written out.

        Returns:
            An array of whole thousandths, from 0 to 1000. They are rounded down, so that no confidence seems to meet a
                threshold that it missed.
        """
        return (self.confidence_array * 1000).astype(np.int64)


def choose(state: State, assessment: Assessment) -> Integers:
    """Returns each text's class id: the one it was taught, or else the best ranked. Overwrites `ranking.best`."""
    class_ids, leading = assessment.ranking.best, assessment.ranking.leading
    if not leading[:, 0].all() and len(state.candidates):
        # With no evidence at all, the best guess is the largest class.
        by_class = state.memory.by_class
        class_ids[~leading.any(axis=1)] = max(sorted(by_class), key=lambda class_id: len(by_class[class_id]))
    if assessment.taught:
        class_ids[assessment.taught] = assessment.taught_classes
    return class_ids


def decide(state: State, assessment: Assessment, thresholds: Thresholds, version: int, keep_scores: bool) -> Decisions:
    """Adds confidences and reasons to abstain to an assessment. `keep_scores` must be as it was for `assess`."""
    class_ids, (keys, ranking, taught, _, escalated) = choose(state, assessment), assessment
    if len(state.candidates) < 2:
        confidences, reasons = np.zeros(len(keys)), np.full(len(keys), _UNTRAINED, np.uint8)
    else:
        judging = len(state.candidates), thresholds.unfamiliar_share
        confidences, unfamiliar = state.stages[0].calibration.judge(ranking.leading, *judging)
        if len(state.stages) > 1:
            confidences[escalated], unfamiliar[escalated] = state.stages[1].calibration.judge(
                ranking.leading[escalated], *judging
            )
        reasons = (confidences < thresholds.by_class(state)[class_ids]).view(np.uint8) * np.uint8(_AMBIGUOUS)
        reasons[unfamiliar] = _UNFAMILIAR
    if taught:
        confidences[taught], reasons[taught] = 1, 0
    if not keys.all():
        confidences[keys == EMPTY_KEY], reasons[keys == EMPTY_KEY] = 0, _EMPTY
    scores = None
    if keep_scores:
        columns = np.array(list(state.classes.current.values()), np.int64)
        scores = np.where(np.isin(columns, state.candidates), ranking.scores[:, columns], np.float32(-np.inf))
    return Decisions(state.classes, class_ids, confidences, reasons, version, escalated, scores)
