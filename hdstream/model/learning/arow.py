"""Learns by confidence-weighted bundling, which is one-against-the-rest AROW with a diagonal covariance.

A prototype should reach a target score on its own class's texts and at most 0 on the others. Where it misses, the
text is bundled in or out, and most strongly into the cells that have the least evidence so far. Plain bundling, the
alternative, just adds each text to its class's sum, and scores by the cosine.

Only + - * / and square roots are used, in a fixed order, so the same steps give the same bits on every machine.
Any change to those bits, here or in the order of the steps, needs a new RULE_VERSION.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from hdstream.jit import Bytes, Codes, Floats, Integers, kernel, step
from hdstream.model.kernels.simd import DOT_LANES, dot
from hdstream.model.learning.scoring import longest, rank, score, weigh

RULE_VERSION = 2

# A step takes these actions on its text, in this order. They combine as bits.
OBSERVE = 1  # record how the prototypes rank it, for calibration
COUNT = 2  # give its components rows, and count them towards rarity
LEARN = 4  # correct each prototype that misses its target score
BUNDLE = 8  # add it to its class's plain bundle, with the target as its weight

_ONE = float32(1)
_COSINE_SCALE = float32(4)  # brings a plain bundle's scores to about the range of the others
_TOLERANCE = float32(0.1)  # smaller misses teach nothing measurable, and would fill the rows with dust


class Cells(NamedTuple):
    """The arrays that hold a stage's prototypes. Row 0 stands for every index that was never taught."""

    row_of: Codes  # for each index of the sparse part, its row
    counts: Codes  # for each row, the number of examples that had it
    rarity: Floats  # for each row, `rarity_of` its count
    changed: Bytes  # for each row, whether its weights changed since a GPU last copied them
    weights: Floats  # rows by classes
    evidence: Floats  # for each weight, how much has been learned into it; more evidence makes smaller steps
    dense_weights: Floats  # classes by dense columns
    dense_evidence: Floats
    squares: Floats  # for each class, its plain bundle's squared length
    scales: Floats  # for each class, what turns an inner product into its score


def target_scores(crowding: NDArray[np.float64]) -> Floats:
    """Returns what a prototype should score on its own texts. `crowding` is the mean class size over its class's size.

    A small class aims higher: its few texts share little with the next one, which the large classes would claim.
    """
    targets: Floats = (2 * np.clip(np.sqrt(np.sqrt(crowding)), 1, 3)).astype(np.float32)
    return targets


def rarity_of(counts: Any) -> Any:
    """Returns (count + 1) ** -1/8, the weight of a component that this many examples had.

    That is close to the root of an inverse document frequency, and needs no logarithm and no total.
    """
    return _ONE / np.sqrt(np.sqrt(np.sqrt(float32(counts) + _ONE)))


def scale_of(squares: Any) -> Any:
    """Returns the factor that turns an inner product with a plain bundle of this squared length into a score."""
    return _COSINE_SCALE / np.sqrt(np.maximum(squares, float32(1e-3)))


# Each of these functions serves both a kernel, for one number, and Python, for an array.
_rarity_of, _scale_of = step(rarity_of), step(scale_of)


@step
def _count(codes: Codes, cells: Cells, row_count: int) -> int:
    """Counts a text's components, and gives a row to each index that has none. Returns the new number of rows."""
    mask = uint64(len(cells.row_of) - 1)
    for code in codes:
        index = uint64(code) & mask
        if cells.row_of[index] == 0:
            cells.row_of[index] = row_count
            row_count += 1
        row = cells.row_of[index]
        cells.counts[row] += 1
        cells.rarity[row] = _rarity_of(cells.counts[row])
    return row_count


class _Text(NamedTuple):
    """The hypervector of the current step's text, with scratch arrays for learning it."""

    rows: Codes
    values: Floats
    dense: Floats
    shares: Floats
    dense_shares: Floats
    lanes: Floats


@step
def _share_out(column: int, text: _Text, cells: Cells) -> float32:
    """Scales each component down by its cell's evidence. Returns what a step of 1 would then add to the score."""
    gain = float32(0)
    for place in range(len(text.rows)):
        text.shares[place] = text.values[place] / (_ONE + cells.evidence[text.rows[place], uint64(column)])
        gain += text.shares[place] * text.values[place]
    if len(text.dense):
        evidence = cells.dense_evidence[column]
        for place in range(len(text.dense)):
            text.dense_shares[place] = text.dense[place] / (_ONE + evidence[place])
        gain += dot(text.dense_shares, text.dense, text.lanes)
    return gain


@step
def _add(
    column: int, size: float32, shares: Floats, dense_shares: Floats, trust: float32, text: _Text, cells: Cells
) -> None:
    """Adds `size` times the shares to one class's weights, and `trust` times the text's squares to its evidence."""
    for place in range(len(text.rows)):
        row, value = text.rows[place], text.values[place]
        cells.weights[row, uint64(column)] += size * shares[place]
        cells.evidence[row, uint64(column)] += trust * value * value
        cells.changed[row] = 1
    weights, evidence = cells.dense_weights[column], cells.dense_evidence[column]
    for place in range(len(text.dense)):
        weights[place] += size * dense_shares[place]
    for place in range(len(text.dense)):
        evidence[place] += trust * text.dense[place] * text.dense[place]


@step
def _learn(taught: int, target: float32, caution: float32, scores: Floats, text: _Text, cells: Cells) -> None:
    """Bundles the text into the taught class if that scores too low, and out of each class that scores too high."""
    for column in range(len(scores)):
        shortfall = target - scores[column] if column == taught else scores[column]
        if shortfall > _TOLERANCE:
            size = (shortfall if column == taught else -shortfall) / (caution + _share_out(column, text, cells))
            _add(column, size, text.shares, text.dense_shares, _ONE / caution, text, cells)


@kernel
def train(
    offsets: Integers,
    codes: Codes,
    energies: Bytes,
    sparse_length: float,
    dense: Floats,
    steps: Integers,
    targets: Floats,
    caution: float,
    candidates: Codes,
    cells: Cells,
    row_count: int,
    observed: Floats,
) -> tuple[int, int]:
    """Takes steps of (text, class, actions) until they or the free rows run out. Returns the steps taken and rows used.

    `dense`, `targets` and `observed` have a row for each step. A step that observes writes the top score, the second
    score and whether the top class was right to its row of `observed`.
    """
    most = longest(offsets)
    rows, values, shares = np.empty(most, np.uint32), np.empty(most, np.float32), np.empty(most, np.float32)
    dense_shares, lanes = np.empty(dense.shape[1], np.float32), np.empty(DOT_LANES, np.float32)
    scores = np.empty(cells.weights.shape[1], np.float32)
    rows_are_scarce = len(cells.counts) <= len(cells.row_of)
    for number in range(len(steps)):
        taught, actions = steps[number, 1], steps[number, 2]
        start, end = offsets[steps[number, 0]], offsets[steps[number, 0] + 1]
        if actions & COUNT and rows_are_scarce and row_count + end - start > len(cells.counts):
            return number, row_count
        text = _Text(rows[: end - start], values, dense[number], shares, dense_shares, lanes)
        for action in (OBSERVE, COUNT, LEARN, BUNDLE):
            if not actions & action:
                continue
            if action == COUNT:
                row_count = _count(codes[start:end], cells, row_count)
                continue
            weigh(codes[start:end], energies[start:end], cells.row_of, cells.rarity, sparse_length, rows, values)
            score(cells.weights, rows, values, end - start, scores)
            for column in range(len(scores) if len(text.dense) else 0):
                scores[column] += dot(cells.dense_weights[column], text.dense, lanes)
            if action == OBSERVE:
                for column in range(len(scores)):
                    scores[column] *= cells.scales[column]
                best, observed[number, 0], observed[number, 1] = rank(scores, candidates)
                observed[number, 2] = best == taught
            elif action == LEARN:
                _learn(taught, targets[number], float32(caution), scores, text, cells)
            else:
                weight = targets[number]
                _add(taught, weight, text.values, text.dense, _ONE, text, cells)
                cells.squares[taught] += float32(2) * weight * scores[taught] + weight * weight
                cells.scales[taught] = _scale_of(cells.squares[taught])
    return len(steps), row_count
