"""Compares hypervectors with the prototypes, in compiled kernels."""

import numpy as np
from numpy import float32, uint64

from hdstream.jit import Bytes, Codes, Floats, Integers, kernel, step
from hdstream.model.encoding.ngrams import BASE_ENERGY, INDEX_BITS
from hdstream.model.kernels.simd import sum_rows

NO_CLASS = -1


@step
def weigh(
    codes: Codes, energies: Bytes, row_of: Codes, rarity: Floats, length: float, rows: Codes, values: Floats
) -> None:
    """Finds each component's row, and its value in a sparse part of that length that favours rare components.

    An index never taught has row 0, which stays zero. It counts towards the length, so unfamiliar text scores low.
    """
    mask = uint64(len(row_of) - 1)
    for place in range(len(codes)):
        rows[place] = row_of[uint64(codes[place]) & mask]
    for place in range(len(codes)):
        values[place] = rarity[rows[place]]
    # Squares are summed as integers, where the order does not matter, so that the loop can be vectorised.
    squares = unknown = np.int64(0)
    for place in range(len(codes)):
        value = values[place] * np.sqrt(float32(energies[place]))
        square = np.int32(value * value * float32(1 << 20))
        squares += square
        unknown += square if rows[place] == 0 else 0
        values[place] = -value if codes[place] >> INDEX_BITS else value
    if len(codes) > 1 and energies[0] == BASE_ENERGY:  # base rates speak only for the familiar part of a text
        rest = squares - np.int32(values[0] * values[0] * float32(1 << 20))
        values[0] *= max(float32(1) - float32(unknown) / float32(rest), float32(0))
    scale = float32(length * (1 << 10)) / np.sqrt(float32(squares))
    for place in range(len(codes)):
        values[place] *= scale


def padded_columns(classes: int) -> int:
    """Returns the row length that `score` needs for that many classes."""
    return 4 if classes <= 4 else 8 if classes <= 8 else (classes + 15) // 16 * 16


@step
def score(weights: Floats, rows: Codes, values: Floats, count: int, scores: Floats) -> None:
    """Writes to `scores` the sum of the first `count` of these rows of `weights`, each multiplied by its value."""
    columns = weights.shape[1]
    for column in range(0, columns - 63, 64):
        sum_rows(weights, rows, values, count, scores, column, 64)
    if columns & 32:
        sum_rows(weights, rows, values, count, scores, columns & -64, 32)
    if columns & 16:
        sum_rows(weights, rows, values, count, scores, columns & -32, 16)
    if columns == 8:
        sum_rows(weights, rows, values, count, scores, 0, 8)
    if columns == 4:
        sum_rows(weights, rows, values, count, scores, 0, 4)


@step
def rank(scores: Floats, candidates: Codes) -> tuple[int, float32, float32]:
    """Returns the best of the candidate classes, its score and the runner-up's score."""
    best, top, second = NO_CLASS, float32(-1e9), float32(-1e9)
    for candidate in candidates:
        value = scores[candidate]
        if value > second:
            second = min(value, top)
            if value > top:
                best, top = np.int64(candidate), value  # type: ignore[assignment]
    return best, top, second


@step
def longest(offsets: Integers) -> int:
    """Returns the most components that any one text of the batch has."""
    most = 0
    for text in range(len(offsets) - 1):
        most = max(most, offsets[text + 1] - offsets[text])
    return most


@kernel
def compare(
    offsets: Integers,
    codes: Codes,
    energies: Bytes,
    row_of: Codes,
    rarity: Floats,
    length: float,
    weights: Floats,
    dense_scores: Floats,
    scales: Floats,
    candidates: Codes,
    keep_scores: bool,
) -> tuple[Integers, Floats, Floats]:
    """Returns each text's best class, its two highest scores and, with `keep_scores`, all of its scores."""
    texts, most = len(offsets) - 1, longest(offsets)
    rows, values = np.empty(most, np.uint32), np.empty(most, np.float32)
    best, leading = np.empty(texts, np.int64), np.empty((texts, 2), np.float32)
    scores = np.empty((texts if keep_scores else 1, weights.shape[1]), np.float32)
    for text in range(texts):
        start, end = offsets[text], offsets[text + 1]
        own = scores[text * keep_scores]
        weigh(codes[start:end], energies[start:end], row_of, rarity, length, rows, values)
        score(weights, rows, values, end - start, own)
        for column in range(dense_scores.shape[1]):
            own[column] += dense_scores[text, column]
        for column in range(len(own)):
            own[column] *= scales[column]
        best[text], leading[text, 0], leading[text, 1] = rank(own, candidates)
    return best, leading, scores


@kernel
def weigh_all(
    offsets: Integers, codes: Codes, energies: Bytes, row_of: Codes, rarity: Floats, length: float
) -> tuple[Codes, Floats]:
    """Returns the row and the value that `weigh` finds for every component of a batch, to be scored elsewhere."""
    rows, values = np.empty(len(codes), np.uint32), np.empty(len(codes), np.float32)
    for text in range(len(offsets) - 1):
        start, end = offsets[text], offsets[text + 1]
        weigh(codes[start:end], energies[start:end], row_of, rarity, length, rows[start:], values[start:])
    return rows, values
