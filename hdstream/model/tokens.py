"""UTF-8 bytes to normalised characters, and those to hashed tokens.

The loops select by arithmetic where they can: word ends are unpredictable, and a missed branch costs more than the
rest of a character's work. Indices are unsigned, which spares Numba's check for negative ones.
"""

import numpy as np
from numpy import uint64

from hdstream.model.characters import COUNT_BITS, EXPANDS, KIND_SHIFT, LETTER, MARK, SPACE, CharacterTable
from hdstream.model.compiled import Bytes, Codes, Hashes, Masks, step

MAX_CHARACTERS = 4096
BUFFER_LENGTH = MAX_CHARACTERS + (1 << COUNT_BITS) + 2  # the last character may expand past the limit
MULTIPLIER = uint64(0xD6E8FEB86659FD93)

_BLANK = SPACE << KIND_SHIFT | ord(" ")


@step
def scramble(value: uint64) -> uint64:
    """Spreads every input bit over the whole result. Stored models depend on it, so it can never change."""
    value = (value ^ (value >> uint64(32))) * MULTIPLIER
    return (value ^ (value >> uint64(32))) * MULTIPLIER


@step
def _decode_wide(data: Bytes, position: int) -> tuple[int, int]:
    lead = int(data[position])
    width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & (0x7F >> width)
    for follower in range(position + 1, position + width):
        point = point << 6 | int(data[uint64(follower)]) & 0x3F
    return point, width


@step
def normalise(data: Bytes, start: int, end: int, table: CharacterTable, characters: Codes) -> tuple[int, int]:
    """Fills `characters` from valid UTF-8, with one blank for each run of spaces. Returns their number and the bytes read."""
    position, length, previous = start, 0, _BLANK
    while position < end and length < MAX_CHARACTERS:
        point, width = int(data[uint64(position)]), 1
        if point >= 0x80:
            point, width = _decode_wide(data, position)
        position += width
        entry = int(table.entries[uint64(point)])
        if entry >> KIND_SHIFT != EXPANDS:
            characters[uint64(length)] = entry
            length += (entry | previous) != _BLANK
            previous = entry
            continue
        first = (entry & (1 << KIND_SHIFT) - 1) >> COUNT_BITS
        for part in range(first, first + (entry & (1 << COUNT_BITS) - 1)):
            entry = int(table.expansions[uint64(part)])
            characters[uint64(length)] = entry
            length += (entry | previous) != _BLANK
            previous = entry
    return length, position - start


@step
def join(characters: Codes, length: int, joins: Masks) -> None:
    """Sets all bits of `joins` where a character continues the token before it, and none elsewhere."""
    joins[0] = joins[length] = 0
    for position in range(length - 1):
        before, kind = characters[position] >> KIND_SHIFT, characters[position + 1] >> KIND_SHIFT
        in_word = (kind == LETTER) & ((before == LETTER) | (before == MARK))
        joins[position + 1] = -np.int8(in_word | ((kind == MARK) & (before != SPACE)))


@step
def tokenise(characters: Codes, length: int, joins: Masks, hashes: Hashes, firsts: Codes, lasts: Codes) -> int:
    """Splits into words, signs and ideographs, and returns their number.

    Token `n` runs from `firsts[n]` to `lasts[n]`, and its hash is `hashes[lasts[n]]`.
    """
    count, running = 0, uint64(0)
    for position in range(length):
        character, joined = characters[position], np.int64(joins[position])
        running &= uint64(joined)
        running = (running << uint64(23) | running >> uint64(41)) + uint64(character) * MULTIPLIER
        hashes[position] = running
        firsts[uint64(count)] = position
        count += (character != _BLANK) & ~joined
    firsts[count] = length
    for token in range(count):
        last = uint64(firsts[token + 1] - 1)
        lasts[token] = last - uint64(characters[last] == _BLANK)
    return count
