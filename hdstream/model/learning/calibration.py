"""Turns scores into the probability that the best label is right.

An observation is (top score, second score, whether the top class was right), taken before its text was learned.
Sampled ones, from held-out training data and audits, are trusted. Ordinary feedback is not: people mostly report
mistakes, and a curve fitted to those would send everything to review. It is used only at the levels of confidence
where its error rate is plausible for a fair sample.

Only the observations are state. The curve follows from them, so its last bits may differ between machines.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdstream.jit import Floats

MAX_OBSERVATIONS = 4096

_Doubles = NDArray[np.float64]

_USUAL_COEFFICIENTS = np.array([-0.6, 3.6, -3.2])  # the intercept, and the factors of the top and second scores
_PRIOR_STRENGTH = 1.0
_BAND_EDGES = (0.5, 0.8, 0.95)
_PLAUSIBLE_ODDS_RATIO = 2.5
_UNFAMILIAR_SHARE = 0.05
_FAMILIAR_SCORE_RANGE = (0.2, 0.6)
_SURELY_FAMILIAR = 1.5  # from this many times the familiar score, a confidence has no ceiling
_MIN_FOR_FAMILIARITY, _MIN_FOR_PRECISION = 20, 100  # the fewest observations that each estimate needs


class Curve(NamedTuple):
    """A logistic curve from a text's two highest scores to its confidence."""

    coefficients: _Doubles
    familiar_score: float  # a top score below this is unfamiliar
    observations: Floats  # the observations that the curve was fitted to


class Calibration:
    """One stage's latest observations, sampled and reported, and the curve that follows from them.

    A calibration is never changed in place, so the curve is fitted at most once, and only if it is needed.
    """

    def __init__(self, sampled: Floats | None = None, reported: Floats | None = None) -> None:
        nothing = np.empty((0, 3), np.float32)
        self.sampled = nothing if sampled is None else sampled[-MAX_OBSERVATIONS:]
        self.reported = nothing if reported is None else reported[-MAX_OBSERVATIONS:]

    def observing(self, observed: Floats, sampled: NDArray[np.bool_]) -> "Calibration":
        """Returns a new calibration that also has these observations. `sampled` marks those of a fair sample."""
        return Calibration(
            np.concatenate([self.sampled, observed[sampled]]), np.concatenate([self.reported, observed[~sampled]])
        )

    def confidences(self, leading: Floats) -> _Doubles:
        """Returns the curve's value for each pair of top and second scores, without the ceiling that `judge` sets."""
        return _probabilities(self.curve.coefficients, leading)

    def judge(
        self, leading: Floats, classes: int, unfamiliar_share: float | None = None
    ) -> tuple[_Doubles, NDArray[np.bool_]]:
        """Returns each text's confidence, and whether each text is unfamiliar.

        `leading` holds each text's two highest scores, and `classes` is the number of classes that have examples.
        `unfamiliar_share` is as in `Thresholds`.
        """
        familiarity = leading[:, 0] / self.curve.familiar_score
        # The curve has seen only texts that belong to some class. One with a low top score may belong to none.
        ceiling = 1 / classes + (1 - 1 / classes) / _SURELY_FAMILIAR * np.maximum(familiarity, 0)
        unfamiliar = familiarity < 1
        if unfamiliar_share and len(usual := self._fair_observations()):
            unfamiliar |= leading[:, 0] < np.quantile(usual[:, 0], unfamiliar_share)
        return np.minimum(self.confidences(leading), ceiling), unfamiliar

    def threshold_for(self, precision: float) -> float:
        """Returns the lowest confidence down to which the share `precision` of the familiar observations is right.

        With too few observations it returns `precision` itself, and if no threshold is precise enough it returns 1.
        """
        observations = self._fair_observations()
        familiar = observations[observations[:, 0] >= self.curve.familiar_score]
        if len(familiar) < _MIN_FOR_PRECISION:
            return precision
        confidences = self.confidences(familiar)
        order = np.argsort(-confidences)
        # The outcomes are noisy and the curve is smooth but may be off, so each gets half a say.
        right = (familiar[order, 2] + confidences[order]) / 2
        precise_enough = np.flatnonzero(np.cumsum(right) >= precision * np.arange(1, len(order) + 1))
        return float(confidences[order[precise_enough[-1]]]) if len(precise_enough) else 1.0

    def _fair_observations(self) -> Floats:
        """Returns the sampled observations, with the plausible feedback added only if they are too few.

        Feedback comes mostly from the unsure end, so it would bend the mix.
        """
        return self.sampled if len(self.sampled) >= 2 * _MIN_FOR_PRECISION else self.curve.observations

    @cached_property
    def curve(self) -> Curve:
        """The curve fitted to the sampled observations and to the feedback that they make plausible."""
        observations, coefficients = self.sampled, _fit(self.sampled)
        plausible = _plausible(self.reported, _probabilities(coefficients, self.reported))
        if len(plausible):
            observations = np.concatenate([observations, plausible])
            coefficients = _fit(observations)
        lowest, highest = _FAMILIAR_SCORE_RANGE
        tops = observations[observations[:, 2] > 0, 0]
        usual = float(np.quantile(tops, _UNFAMILIAR_SHARE)) if len(tops) >= _MIN_FOR_FAMILIARITY else lowest
        return Curve(coefficients, min(max(usual, lowest), highest), observations)


def _probabilities(coefficients: _Doubles, leading: Floats) -> _Doubles:
    logits = coefficients[0] + coefficients[1] * leading[:, 0] + coefficients[2] * leading[:, 1]
    probabilities: _Doubles = 0.5 + 0.5 * np.tanh(logits / 2)
    return probabilities


def _plausible(reported: Floats, expected: _Doubles) -> Floats:
    """Returns the reported observations in the bands of confidence whose error rate a fair sample could have."""
    bands = np.digitize(expected, _BAND_EDGES)
    right, expected_right = np.bincount(bands, reported[:, 2]), np.bincount(bands, expected)
    wrong, expected_wrong = np.bincount(bands) - right, np.bincount(bands) - expected_right
    plausible: Floats = reported[(wrong * expected_right <= _PLAUSIBLE_ODDS_RATIO * expected_wrong * right)[bands]]
    return plausible


def _fit(observations: Floats) -> _Doubles:
    """Returns a logistic regression's coefficients, fitted by Newton's method and pulled towards the usual ones."""
    features = np.stack([np.ones(len(observations)), observations[:, 0], observations[:, 1]])
    coefficients = _USUAL_COEFFICIENTS.copy()
    for _ in range(50):
        expected = _probabilities(coefficients, observations)
        gradient = features @ (observations[:, 2] - expected) - _PRIOR_STRENGTH * (coefficients - _USUAL_COEFFICIENTS)
        curvature = (features * (expected * (1 - expected))) @ features.T + _PRIOR_STRENGTH * np.eye(3)
        change = np.linalg.solve(curvature, gradient)
        size = np.abs(change).max()
        coefficients += change / max(size, 1)  # far from the optimum, a full step can overshoot
        if size < 1e-3:
            break
    return coefficients
