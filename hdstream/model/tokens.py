"""UTF-8 bytes to normalised characters, and those to hashed tokens.

The loops select by arithmetic where they can: word ends are unpredictable, and a missed branch costs more than the
rest of a character's work. Indices are unsigned, which spares Numba's check for negative ones.
"""

import numpy as np
from numpy import uint64

from hdstream.model.characters import COUNT_BITS, EXPANDS, KIND_SHIFT, LETTER, MARK, SPACE, CharacterTable
from hdstream.model.compiled import Bytes, Codes, Hashes, step

MAX_CHARACTERS = 4096
BUFFER_LENGTH = MAX_CHARACTERS + (1 << COUNT_BITS) + 2  # the last character may expand past the limit

_BLANK = SPACE << KIND_SHIFT | ord(" ")
_MULTIPLIER = uint64(0xD6E8FEB86659FD93)


@step
def scramble(value: uint64) -> uint64:
    """Spreads every input bit over the whole result. Stored models depend on it, so it can never change."""
    value = (value ^ (value >> uint64(32))) * _MULTIPLIER
    return (value ^ (value >> uint64(32))) * _MULTIPLIER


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
def tokenise(characters: Codes, length: int, hashes: Hashes, starts: Codes) -> int:
    """Splits into words, signs and ideographs, and returns their number. Tokens are numbered from 1.

    Token `n` runs from `starts[n]` to the next blank or to `starts[n + 1]`.
    """
    count, token_kind, running = 0, SPACE, uint64(0)
    for position in range(length):
        character = characters[uint64(position)]
        kind = int(character) >> KIND_SHIFT
        continues = np.int64(((kind == LETTER) & (token_kind == LETTER)) | ((kind == MARK) & (token_kind != SPACE)))
        visible = np.int64(kind != SPACE)
        starts[uint64(count + 1)] = position
        count += visible & ~continues
        running = ((running & uint64(-continues)) ^ uint64(character)) * _MULTIPLIER
        running ^= running >> uint64(29)
        hashes[uint64(count & -visible)] = running
        token_kind = kind + ((token_kind - kind) & -continues)
    starts[uint64(count + 1)] = length
    return count
