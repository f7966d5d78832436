"""Turns a sentence embedding into part of a hypervector: the cosines and sines of random projections of it.

The inner product of two such parts falls off with the distance between the embeddings, as a Gaussian does, so the
prototypes can follow curved class borders. Everything up to the table look-up is whole numbers below 2**24, which
float32 adds exactly in any order: the result is the same from any BLAS and any GPU.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from hdstream.jit import Floats
from hdstream.model.encoding.algebras import CIRCLE
from hdstream.model.kernels.random import GAUSSIAN_DEVIATION, gaussian_integers

Embeddings = NDArray[np.int8]  # a row for each text

PROJECTIONS = 1024
PHASOR_LENGTH = 2 * PROJECTIONS
MAX_EMBEDDING_SIZE = 4096
COMPONENT_DEVIATION = 24  # the standard deviation of a quantised embedding's entries

_RADIANS_PER_SPREAD = 1.45


@cache
def projection(size: int) -> tuple[Floats, np.float32]:
    """Returns the random matrix for embeddings of this size, and the factor from its products to steps of CIRCLE."""
    matrix = gaussian_integers(4, size * PROJECTIONS).reshape(size, PROJECTIONS).astype(np.float32)
    spread = GAUSSIAN_DEVIATION * COMPONENT_DEVIATION * np.sqrt(size)
    return matrix, np.float32(_RADIANS_PER_SPREAD / spread * 128 / np.pi)


def circle(length: float) -> Floats:
    """Returns the table of cosines and sines, scaled so that an embedding's whole part has that length."""
    return (CIRCLE * (length / 127 / np.sqrt(PROJECTIONS))).astype(np.float32)  # type: ignore[no-any-return]


def write_phasors(embeddings: Embeddings, length: float, vectors: Floats) -> None:
    """Writes each embedding's part of the hypervector, at that length, to the last columns of `vectors`."""
    matrix, factor = projection(embeddings.shape[1])
    steps = np.floor(embeddings.astype(np.float32) @ matrix * factor).astype(np.int32) & 255
    cosines, sines = circle(length)
    vectors[:, -PHASOR_LENGTH:-PROJECTIONS], vectors[:, -PROJECTIONS:] = cosines.take(steps), sines.take(steps)
