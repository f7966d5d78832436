"""Measures how prototypes and texts lie among each other."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from hdstream.jit import Floats
from hdstream.model.backends.device import Device
from hdstream.model.encoding.hypervector import Encoded
from hdstream.model.encoding.tokens import to_utf8
from hdstream.model.learning.scoring import weigh_all
from hdstream.model.learning.state import State


def cosines(state: State, device: Device, texts: Sequence[str]) -> Floats:
    """Returns the cosines among the prototypes and then the texts' hypervectors, in the model's last stage."""
    prototypes, chosen, cleaned = state.stages[-1].prototypes, state.candidates, state.encoder.clean(texts)
    cells, layout, ngrams = prototypes.cells, prototypes.layout, state.encoder.ngrams(to_utf8(cleaned))
    messages = layout.dense(Encoded(ngrams, device.embed(state.embedder_spec, cleaned)), np.arange(len(texts)))
    dense = np.concatenate([cells.dense_weights[chosen], messages])
    products = dense @ dense.T
    if layout.sparse_length:
        rows, values = weigh_all(*ngrams[:3], cells.row_of, cells.rarity, layout.sparse_length)
        weights, count = cells.weights[: prototypes.row_count], len(chosen)
        # Indices that were never taught all share one row, so messages meet by index and not by row.
        by_row = csr_array((values, rows, ngrams.offsets), (len(texts), len(weights)))
        by_index = csr_array((values, ngrams.codes, ngrams.offsets), (len(texts), int(ngrams.codes.max(initial=0)) + 1))
        across = (by_row @ weights)[:, chosen]
        products[:count, :count] += (weights.T @ weights)[np.ix_(chosen, chosen)]
        products[count:, :count] += across
        products[:count, count:] += across.T
        products[count:, count:] += (by_index @ by_index.T).toarray()
    return as_cosines(products)


def as_cosines(products: Floats) -> Floats:
    """Turns a square array of inner products into cosines."""
    lengths = np.maximum(np.sqrt(products.diagonal()), 1e-9)
    return np.asarray(products / lengths / lengths[:, None], np.float32)
