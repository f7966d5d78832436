"""Places a model's prototypes and some messages on a plane, for the report's map."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.manifold import TSNE

from hdstream.jit import Floats
from hdstream.model.api import Model
from hdstream.model.inference.geometry import as_cosines

_PERPLEXITY, _ITERATIONS = 20, 500


class Geometry(NamedTuple):
    labels: list[str]  # the labels that have examples
    similarities: Floats  # the cosines between their prototypes
    prototype_points: Floats
    message_points: Floats


def measure(model: Model, texts: Sequence[str]) -> Geometry:
    labels = list(model.summary().examples)
    cosines, count = model.similarities(texts), len(labels)
    # Short texts share few n-grams, so likeness to the same prototypes counts for half.
    # Squaring keeps the faint likeness among all prototypes from drawing them into one heap.
    profiles = np.maximum(cosines[:, :count], 0) ** 2
    distances = np.maximum(1 - (cosines + as_cosines(profiles @ profiles.T)) / 2, 0)
    points = np.zeros((len(distances), 2), np.float32)
    if len(points) > 1:
        perplexity = min(_PERPLEXITY, (len(points) - 1) / 3)
        options = {"metric": "precomputed", "init": "random", "random_state": 0}
        points = TSNE(perplexity=perplexity, max_iter=_ITERATIONS, **options).fit_transform(distances)
    return Geometry(labels, cosines[:count, :count], points[:count], points[count:])
