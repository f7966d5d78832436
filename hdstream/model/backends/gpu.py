"""Ranks texts on a GPU. CPU threads find the n-grams, as they do for the CPU path; the GPU bundles and scores.

Learning never runs here. The GPU holds a copy of the prototypes, and receives the rows that have changed.
"""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from hdstream.errors import ConfigError
from hdstream.jit import Hashes
from hdstream.model.backends.gpu_kernels import bundle_windows, sum_rows
from hdstream.model.backends.out_of_memory import in_halves
from hdstream.model.encoding import algebras
from hdstream.model.encoding.embeddings import Embeddings, circle, projection
from hdstream.model.encoding.hypervector import HypervectorLayout
from hdstream.model.encoding.tokens import to_utf8
from hdstream.model.learning.arow import Cells
from hdstream.model.learning.prototypes import Prototypes, Ranking
from hdstream.model.learning.scoring import weigh_all
from hdstream.model.learning.state import State
from hdstream.model.settings import MAX_WORD_NGRAM

_TEXTS_PER_THREAD = 512
_TEXTS_PER_LAUNCH = 4096
_COMPONENTS_PER_TILE, _MAX_COLUMNS_PER_TILE, _ENTRIES_PER_TILE = 32, 128, 1024


@dataclass
class _Copy:
    """The GPU's copy of one stage's prototypes, as they were at `revision`."""

    cells: Cells  # the arrays that were copied
    revision: int
    weights: Tensor
    dense_weights: Tensor
    scales: Tensor


class Gpu:
    """Ranks batches on one GPU, and keeps its copies of the prototypes up to date.

    Any number of threads may call `rank` at once, provided that no thread changes the state meanwhile, which
    `hdstream.model.shared.SharedState` ensures. The lock `_copying` guards `_copies`, the updating of each copy, and
    the clearing of `Cells.changed`. The `_encoders` threads only read the state, on behalf of a waiting caller.
    """

    def __init__(self) -> None:
        if torch.cuda.is_available():
            self._device = torch.device("cuda")
        elif os.environ.get("TRITON_INTERPRET") == "1":  # Triton's interpreter runs the same kernels on the CPU
            self._device = torch.device("cpu")
        else:
            raise ConfigError("the device is 'cuda' but torch finds no GPU; use 'auto' or 'cpu', or check the driver")
        self._encoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "hdstream-encode")
        self._copying = threading.Lock()
        self._copies: WeakKeyDictionary[Prototypes, _Copy] = WeakKeyDictionary()
        self._planes = cache(lambda algebra: self._upload(algebras.codebook(algebra).planes))
        self._projection = cache(lambda size: self._upload(projection(size)[0]))

    @property
    def is_interpreted(self) -> bool:
        return self._device.type == "cpu"

    def forget(self, prototypes: Prototypes) -> None:
        """Drops the GPU's copy of these prototypes, if it has one."""
        with self._copying:
            self._copies.pop(prototypes, None)

    def rank(
        self, state: State, prototypes: Prototypes, texts: Sequence[str], embeddings: Embeddings, keep_scores: bool
    ) -> tuple[Hashes, Ranking]:
        """Returns the texts' keys and their ranking. It needs at least one text and two candidate classes."""
        copy, candidates = self._current_copy(prototypes), self._upload(state.candidates.astype(np.int64))

        def launch(rows: range) -> tuple[Hashes, Tensor, Tensor, Tensor]:
            part = slice(rows.start, rows.stop)
            keys, scores = self._score(state, prototypes, copy, texts[part], embeddings[part])
            leading, ranks = scores[:, candidates].topk(2)
            return keys, candidates[ranks[:, 0]], leading, scores if keep_scores else scores[:0].clone()

        everything, starts = range(len(texts)), range(0, len(texts), _TEXTS_PER_LAUNCH)
        results = [each for row in starts for each in in_halves(launch, everything[row : row + _TEXTS_PER_LAUNCH])]
        keys, *tensors = zip(*results, strict=True)
        # The device works while the next texts are encoded: nothing waits for it until here.
        ranking = Ranking(*(torch.cat(parts).cpu().numpy() for parts in tensors))
        if not np.isfinite(ranking.leading).all():  # `topk` ranks NaN first, so none can hide
            raise FloatingPointError("a score is not a finite number")
        return np.concatenate(keys), ranking

    def _score(
        self, state: State, prototypes: Prototypes, copy: _Copy, texts: Sequence[str], embeddings: Embeddings
    ) -> tuple[Hashes, Tensor]:
        layout, columns = prototypes.layout, len(copy.scales)
        chunks = [texts[start : start + _TEXTS_PER_THREAD] for start in range(0, len(texts), _TEXTS_PER_THREAD)]
        encoded = self._encoders.map(partial(_components, state, prototypes), chunks)
        keys, sizes, places, values = map(np.concatenate, zip(*encoded, strict=True))
        scores = torch.zeros((len(texts), columns), dtype=torch.float32, device=self._device)
        if len(values) and layout.ngram_length:
            components = [
                self._upload(each) for each in (np.cumulative_sum(sizes, include_initial=True), places, values)
            ]
            if layout.sparse_length:
                tile = min(triton.next_power_of_2(columns), _MAX_COLUMNS_PER_TILE)
                grid = len(texts), triton.cdiv(columns, tile)
                sum_rows[grid](copy.weights, *components, scores, columns, _COMPONENTS_PER_TILE, tile)
            else:
                scores += self._bundle(layout, *components) @ copy.dense_weights[:, : layout.ngram_columns].T
        if layout.embedding_length:
            scores += self._phasors(layout, embeddings) @ copy.dense_weights[:, layout.ngram_columns :].T
        return keys, scores * copy.scales

    def _bundle(self, layout: HypervectorLayout, offsets: Tensor, windows: Tensor, scales: Tensor) -> Tensor:
        planes, entries = self._planes(layout.algebra), algebras.entry_count(layout.algebra, layout.dimension)
        vectors = torch.zeros((len(offsets) - 1, layout.ngram_columns), dtype=torch.float32, device=self._device)
        sizes = layout.ngram_columns, entries, MAX_WORD_NGRAM, len(planes) == 2, _ENTRIES_PER_TILE
        grid = len(vectors), triton.cdiv(entries, _ENTRIES_PER_TILE)
        bundle_windows[grid](planes, planes.shape[1], offsets, windows, scales, vectors, *sizes)
        if layout.algebra == "bsc":
            vectors[:, :entries] = (2 * vectors[:, :entries] + planes[0, :entries]).sign() * (offsets.diff() > 0)[
                :, None
            ]
        return torch.nn.functional.normalize(vectors) * layout.ngram_length

    def _phasors(self, layout: HypervectorLayout, embeddings: Embeddings) -> Tensor:
        size = embeddings.shape[1]
        products = self._upload(embeddings).float() @ self._projection(size)
        steps = (products * float(projection(size)[1])).floor().long() & 255
        return torch.cat([each[steps] for each in self._upload(circle(layout.embedding_length))], dim=1)

    def _current_copy(self, prototypes: Prototypes) -> _Copy:
        """Returns the GPU's copy of the prototypes, after uploading whatever has changed since the last call."""
        cells, used = prototypes.cells, prototypes.row_count
        with self._copying:
            copy = self._copies.get(prototypes)
            if copy and copy.cells is cells and copy.revision == prototypes.revision:
                return copy
            if copy and copy.cells is cells and used <= len(copy.weights):
                weights, changed = copy.weights, np.flatnonzero(cells.changed[:used])
                weights[self._upload(changed)] = self._upload(cells.weights[changed])
            else:
                weights = self._upload(cells.weights[: 2 * used])  # with room for the rows to come
            copy = _Copy(
                cells, prototypes.revision, weights, self._upload(cells.dense_weights), self._upload(cells.scales)
            )
            self._copies[prototypes] = copy
            cells.changed[:used] = 0
            return copy

    def _upload(self, array: NDArray[Any]) -> Tensor:
        kind = getattr(torch, array.dtype.name)
        pinned = torch.empty(array.shape, dtype=kind, pin_memory=self._device.type == "cuda")
        pinned.numpy()[...] = array
        return pinned.to(self._device, non_blocking=True)


def _components(state: State, prototypes: Prototypes, texts: Sequence[str]) -> tuple[NDArray[Any], ...]:
    """Returns the texts' keys, the number of components in each text, and two arrays that describe the components.

    Those are each component's row and value or, in a dense algebra, its windows and scale.
    """
    ngrams, layout, cells = state.encoder.ngrams(to_utf8(texts)), prototypes.layout, prototypes.cells
    if layout.algebra == "block":
        rows, values = weigh_all(*ngrams[:3], cells.row_of, cells.rarity, layout.sparse_length)
        return ngrams.keys, np.diff(ngrams.offsets), rows.view(np.int32), values
    return ngrams.keys, np.diff(ngrams.offsets), *algebras.windows(layout.algebra, ngrams)
