"""Finds the few texts of a batch that may hold a card number, without reading them all."""

import numpy as np
from numpy import uint64

from hdstream.formats.redaction import CARD_GAPS, DIGITS, FEWEST_CARD_DIGITS, PersonalData, redact
from hdstream.jit import Bytes, Integers, kernel, step

CARDS_ALONE: tuple[PersonalData] = ("card",)

_SHORTEST_GROUP = 4  # of all but a card number's last
_IN_RUN, _ENDS_DIGIT, _ENDS_GAP = 1, 3, 5  # a byte's role; each has the bit of the first
_ROLES = np.zeros(256, np.uint8)
_ROLES[list((DIGITS + CARD_GAPS).encode())] = _IN_RUN
_ROLES[[gap.encode()[-1] for gap in CARD_GAPS]] = _ENDS_GAP
_ROLES[[digit.encode()[-1] for digit in DIGITS]] = _ENDS_DIGIT


def rows_with_cards(data: Bytes, sizes: Integers) -> set[int]:
    """Returns the rows of packed texts that have what may be a card number, depending on its neighbours."""
    rows = set()
    for row, start, end in _long_numbers(data, sizes, _ROLES).tolist():
        number = data[start:end].tobytes().decode(errors="ignore")
        if redact(number, CARDS_ALONE) != number:
            rows.add(row)
    return rows


@kernel
def _long_numbers(data: Bytes, sizes: Integers, roles: Bytes) -> Integers:
    """Returns the row, start and end of each run of digits and gaps that has enough digits for a card.

    It probes three bytes at a time, at steps so short that no card number fits in between.
    """
    found, count, start = np.empty((len(data) // FEWEST_CARD_DIGITS, 3), np.int64), 0, 0
    for row in range(len(sizes)):
        probe, end = start + FEWEST_CARD_DIGITS - 3, start + sizes[row]
        while probe + 2 < end:
            if roles[data[uint64(probe)]] & roles[data[uint64(probe + 1)]] & roles[data[uint64(probe + 2)]]:
                first = probe
                while first > start and roles[data[uint64(first - 1)]]:
                    first -= 1
                probe, digits = _read_run(data, first, end, roles)
                if digits >= FEWEST_CARD_DIGITS:
                    found[count, 0], found[count, 1], found[count, 2] = row, first, probe
                    count += 1
            probe += FEWEST_CARD_DIGITS - 2
        start = end
    return found[:count]


@step
def _read_run(data: Bytes, position: int, end: int, roles: Bytes) -> tuple[int, int]:
    """Returns where a run ends, and the most digits that it has in long groups in a row."""
    most = digits = group = 0
    while position < end and roles[data[uint64(position)]]:
        role = roles[data[uint64(position)]]
        if role == _ENDS_DIGIT:
            digits, group = digits + 1, group + 1
            most = max(most, digits)
        elif role == _ENDS_GAP and group:
            digits, group = digits if group >= _SHORTEST_GROUP else 0, 0
        position += 1
    return position, most
