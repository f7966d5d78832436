"""Puts a stage's hypervector together from a sparse part, a dense part, or both, with a length of 1 in all."""

import math
from typing import NamedTuple

import numpy as np

from hdstream.jit import Floats, Integers
from hdstream.model.encoding import algebras
from hdstream.model.encoding.embeddings import PHASOR_LENGTH, Embeddings, write_phasors
from hdstream.model.encoding.ngrams import NGrams
from hdstream.model.settings import Settings

NO_EMBEDDINGS: Embeddings = np.empty((0, 0), np.int8)


class Encoded(NamedTuple):
    """A batch of texts as the prototypes take it: their n-grams and, for a stage that uses them, their embeddings."""

    ngrams: NGrams
    embeddings: Embeddings = NO_EMBEDDINGS


class HypervectorLayout:
    """Says which parts one stage's hypervectors have, and how long each is.

    `embedding_share` is the embedding's part of the squared length. The attributes that end in `_length` are Euclidean
    lengths, and are 0 for an absent part. Those that end in `_columns` count columns of the dense part, in which a
    dense algebra's n-grams come before the embedding.
    """

    def __init__(self, settings: Settings, embedding_share: float) -> None:
        self.algebra, self.dimension = settings.algebra, settings.size
        self.embedding_length, self.ngram_length = math.sqrt(embedding_share), math.sqrt(1 - embedding_share)
        self.sparse_length = self.ngram_length if self.algebra == "block" else 0.0
        self.ngram_columns = algebras.vector_length(self.algebra, self.dimension) if self.ngram_length else 0
        self.dense_columns = self.ngram_columns + (PHASOR_LENGTH if embedding_share else 0)

    def sparse_offsets(self, ngrams: NGrams) -> Integers:
        """Returns the offsets of each text's sparse components. Without a sparse part, every text has none."""
        return ngrams.offsets if self.sparse_length else np.zeros_like(ngrams.offsets)

    def dense(self, encoded: Encoded, chosen: Integers) -> Floats:
        """Returns the dense part of the hypervector of each text whose row is in `chosen`."""
        vectors = np.empty((len(chosen), self.dense_columns), np.float32)
        if self.ngram_columns:
            algebras.bundle(self.algebra, self.dimension, encoded.ngrams, chosen, self.ngram_length, vectors)
        if self.embedding_length and len(chosen):
            write_phasors(encoded.embeddings[chosen], self.embedding_length, vectors)
        return vectors
