"""Ranking on a GPU. CPU threads encode and weigh, as they do for the CPU path; a Triton kernel sums the rows.

Learning never runs here. The GPU holds a copy of the weights, and receives the rows that have changed.
"""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

from hdstream.errors import ConfigError
from hdstream.model.compiled import Codes, Floats, Hashes, Integers
from hdstream.model.encoder import encode, to_utf8
from hdstream.model.prototypes import Prototypes, Ranking
from hdstream.model.rule import Cells
from hdstream.model.similarity import weigh_all
from hdstream.model.state import State

_TEXTS_PER_THREAD = 512
_TEXTS_PER_LAUNCH = 8192
_COMPONENTS_PER_TILE = 32
_MAX_COLUMNS_PER_TILE = 128


@triton.jit  # type: ignore[untyped-decorator]
def sum_rows(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    weights, offsets, rows, values, scores, columns, components_per_tile: tl.constexpr, columns_per_tile: tl.constexpr
):
    text = tl.program_id(0)
    column = tl.program_id(1) * columns_per_tile + tl.arange(0, columns_per_tile)
    start, end = tl.load(offsets + text), tl.load(offsets + text + 1)
    total = tl.zeros((components_per_tile, columns_per_tile), tl.float32)
    while start < end:
        place = start + tl.arange(0, components_per_tile)
        row = tl.load(rows + place, mask=place < end, other=0)
        value = tl.load(values + place, mask=place < end, other=0.0)
        cells = tl.load(weights + row[:, None] * columns + column[None, :], mask=column[None, :] < columns, other=0.0)
        total += value[:, None] * cells
        start += components_per_tile
    tl.store(scores + text * columns + column, tl.sum(total, axis=0), mask=column < columns)


class Gpu:
    def __init__(self) -> None:
        if torch.cuda.is_available():
            self._device = torch.device("cuda")
        elif os.environ.get("TRITON_INTERPRET") == "1":  # Triton's interpreter runs the same kernel on the CPU
            self._device = torch.device("cpu")
        else:
            raise ConfigError("the device is 'cuda' but torch finds no GPU; use 'auto' or 'cpu', or check the driver")
        self._encoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "hdstream-encode")
        self._copying = threading.Lock()
        self._copied: Cells | None = None
        self._weights = torch.empty(0)

    def rank(self, state: State, texts: Sequence[str], keep_scores: bool) -> tuple[Hashes, Ranking]:
        weights = self._current_weights(state.prototypes)
        candidates = self._upload(state.candidates.astype(np.int64))
        keys: list[Hashes] = []
        results = []
        for first in range(0, len(texts), _TEXTS_PER_LAUNCH):
            starts = range(first, min(first + _TEXTS_PER_LAUNCH, len(texts)), _TEXTS_PER_THREAD)
            chunks = [texts[start : start + _TEXTS_PER_THREAD] for start in starts]
            weighed = self._encoders.map(partial(_weigh, state.prototypes.cells), chunks)
            chunk_keys, sizes, rows, values = map(np.concatenate, zip(*weighed, strict=True))
            keys.append(chunk_keys)
            scores = self._score(weights, np.cumulative_sum(sizes, include_initial=True), rows, values)
            leading, places = scores[:, candidates].topk(2)
            results.append((candidates[places[:, 0]], leading, scores if keep_scores else scores[:0].clone()))
        # The device works while the next texts are encoded: nothing waits for it until here.
        best, top_two, all_scores = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
        return np.concatenate(keys), Ranking(best, top_two, all_scores)

    def _score(self, weights: torch.Tensor, offsets: Integers, rows: Codes, values: Floats) -> torch.Tensor:
        texts, columns = len(offsets) - 1, weights.shape[1]
        scores = torch.zeros((texts, columns), dtype=torch.float32, device=self._device)
        if len(rows):
            columns_per_tile = min(triton.next_power_of_2(columns), _MAX_COLUMNS_PER_TILE)
            components = self._upload(offsets), self._upload(rows.view(np.int32)), self._upload(values)
            sum_rows[texts, triton.cdiv(columns, columns_per_tile)](
                weights, *components, scores, columns, _COMPONENTS_PER_TILE, columns_per_tile
            )
        return scores

    def _current_weights(self, prototypes: Prototypes) -> torch.Tensor:
        cells, used = prototypes.cells, prototypes.row_count
        with self._copying:
            if cells is not self._copied or used > len(self._weights):
                self._weights = self._upload(cells.weights[: 2 * used])  # with room for the rows to come
                self._copied = cells
            elif len(changed := np.flatnonzero(cells.changed[:used])):
                self._weights[self._upload(changed)] = self._upload(cells.weights[changed])
            cells.changed[:used] = 0
            return self._weights

    def _upload(self, array: NDArray[Any]) -> torch.Tensor:
        pinned = torch.empty(array.shape, dtype=torch.from_numpy(array).dtype, pin_memory=self._device.type == "cuda")
        pinned.numpy()[...] = array
        return pinned.to(self._device, non_blocking=True)


def _weigh(cells: Cells, texts: Sequence[str]) -> tuple[Hashes, Integers, Codes, Floats]:
    vectors = encode(to_utf8(texts))
    return vectors.keys, np.diff(vectors.offsets), *weigh_all(*vectors[:3], cells.row_of, cells.rarity)
