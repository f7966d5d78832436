"""Holds the prototypes. Their sparse part has a row for each index ever taught and a column for each class.

Arrays are reserved at full size but take memory only where they are written. When rows times columns would pass
MAX_CELLS, the dimension is halved and the two halves are summed, which costs a little accuracy and nothing else.
"""

import math
import mmap
from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
import numpy as np

from hdstream.jit import Codes, Floats, Integers
from hdstream.model.encoding.hypervector import Encoded, HypervectorLayout
from hdstream.model.learning import arow, scoring
from hdstream.model.learning.arow import Cells

MAX_CELLS = 1 << 26  # 512 MiB of weights and evidence
DENSE_TEXTS_AT_ONCE = 256

_NO_SCORES = np.empty((0, 0), np.float32)


class Ranking(NamedTuple):
    """How the prototypes rank the classes for each text of a batch."""

    best: Integers  # the id of each text's best class, or -1 if there are no candidates
    leading: Floats  # the two highest scores of each text
    scores: Floats  # a row for each text and a column for each class id; valid only if `keep_scores` was set


class StoredPrototypes(msgspec.Struct):
    """The prototypes as a model file holds them: little-endian arrays over the rows from 1 on.

    Of the sparse weights and evidence, only the cells whose bit is set in `filled` are stored.
    """

    dimension: int
    indices: bytes
    counts: bytes
    filled: bytes
    weights: bytes
    evidence: bytes
    dense_weights: bytes
    dense_evidence: bytes
    squares: bytes


class Prototypes:
    """One stage's prototypes: a hypervector for each class, whose inner product with a text's gives its score."""

    cells: Cells
    row_count: int

    def __init__(self, layout: HypervectorLayout, classes: int) -> None:
        self.layout = layout
        self.revision = 0  # rises with every change, so that a copy can tell that it is stale
        dimension = layout.dimension if layout.sparse_length else 1
        self._allocate(dimension, scoring.padded_columns(classes), np.empty(0, np.int64))

    def rank(self, encoded: Encoded, candidates: Codes, keep_scores: bool) -> Ranking:
        """Scores the texts on the CPU, and ranks the class ids in `candidates` for each."""
        cells, ngrams, layout = self.cells, encoded.ngrams, self.layout
        dense_scores = _NO_SCORES
        if layout.dense_columns:
            dense_scores = layout.dense(encoded, np.arange(len(ngrams.keys))) @ cells.dense_weights.T
        sparse = layout.sparse_offsets(ngrams), ngrams.codes, ngrams.energies, cells.row_of, cells.rarity
        return Ranking(
            *scoring.compare(
                *sparse, layout.sparse_length, cells.weights, dense_scores, cells.scales, candidates, keep_scores
            )
        )

    def train(self, encoded: Encoded, steps: Integers, targets: Floats, caution: float, candidates: Codes) -> Floats:
        """Takes the steps, which are rows of (text, class, actions). Returns an observation for each that observes."""
        layout, ngrams = self.layout, encoded.ngrams
        sparse = layout.sparse_offsets(ngrams), ngrams.codes, ngrams.energies, layout.sparse_length
        observed = np.empty((len(steps), 3), np.float32)
        done = 0
        self.revision += 1
        while done < len(steps):
            part = slice(done, done + (DENSE_TEXTS_AT_ONCE if layout.dense_columns else len(steps)))
            dense = layout.dense(encoded, steps[part, 0])
            taken, self.row_count = arow.train(
                *sparse,
                dense,
                steps[part],
                targets[part],
                caution,
                candidates,
                self.cells,
                self.row_count,
                observed[part],
            )
            done += taken
            if taken < len(dense):
                self._move(len(self.cells.row_of) // 2, self.cells.weights.shape[1])
        return observed[steps[:, 2] & arow.OBSERVE > 0]

    def make_room(self, classes: int) -> None:
        """Widens the arrays to hold this many classes, first halving the dimension if they would pass MAX_CELLS."""
        columns = scoring.padded_columns(classes)
        if columns > self.cells.weights.shape[1]:
            while self.row_count * columns > MAX_CELLS:
                self._move(len(self.cells.row_of) // 2, self.cells.weights.shape[1])
            self._move(len(self.cells.row_of), columns)

    def absorb(self, other: "Prototypes", is_plain: bool) -> None:
        """Takes in what other prototypes have learned from other examples. They must not have more classes.

        Plain bundles are summed. Otherwise each weight becomes the mean of the two, weighted by their evidence.
        """
        indices, theirs = other._indices(), other.cells
        while len(self.cells.row_of) > len(theirs.row_of) or not self._add_rows(indices):
            self._move(len(self.cells.row_of) // 2, self.cells.weights.shape[1])
        cells, width, dimension = self.cells, theirs.weights.shape[1], len(self.cells.row_of)
        for fold in np.unique(indices // dimension):  # within one fold, no two indices share a row
            for part in np.array_split(np.flatnonzero(indices // dimension == fold), 16):
                rows = cells.row_of[indices[part] % dimension]
                cells.counts[rows] += theirs.counts[part + 1]
                learned = theirs.evidence[part + 1].any(axis=1)
                at, their = (rows[learned], slice(width)), part[learned] + 1
                pairs = cells.weights[at], cells.evidence[at], theirs.weights[their], theirs.evidence[their]
                cells.weights[at], cells.evidence[at] = _pooled(*pairs, is_plain)
        weights, evidence = cells.dense_weights[:width], cells.dense_evidence[:width]
        weights[:], evidence[:] = _pooled(weights, evidence, theirs.dense_weights, theirs.dense_evidence, is_plain)
        self._set_counts(cells.counts[1 : self.row_count])
        self._after_editing(is_plain)

    def close_classes(self, heirs: Mapping[int, int | None], is_plain: bool) -> None:
        """Empties the prototypes of some classes, and adds each to its heir's if it has one."""
        cells, used = self.cells, self.row_count
        for by_class in (cells.weights[:used].T, cells.evidence[:used].T, cells.dense_weights, cells.dense_evidence):
            for closed, heir in heirs.items():
                if heir is not None:
                    by_class[heir] += by_class[closed]
                by_class[closed] = 0
        self._after_editing(is_plain)

    def store(self) -> StoredPrototypes:
        used = slice(1, self.row_count)
        filled = self.cells.evidence[used].ravel() != 0
        places = np.flatnonzero(filled)
        return StoredPrototypes(
            dimension=len(self.cells.row_of),
            indices=self._indices().astype("<u4").tobytes(),
            counts=self.cells.counts[used].astype("<u4").tobytes(),
            filled=np.packbits(filled).tobytes(),
            weights=float_bytes(self.cells.weights[used].take(places)),
            evidence=float_bytes(self.cells.evidence[used].take(places)),
            dense_weights=float_bytes(self.cells.dense_weights),
            dense_evidence=float_bytes(self.cells.dense_evidence),
            squares=float_bytes(self.cells.squares),
        )

    @classmethod
    def restore(cls, stored: StoredPrototypes, layout: HypervectorLayout, classes: int) -> Self:
        """Rebuilds what `store` returned. Raises ValueError or IndexError where the parts do not fit together."""
        if not 0 < stored.dimension <= layout.dimension or stored.dimension.bit_count() != 1:
            raise ValueError("impossible dimension")
        self = cls(layout, classes)
        indices = np.frombuffer(stored.indices, "<u4").astype(np.int64)
        self._allocate(stored.dimension, scoring.padded_columns(classes), indices)
        if np.count_nonzero(self.cells.row_of) != len(indices):
            raise ValueError("an index has two rows")
        self._set_counts(np.frombuffer(stored.counts, "<u4"))
        places = np.flatnonzero(np.unpackbits(np.frombuffer(stored.filled, np.uint8)).view(np.bool_))
        for matrix, values in ((self.cells.weights, stored.weights), (self.cells.evidence, stored.evidence)):
            matrix[1 : self.row_count].ravel()[places] = np.frombuffer(values, "<f4")
        cells = self.cells
        dense = (cells.dense_weights, stored.dense_weights), (cells.dense_evidence, stored.dense_evidence)
        for array, values in (*dense, (cells.squares, stored.squares)):
            array[...] = np.frombuffer(values, "<f4").reshape(array.shape)
        self._set_scales()
        return self

    def _allocate(self, dimension: int, columns: int, indices: Integers) -> None:
        capacity = min(dimension + 1, MAX_CELLS // columns)
        self.row_count = len(indices) + 1
        if self.row_count > capacity:
            raise ValueError("too many rows")
        self.cells = Cells(
            row_of=np.zeros(dimension, np.uint32),
            counts=np.zeros(capacity, np.uint32),
            rarity=np.zeros(capacity, np.float32),
            changed=np.zeros(capacity, np.uint8),
            weights=_page_aligned_zeros(capacity, columns),
            evidence=_page_aligned_zeros(capacity, columns),
            dense_weights=_page_aligned_zeros(columns, self.layout.dense_columns),
            dense_evidence=_page_aligned_zeros(columns, self.layout.dense_columns),
            squares=np.zeros(columns, np.float32),
            scales=np.ones(columns, np.float32),
        )
        self.cells.row_of[indices] = np.arange(1, self.row_count)
        self.cells.rarity[0] = 1

    def _add_rows(self, indices: Integers) -> bool:
        """Gives each index a row. Returns False, and changes nothing, if there are too few rows for that."""
        row_of = self.cells.row_of
        new = np.unique(indices % len(row_of))
        new = new[row_of[new] == 0]
        if self.row_count + len(new) > len(self.cells.counts):
            return False
        row_of[new] = self.row_count + np.arange(len(new))
        self.row_count += len(new)
        return True

    def _after_editing(self, is_plain: bool) -> None:
        """Measures plain bundles anew. The sums are exact, so that their order does not matter."""
        cells = self.cells
        self.revision += 1
        if is_plain:
            for column in range(len(cells.squares)):
                weights = np.concatenate([cells.weights[: self.row_count, column], cells.dense_weights[column]])
                cells.squares[column] = math.fsum(np.square(weights[weights != 0]).tolist())
            cells.scales[:] = 1
            self._set_scales()

    def _set_counts(self, counts: Codes) -> None:
        self.cells.counts[1 : self.row_count] = counts
        self.cells.rarity[1 : self.row_count] = arow.rarity_of(counts)

    def _set_scales(self) -> None:
        bundled = self.cells.squares != 0
        self.cells.scales[bundled] = arow.scale_of(self.cells.squares[bundled])

    def _indices(self) -> Integers:
        """Returns the index that each row stands for, from row 1 on."""
        taught = np.flatnonzero(self.cells.row_of)
        indices = np.empty(self.row_count, np.int64)
        indices[self.cells.row_of[taught]] = taught
        return indices[1:]

    def _move(self, dimension: int, columns: int) -> None:
        """Moves the prototypes into new arrays, with the same dimension or half of it."""
        old, indices = self.cells, self._indices()
        folded = indices % dimension
        self._allocate(dimension, columns, folded[np.sort(np.unique(folded, return_index=True)[1])])
        new = self.cells
        # Within one half no two indices share a row, so each half could be added at once. It is added in parts, so that
        # the temporary copies stay small.
        for half in (indices < dimension, indices >= dimension):
            for part in np.array_split(np.flatnonzero(half), 16):
                rows = new.row_of[folded[part]]
                new.counts[rows] += old.counts[part + 1]
                learned = old.evidence[part + 1].any(axis=1)  # writing the others' zeros would take memory
                new.weights[rows[learned], : old.weights.shape[1]] += old.weights[part[learned] + 1]
                new.evidence[rows[learned], : old.weights.shape[1]] += old.evidence[part[learned] + 1]
        self._set_counts(new.counts[1 : self.row_count])
        for name in ("dense_weights", "dense_evidence", "squares", "scales"):
            getattr(new, name)[: len(old.squares)] = getattr(old, name)


def float_bytes(values: Floats) -> bytes:
    """Returns the values as little-endian float32, which is how a model file holds them."""
    return values.astype("<f4", copy=False).tobytes()


def _pooled(
    weights: Floats, evidence: Floats, other_weights: Floats, other_evidence: Floats, is_plain: bool
) -> tuple[Floats, Floats]:
    total = evidence + other_evidence
    if is_plain:
        return weights + other_weights, total
    one = np.float32(1)
    return ((one + evidence) * weights + (one + other_evidence) * other_weights) / (one + total), total


def _page_aligned_zeros(rows: int, columns: int) -> Floats:
    """Returns a matrix of zeros that starts on a page boundary, so that a row lies in as few cache lines as it can."""
    spare = np.zeros(rows * columns + mmap.PAGESIZE, np.float32)
    start = -spare.ctypes.data % mmap.PAGESIZE // spare.itemsize
    return spare[start : start + rows * columns].reshape(rows, columns)
