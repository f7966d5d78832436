"""Ranks texts by as few stages as will do: with a cascade, only the uncertain ones reach the embedder.

The threshold is a confidence of the n-gram stage, so whether a text escalates depends on nothing else in its batch.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdstream.jit import Hashes
from hdstream.model.backends.device import Device
from hdstream.model.encoding.ngrams import EMPTY_KEY
from hdstream.model.encoding.tokens import check_texts
from hdstream.model.learning.calibration import Calibration
from hdstream.model.learning.prototypes import Ranking
from hdstream.model.learning.state import State

_THRESHOLD_RANGE = (0.9, 0.99)
_ACCEPTED_LOSS = 0.001  # the held-out accuracy that the cascade may give up, compared with embedding every text
_MIN_HELD_OUT = 300
_GIBBERISH_COSINE = 0.33


class Assessment(NamedTuple):
    """What a state makes of a batch of texts, before any threshold is applied."""

    keys: Hashes
    ranking: Ranking
    taught: list[int]  # the rows of the texts that follow a lesson instead of the prototypes
    taught_classes: list[int]  # the class id that each of those texts was taught
    escalated: NDArray[np.bool_]  # which texts reached the embedder


def assess(state: State, device: Device, texts: Sequence[str], keep_scores: bool) -> Assessment:
    """Cleans the texts, ranks the classes for each, and looks up the texts that were taught.

    With `keep_scores`, the ranking holds every class's score and not only the two highest.
    """
    texts = state.encoder.clean(texts) if state.embedder_spec else state.encoder.clean_for_ngrams(texts)
    if state.embedder_spec and len(state.stages) == 1:
        check_texts(texts)
        keys, ranking = _rank_by_meaning(state, device, texts, keep_scores, np.ones(len(texts), np.bool_))
        return Assessment(keys, ranking, *state.memory.recall(keys), np.ones(len(texts), np.bool_))
    keys, ranking = device.rank(state, 0, texts, keep_scores)
    assessment = Assessment(keys, ranking, *state.memory.recall(keys), np.zeros(len(texts), np.bool_))
    if state.embedder_spec and len(state.candidates) > 1:
        confidences, unfamiliar = state.stages[0].calibration.judge(ranking.leading, len(state.candidates))
        escalated = assessment.escalated
        escalated[:] = ((confidences < escalation_threshold(state)) | unfamiliar) & (keys != EMPTY_KEY)
        escalated[assessment.taught] = False
        if unsure := [texts[row] for row in np.flatnonzero(escalated).tolist()]:
            _, second = _rank_by_meaning(state, device, unsure, keep_scores, unfamiliar[escalated])
            ranking.best[escalated], ranking.leading[escalated] = second.best, second.leading
            if keep_scores:
                ranking.scores[escalated] = second.scores
    return assessment


def _rank_by_meaning(
    state: State, device: Device, texts: Sequence[str], keep_scores: bool, may_be_gibberish: NDArray[np.bool_]
) -> tuple[Hashes, Ranking]:
    """Ranks the texts by the stage that knows their embeddings. Returns their keys and the ranking."""
    assert state.embedder_spec
    embeddings = device.embed(state.embedder_spec, texts)
    keys, ranking = device.rank(state, len(state.stages) - 1, texts, keep_scores, embeddings)
    # Any embedding is somewhat like every other, so gibberish would score as a vague member of some class.
    vectors = embeddings.astype(np.float32)
    is_near = vectors @ np.array(state.embedder_spec.gibberish, np.float32) > _GIBBERISH_COSINE * np.linalg.norm(
        vectors, axis=1
    )
    ranking.leading[is_near & may_be_gibberish] *= 1e-3
    return keys, ranking


def escalation_threshold(state: State) -> float:
    """Returns the confidence below which the n-gram stage passes a text on. The state must have both stages."""
    return _threshold(state.stages[0].calibration, state.stages[1].calibration)


@lru_cache(maxsize=4)
def _threshold(first: Calibration, second: Calibration) -> float:
    """Returns the lowest threshold, within `_THRESHOLD_RANGE`, that gives up at most `_ACCEPTED_LOSS` of accuracy.

    Both stages observed the same held-out examples, so the embedder's gain on each is known.
    """
    lowest, highest = _THRESHOLD_RANGE
    if len(first.sampled) < _MIN_HELD_OUT or len(first.sampled) != len(second.sampled):
        return highest
    confidences = first.confidences(first.sampled)
    order = np.argsort(-confidences)
    forgone = np.cumsum(second.sampled[order, 2] - first.sampled[order, 2])
    too_costly = np.flatnonzero(forgone > _ACCEPTED_LOSS * len(order))
    return float(np.clip(confidences[order[too_costly[0]]] if len(too_costly) else 0, lowest, highest))
