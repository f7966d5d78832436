"""Wraps the model as a scikit-learn classifier of strings. Users' pickles name this module, so it must not move."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d

from hdstream.errors import DataError
from hdstream.jit import Integers
from hdstream.model.api import Model
from hdstream.model.backends.device import DeviceName
from hdstream.model.learning.dataset import listed
from hdstream.model.settings import Algebra, Rule, Settings

_USUAL = Settings()
_SHARPNESS = 4.0  # about the slope of the calibration curve, in log odds for each unit of score
_LEAD = 1e-6  # by which the predicted class stays first
_UNTAUGHT_SCORE = -100.0  # scikit-learn's metrics refuse infinities

_Doubles = NDArray[np.float64]


class HdstreamClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier whose `X` is one column of strings. Its parameters are the keywords of `Model`.

    Attributes:
        classes_: The labels that it was fitted to, in the order of the columns of its scores and probabilities.
        model_: The fitted `Model`, whose labels are the `str` of those in `classes_`.
    """

    fold = redact = None  # for an estimator that was pickled before these settings existed

    def __init__(
        self,
        *,
        algebra: Algebra = _USUAL.algebra,
        dimension: int | None = _USUAL.dimension,
        word_ngrams: Sequence[int] = _USUAL.word_ngrams,
        char_ngrams: Sequence[int] = _USUAL.char_ngrams,
        stop_words: Sequence[str] = _USUAL.stop_words,
        stemmer: str | None = _USUAL.stemmer,
        rule: Rule = _USUAL.rule,
        passes: int = _USUAL.passes,
        caution: float = _USUAL.caution,
        embedder: str | None = _USUAL.embedder,
        embedder_prompt: str | None = _USUAL.embedder_prompt,
        embedding_share: float = _USUAL.embedding_share,
        cascade: bool = _USUAL.cascade,
        strip_html: bool = _USUAL.strip_html,
        strip_quotes: bool = _USUAL.strip_quotes,
        text_fields: Sequence[str] = _USUAL.text_fields,
        memory_bytes: int = _USUAL.memory_bytes,
        fold: bool | None = _USUAL.fold,
        redact: Sequence[str] | None = _USUAL.redact,
        device: DeviceName = "auto",
    ) -> None:
        # scikit-learn reads the parameters from this signature, and wants each stored as it is given.
        given = locals()
        for name in self._get_param_names():
            setattr(self, name, given[name])

    def fit(self, X: Any, y: Any) -> Self:
        """Fits a new model.

        Args:
            X: The texts, as a list or as an array of one column.
            y: One label for each text: a string, an integer or a boolean.

        Returns:
            The classifier itself.
        """
        y = column_or_1d(y, warn=True)
        classes = unique_labels(y)
        self.model_ = Model(**self.get_params()).fit(_texts(X), map(str, y.tolist()))
        self.classes_ = classes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learns the texts one at a time, in order, and keeps what was learned before.

        Args:
            X: The texts.
            y: One label for each text.
            classes: Labels to add to `classes_`. They are optional, since a new label may come at any time.

        Returns:
            The classifier itself.
        """
        y, fitted = column_or_1d(y, warn=True), hasattr(self, "model_")
        known = unique_labels(*([self.classes_] if fitted else []), y, *([] if classes is None else [classes]))
        if fitted and known.dtype.kind != self.classes_.dtype.kind and self.classes_.dtype.kind in "biuf":
            known = known.astype(self.classes_.dtype)  # or 1.0 would be another label than 1
        model = self.model_ if fitted else Model(**self.get_params())
        self.model_ = model.learn(_texts(X), map(str, known[np.searchsorted(known, y)].tolist()))
        self.classes_ = known
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Labels texts.

        Args:
            X: The texts.

        Returns:
            The best of `classes_` for each text.
        """
        check_is_fitted(self)
        predicted: NDArray[Any] = self.classes_[self._columns(self.model_.predict(_texts(X)))]
        return predicted

    def decision_function(self, X: Any) -> _Doubles:
        """Scores texts.

        Args:
            X: The texts.

        Returns:
            An array of texts by `classes_`. With two classes, it has one number for each text: the second's lead.
        """
        scores = self._assess(X)[0]
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> _Doubles:
        """Gives the predicted class its calibrated confidence, and lets the others share the rest by their scores.

        Args:
            X: The texts.

        Returns:
            An array of texts by `classes_`, whose rows sum to 1.
        """
        scores, best, confidences = self._assess(X)
        rows, classes = np.arange(len(scores)), scores.shape[1]
        if classes == 1:
            return np.ones_like(scores)
        top = np.maximum(confidences, 1 / classes + 2 * _LEAD)[:, None]
        scores[rows, best] = -np.inf
        odds = np.exp(_SHARPNESS * (scores - scores.max(axis=1, keepdims=True)))
        rest, even = (1 - top) * odds / odds.sum(axis=1, keepdims=True), (1 - top) / (classes - 1)
        # Where the runner-up would overtake, the rest is evened out just enough.
        room, excess = top - _LEAD - even, rest.max(axis=1, keepdims=True) - even
        probabilities: _Doubles = even + (rest - even) * (room / np.maximum(excess, room))
        probabilities[rows, best] = top[:, 0]
        return probabilities

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, True, False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"model_": self.model_.to_bytes()} if "model_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            model = Model.from_bytes(state["model_"], name="the pickled model", device=state["device"])
            state = state | {"model_": model}
        super().__setstate__(state)

    def _assess(self, X: Any) -> tuple[_Doubles, Integers, _Doubles]:
        check_is_fitted(self)
        decisions = self.model_.classify(_texts(X), scores=True)
        assert decisions.scores is not None
        scores, best = np.full((len(decisions), len(self.classes_)), _UNTAUGHT_SCORE), self._columns(decisions.labels)
        scores[:, self._columns(self.model_.labels)] = np.maximum(decisions.scores, _UNTAUGHT_SCORE)
        # A taught text follows its lesson, and one without evidence the largest class, whatever their scores.
        rows = np.arange(len(scores))
        own, scores[rows, best] = scores[rows, best], _UNTAUGHT_SCORE
        scores[rows, best] = np.maximum(own, scores.max(axis=1) + _LEAD)
        return scores, best, decisions.confidence_array

    def _columns(self, labels: Sequence[str | None]) -> Integers:
        if None in labels:
            raise DataError("the model has no examples, since no text so far held a letter, a digit or an emoji")
        column_of = {str(label): column for column, label in enumerate(self.classes_.tolist())}
        return np.array([column_of[str(label)] for label in labels], np.int64)


def _texts(X: Any) -> list[str]:
    array = np.asarray(X if hasattr(X, "shape") else listed(X, "texts"), object)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise DataError(f"X has the shape {array.shape}, expected one text in each row")
    texts: list[str] = array.ravel().tolist()
    return texts
