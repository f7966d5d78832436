"""Ranks texts on the CPU."""

from collections.abc import Sequence

import numpy as np

from hdstream.jit import Hashes
from hdstream.model.encoding.embeddings import Embeddings
from hdstream.model.encoding.hypervector import Encoded
from hdstream.model.encoding.tokens import to_utf8
from hdstream.model.learning.prototypes import DENSE_TEXTS_AT_ONCE, Prototypes, Ranking
from hdstream.model.learning.state import State

_TEXTS_PER_CHUNK = 512  # so that the hypervectors are still in the cache when they are scored


def rank_on_cpu(
    state: State, prototypes: Prototypes, texts: Sequence[str], embeddings: Embeddings, keep_scores: bool
) -> tuple[Hashes, Ranking]:
    """Returns the texts' keys and their ranking."""
    size = DENSE_TEXTS_AT_ONCE if prototypes.layout.dense_columns else _TEXTS_PER_CHUNK
    if len(texts) <= size:
        ngrams = state.encoder.ngrams(to_utf8(texts))
        return ngrams.keys, prototypes.rank(Encoded(ngrams, embeddings), state.candidates, keep_scores)
    parts = (slice(start, start + size) for start in range(0, len(texts), size))
    keys, rankings = zip(
        *(rank_on_cpu(state, prototypes, texts[at], embeddings[at], keep_scores) for at in parts), strict=True
    )
    return np.concatenate(keys), Ranking(*map(np.concatenate, zip(*rankings, strict=True)))
