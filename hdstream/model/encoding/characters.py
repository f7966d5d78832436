"""Loads the frozen character tables, which say what each code point becomes and what part it plays in a token.

Python's own Unicode data changes with its version, and workers on different Pythons must learn the same bits.
So each table is a shipped file, made once by tools/make_character_table.py. Both have compatibility decomposition, case
folding, plain quotes and no invisible characters. Decomposing, unlike composing, needs no look at the neighbours.
The folding table also drops accents, reads small capitals as letters and emoji as words, and marks the look-alikes.

An entry is `twin << TWIN_SHIFT | kind << KIND_SHIFT | code point`. For the kind EXPANDS, the low bits are
`start << COUNT_BITS | count` instead, a slice of the expansions; an invisible character expands to nothing.
The twin is 0 unless the character's reading depends on its neighbours, which `look_alikes.settle` then decides.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SPACE = 0
LETTER = 1  # a letter or a digit
MARK = 2  # an accent or vowel sign, which stays with the character before it
SIGN = 3  # punctuation or a symbol: a token of its own
IDEOGRAPH = 4  # a word of its own; in the folding table, also an emoji
UNSPACED = 5  # a letter of an alphabet written without spaces, such as Thai: a token of its own
EXPANDS = 6

KIND_SHIFT, TWIN_SHIFT = 24, 27
COUNT_BITS = 5
BLANK = SPACE << KIND_SHIFT | ord(" ")

# A twin from 1 to 26 is the Latin letter that the character looks like.
NO_TWIN = 27  # a Cyrillic or Greek letter that looks like none
BREVE = 28  # an accent on any letter but the Cyrillic и, of which it makes another letter
TWINS = 32
LATIN, CYRILLIC, GREEK, OTHER_SCRIPT = range(4)


class CharacterTable(NamedTuple):
    """An entry for each code point, the entries that the expanding ones stand for, and the twins in each script."""

    entries: NDArray[np.uint32]
    expansions: NDArray[np.uint32]
    twins: NDArray[np.uint32]  # at `script * TWINS + twin`, the entry of that script's letter of that look, or 0


def table_path(fold: bool) -> Path:
    return Path(__file__).with_name("folded-characters.npz" if fold else "characters.npz")


@cache
def character_table(fold: bool) -> CharacterTable:
    """Loads a table, once. Its file holds the differences between neighbouring values."""
    with np.load(table_path(fold)) as steps:
        return CharacterTable(*(np.cumsum(steps.get(name, ()), dtype=np.uint32) for name in CharacterTable._fields))
