"""Turns UTF-8 bytes into normalised characters, and those into hashed tokens.

The loops select by arithmetic where they can: word ends are unpredictable, and a missed branch costs more than the
rest of a character's work. Indices are unsigned, which spares Numba's check for negative ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint64

from hdstream.errors import DataError
from hdstream.jit import Bytes, Codes, Hashes, Integers, Masks, kernel, step
from hdstream.model.encoding.characters import (
    BLANK,
    COUNT_BITS,
    EXPANDS,
    KIND_SHIFT,
    LETTER,
    MARK,
    SPACE,
    TWIN_SHIFT,
    CharacterTable,
)
from hdstream.model.encoding.look_alikes import settle

MAX_CHARACTERS = 4096
BUFFER_LENGTH = MAX_CHARACTERS + (1 << COUNT_BITS) + 8  # the last character may expand past the limit
MULTIPLIER = uint64(0xD6E8FEB86659FD93)

_MAX_EXPANSION = 12  # three bytes may become 18 characters, and each of those a token with its blank


class Tokens(NamedTuple):
    """One text's words, signs and ideographs. Token `n` runs from `firsts[n]` to `lasts[n]`."""

    characters: Codes  # entries of the character table
    joins: Masks  # for each character, all bits set if it continues the token before it
    hashes: Hashes  # for each character, the hash of its token up to and including it
    firsts: Codes
    lasts: Codes


def to_utf8(texts: Sequence[str]) -> list[bytes]:
    """Returns the texts as valid UTF-8, dropping lone surrogates. Raises DataError for a text that is not a str."""
    try:
        return list(map(str.encode, texts))
    except (UnicodeEncodeError, TypeError):
        check_texts(texts)
        return [text.encode(errors="ignore") for text in texts]  # half a surrogate pair, as where an emoji was cut


def check_texts(texts: Sequence[object]) -> None:
    """Raises DataError unless every text is a str."""
    for kind in set(map(type, texts)):
        if not issubclass(kind, str):
            raise DataError(f"every text must be a str, found {kind.__name__}")


def pack(texts: Sequence[bytes]) -> tuple[Bytes, Integers]:
    """Returns the texts as the kernels take them: all their bytes in one array, and the size of each."""
    return np.frombuffer(b"".join(texts), np.uint8), np.fromiter(map(len, texts), np.int64, len(texts))


def spell(texts: Sequence[bytes], table: CharacterTable) -> list[list[str]]:
    """Returns each text's normalised tokens, as strings."""
    lines = _spell(*pack(texts), *table).astype("<u4").tobytes().decode("utf-32-le").split("\n")
    return [line.split(" ")[:-1] for line in lines[:-1]]


@step
def scramble(value: uint64) -> uint64:
    """Spreads every input bit over the whole result. Stored models depend on it, so it can never change."""
    value = (value ^ (value >> uint64(32))) * MULTIPLIER
    return (value ^ (value >> uint64(32))) * MULTIPLIER


@step
def _decode_wide(data: Bytes, position: int) -> tuple[int, int]:
    """Returns the code point of the multi-byte character at `position`, and its width in bytes."""
    lead = int(data[position])
    width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & (0x7F >> width)
    for follower in range(position + 1, position + width):
        point = point << 6 | int(data[uint64(follower)]) & 0x3F
    return point, width


@step
def _normalise(data: Bytes, start: int, end: int, table: CharacterTable, characters: Codes) -> tuple[int, int]:
    """Fills `characters`, with one blank for each run of spaces. Returns their number and the bytes read."""
    position, length, previous, seen = start, 0, BLANK, 0
    while position < end and length < MAX_CHARACTERS:
        point, width = int(data[uint64(position)]), 1
        if point >= 0x80:
            point, width = _decode_wide(data, position)
        position += width
        entry = int(table.entries[uint64(point)])
        if entry >> KIND_SHIFT != EXPANDS:
            characters[uint64(length)] = entry
            length += (entry | previous) != BLANK
            previous = entry
            seen |= entry
            continue
        first = (entry & (1 << KIND_SHIFT) - 1) >> COUNT_BITS
        for part in range(first, first + (entry & (1 << COUNT_BITS) - 1)):
            entry = int(table.expansions[uint64(part)])
            characters[uint64(length)] = entry
            length += (entry | previous) != BLANK
            previous = entry
            seen |= entry
    if seen >> TWIN_SHIFT:
        length = settle(characters, length, table.twins)
    return length, position - start


@step
def _join(characters: Codes, length: int, joins: Masks) -> None:
    """Sets all bits of `joins` where a character continues the token before it, and none elsewhere."""
    joins[0] = joins[length] = 0
    for position in range(length - 1):
        before, kind = characters[position] >> KIND_SHIFT, characters[position + 1] >> KIND_SHIFT
        in_word = (kind == LETTER) & ((before == LETTER) | (before == MARK))
        joins[position + 1] = -np.int8(in_word | ((kind == MARK) & (before != SPACE)))


@step
def _split(characters: Codes, length: int, joins: Masks, hashes: Hashes, firsts: Codes, lasts: Codes) -> int:
    """Finds each token's first and last character, and the running hashes. Returns the number of tokens."""
    count, running = 0, uint64(0)
    for position in range(length):
        character, joined = characters[position], np.int64(joins[position])
        running &= uint64(joined)
        running = (running << uint64(23) | running >> uint64(41)) + uint64(character) * MULTIPLIER
        hashes[position] = running
        firsts[uint64(count)] = position
        count += (character != BLANK) & ~joined
    firsts[count] = length
    for token in range(count):
        last = uint64(firsts[token + 1] - 1)
        lasts[token] = last - uint64(characters[last] == BLANK)
    return count


@kernel
def new_tokens() -> Tokens:
    """Returns empty buffers for `read_tokens`, large enough for any text."""
    length = BUFFER_LENGTH
    characters, firsts, lasts = np.empty(length, np.uint32), np.empty(length, np.uint32), np.empty(length, np.uint32)
    return Tokens(characters, np.empty(length, np.int8), np.empty(length, np.uint64), firsts, lasts)


@step
def read_tokens(data: Bytes, start: int, end: int, table: CharacterTable, tokens: Tokens) -> tuple[int, int, int]:
    """Reads one text of valid UTF-8 into `tokens`. Returns the numbers of characters, of tokens and of bytes read."""
    length, bytes_read = _normalise(data, start, end, table, tokens.characters)
    _join(tokens.characters, length, tokens.joins)
    return (
        length,
        _split(tokens.characters, length, tokens.joins, tokens.hashes, tokens.firsts, tokens.lasts),
        bytes_read,
    )


@kernel
def _spell(data: Bytes, sizes: Integers, entries: Codes, expansions: Codes, twins: Codes) -> Codes:
    """Returns the code points of all the tokens, with a blank after each token and a line break after each text."""
    table, tokens = CharacterTable(entries, expansions, twins), new_tokens()
    spelt = np.empty(min(_MAX_EXPANSION * len(data), 2 * BUFFER_LENGTH * len(sizes)) + len(sizes), np.uint32)
    start = filled = 0
    for size in sizes:
        count = read_tokens(data, start, start + size, table, tokens)[1]
        start += size
        for token in range(count):
            for position in range(tokens.firsts[token], tokens.lasts[token] + 1):
                spelt[filled] = tokens.characters[position] & (1 << KIND_SHIFT) - 1
                filled += 1
            spelt[filled] = ord(" ")
            filled += 1
        spelt[filled] = ord("\n")
        filled += 1
    return spelt[:filled]
