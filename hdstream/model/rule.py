"""The learning rule: confidence-weighted bundling, which is one-against-the-rest AROW with a diagonal covariance.

A prototype should reach a target score on its own class's texts and at most 0 on the others. Where it misses, the text is bundled
in or out, and most strongly into the cells that have the least evidence so far.

Only + - * / and square roots are used, in a fixed order, so the same steps give the same bits on every machine.
Any change to those bits, here or in the order of the steps, needs a new RULE_VERSION.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from hdstream.model.compiled import Bytes, Codes, Floats, Integers, kernel, step
from hdstream.model.similarity import longest, rank, score, weigh

RULE_VERSION = 1

# What a step does with its text, in this order. They combine as bits.
OBSERVE = 1  # record how the prototypes rank it, for calibration
COUNT = 2  # give its components rows, and count them towards rarity
LEARN = 4

_ONE = float32(1)
_TOLERANCE = float32(0.1)  # smaller misses teach nothing measurable, and would fill the rows with dust


class Cells(NamedTuple):
    row_of: Codes  # for each index
    counts: Codes  # for each row, the number of examples that had it
    rarity: Floats
    changed: Bytes  # for each row, whether its weights changed since a GPU last copied them
    weights: Floats  # rows by classes
    evidence: Floats


def target_scores(crowding: NDArray[np.float64]) -> Floats:
    """What a prototype should score on its own texts, given how many times larger the mean class is than its class.

    A small class aims higher: its few texts share little with the next one, which the large classes would claim.
    """
    return (2 * np.clip(np.sqrt(np.sqrt(crowding)), 1, 3)).astype(np.float32)


def rarity_of(counts: Codes) -> Floats:
    """count ** -1/8: close to the root of an inverse document frequency, with no logarithm and no total."""
    return _ONE / np.sqrt(np.sqrt(np.sqrt(np.float32(counts) + _ONE)))  # type: ignore[return-value]


_rarity_of = step(rarity_of)


@step
def _count(codes: Codes, cells: Cells, row_count: int) -> int:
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


@step
def _bundle_into(column: int, miss: float32, rows: Codes, values: Floats, cells: Cells, shares: Floats) -> None:
    spread = _ONE
    for place in range(len(rows)):
        shares[place] = values[place] / (_ONE + cells.evidence[rows[place], uint64(column)])
        spread += shares[place] * values[place]
    size = miss / spread
    for place in range(len(rows)):
        cells.weights[rows[place], uint64(column)] += size * shares[place]
        cells.evidence[rows[place], uint64(column)] += values[place] * values[place]
        cells.changed[rows[place]] = 1


@kernel
def train(
    offsets: Integers,
    codes: Codes,
    energies: Bytes,
    steps: Integers,
    targets: Floats,
    candidates: Codes,
    cells: Cells,
    row_count: int,
    observed: Floats,
) -> tuple[int, int]:
    """Takes steps of (text, class, actions) until they or the free rows run out. Returns the steps taken and rows used.

    A step that observes writes (top score, second score, whether the top class was right) to its row of `observed`.
    """
    most = longest(offsets)
    rows, values, shares = np.empty(most, np.uint32), np.empty(most, np.float32), np.empty(most, np.float32)
    scores = np.empty(cells.weights.shape[1], np.float32)
    rows_are_scarce = len(cells.counts) <= len(cells.row_of)
    for number in range(len(steps)):
        text, taught, actions = steps[number, 0], steps[number, 1], steps[number, 2]
        start, end = offsets[text], offsets[text + 1]
        if actions & COUNT and rows_are_scarce and row_count + end - start > len(cells.counts):
            return number, row_count
        for action in (OBSERVE, COUNT, LEARN):
            if not actions & action:
                continue
            if action == COUNT:
                row_count = _count(codes[start:end], cells, row_count)
                continue
            weigh(codes[start:end], energies[start:end], cells.row_of, cells.rarity, rows, values)
            score(cells.weights, rows, values, end - start, scores)
            if action == OBSERVE:
                best, observed[number, 0], observed[number, 1] = rank(scores, candidates)
                observed[number, 2] = best == taught
                continue
            for column in range(len(scores)):
                shortfall = targets[number] - scores[column] if column == taught else scores[column]
                if shortfall > _TOLERANCE:
                    miss = shortfall if column == taught else -shortfall
                    _bundle_into(column, miss, rows[: end - start], values, cells, shares)
    return len(steps), row_count
