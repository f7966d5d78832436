"""Texts to sparse hypervectors in a signed block code of one block.

An atom (a token, or a character 4-gram inside one) is one signed index, which follows from a fixed hash. An n-gram
binds its tokens. A text bundles all of these: each occurrence adds energy to its index, and the component is the root
of the energy, so that in a long mail the repeats of "the" do not drown the rare words that decide the class.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from hdstream.errors import DataError
from hdstream.model.characters import KIND_SHIFT, MARK, SIGN, UNSPACED, CharacterTable, character_table
from hdstream.model.compiled import Bytes, Codes, Hashes, Integers, Masks, kernel, step
from hdstream.model.tokens import BUFFER_LENGTH, MULTIPLIER, join, normalise, scramble, tokenise

INDEX_BITS = 20  # a code is an index in these low bits, and its sign in the next one
DIMENSION = 1 << INDEX_BITS
EMPTY_KEY = 0

_SUBJECT_CHARACTERS = 64  # the subject usually leads, so this far into a text everything has double energy
_OPENING_CHARACTERS = 256  # character 4-grams help short texts only, so they stop here
_WORD_ENERGY, _GRAM_ENERGY, _MAX_ENERGY = 3, 2, 48
_TEXT_EDGE, _WORD_EDGE = 0x0B5A3D, uint64(1)
_PERMUTATION = 0x9E377  # odd, so that multiplying by it permutes the indices
_MAX_OCCURRENCES = 4 * BUFFER_LENGTH + 2 * _OPENING_CHARACTERS
_MAX_SLOTS = 1 << 15


class Hypervectors(NamedTuple):
    """A batch. The components of text `n` are at `offsets[n]:offsets[n + 1]` of `codes` and `energies`."""

    offsets: Integers
    codes: Codes
    energies: Bytes
    keys: Hashes  # identifies the normalised text; EMPTY_KEY where it has no letter or digit
    bytes_read: Integers


def to_utf8(texts: Sequence[str]) -> list[bytes]:
    try:
        return list(map(str.encode, texts))
    except UnicodeEncodeError:  # half a surrogate pair, as where an export cut an emoji in two
        return [text.encode(errors="ignore") for text in texts]
    except TypeError:
        found = next(type(text).__name__ for text in texts if not isinstance(text, str))
        raise DataError(f"every text must be a str, found {found}") from None


def encode(texts: Sequence[bytes]) -> Hypervectors:
    """The texts must be valid UTF-8: the kernel trusts them."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    return Hypervectors(*_encode(np.frombuffer(b"".join(texts), np.uint8), sizes, *character_table()))


@step
def _atom(hashed: uint64) -> int:
    return np.int64(hashed * MULTIPLIER >> uint64(63 - INDEX_BITS))  # type: ignore[return-value]


@step
def _bind(earlier: int, later: int) -> int:
    """Permutes the earlier vector, adds the indices and multiplies the signs."""
    return (earlier * _PERMUTATION + later) & DIMENSION - 1 | (earlier ^ later) & DIMENSION


@step
def _occurrence(code: int, energy: int, position: int) -> int:
    return code << 8 | energy << (position < _SUBJECT_CHARACTERS)


@step
def _list_words(
    characters: Codes, tokens: int, hashes: Hashes, firsts: Codes, lasts: Codes, found: Codes
) -> tuple[int, uint64]:
    """Lists the tokens and their n-grams. Returns their number and the text's key."""
    count, key, worded = 0, uint64(0), False
    previous, pair, triple, run, start = _TEXT_EDGE, 0, 0, 0, 0
    for token in range(tokens):
        start = int(firsts[token])
        kind = int(characters[firsts[token]]) >> KIND_SHIFT
        worded |= (kind != SIGN) & (kind != MARK)
        hashed = scramble(hashes[lasts[token]])
        key = key * MULTIPLIER + hashed
        word = _atom(hashed)
        # Where no spaces mark the words, longer runs of letters stand in for them.
        run = (run + 1) * (kind == UNSPACED)
        if run >= 3:
            quadruple, triple = _bind(triple, word), _bind(pair, word)
            found[uint64(count)] = _occurrence(triple, _WORD_ENERGY, start)
            found[uint64(count + 1)] = _occurrence(quadruple, _WORD_ENERGY, start)
            count += 1 + (run >= 4)
        pair, previous = _bind(previous, word), word
        found[uint64(count)] = _occurrence(word, _WORD_ENERGY, start)
        found[uint64(count + 1)] = _occurrence(pair, _WORD_ENERGY, start)
        count += 2
    found[uint64(count)] = _occurrence(_bind(previous, _TEXT_EDGE), _WORD_ENERGY, start)
    if not worded:
        return 0, uint64(EMPTY_KEY)
    return count + 1, key | uint64(1)


@step
def _list_grams(characters: Codes, length: int, joins: Masks, found: Codes, count: int) -> int:
    """Adds the character 4-grams of the opening tokens, with their edges marked. Returns the new total."""
    window = uint64(0)  # a token's last four characters, 16 bits apart, with its edge counting as one
    for position in range(min(length, _OPENING_CHARACTERS)):
        window = (window ^ _WORD_EDGE) & uint64(np.int64(joins[position])) ^ _WORD_EDGE
        window = window << uint64(16) ^ uint64(characters[position] & (1 << KIND_SHIFT) - 1)
        full = np.int64(window >> uint64(48) != 0)
        found[uint64(count)] = _occurrence(_atom(window), _GRAM_ENERGY, position)
        found[uint64(count + 1)] = _occurrence(_atom(window << uint64(16) ^ _WORD_EDGE), _GRAM_ENERGY, position)
        count += full + (full & ~np.int64(joins[position + 1]))  # type: ignore[assignment]
    return count


@step
def _bundle(found: Codes, count: int, slots: NDArray[np.uint16], distinct: Codes, totals: Codes) -> int:
    """Sums the energy of each distinct code into `distinct[1:]` and `totals[1:]`, and returns their number."""
    size = 1024
    while size < 8 * count and size < _MAX_SLOTS:
        size *= 2
    for slot in range(size):
        slots[uint64(slot)] = 0
    filled = 0
    for occurrence in range(count):
        code = int(found[uint64(occurrence)]) >> 8
        # A free slot points at place 0, so with the code put there, one comparison finds a match or a free slot.
        distinct[0] = code
        slot = code & size - 1
        while distinct[slots[uint64(slot)]] != code:
            slot = (slot + 1) & size - 1
        place = int(slots[uint64(slot)])
        fresh = int(place == 0)
        totals[uint64(filled + 1)] = 0
        filled += fresh
        place += filled & -fresh
        slots[uint64(slot)] = place
        distinct[uint64(place)] = code
        totals[uint64(place)] += found[uint64(occurrence)] & 0xFF
    return filled


@kernel
def _encode(
    data: Bytes, sizes: Integers, entries: Codes, expansions: Codes
) -> tuple[Integers, Codes, Bytes, Hashes, Integers]:
    table = CharacterTable(entries, expansions)
    offsets = np.empty(len(sizes) + 1, np.int64)
    keys, bytes_read = np.empty(len(sizes), np.uint64), np.empty(len(sizes), np.int64)
    codes, energies = np.empty(0, np.uint32), np.empty(0, np.uint8)
    characters, joins = np.empty(BUFFER_LENGTH, np.uint32), np.empty(BUFFER_LENGTH, np.int8)
    firsts, lasts = np.empty(BUFFER_LENGTH, np.uint32), np.empty(BUFFER_LENGTH, np.uint32)
    hashes, slots = np.empty(BUFFER_LENGTH, np.uint64), np.empty(_MAX_SLOTS, np.uint16)
    found = np.empty(_MAX_OCCURRENCES, np.uint32)
    distinct, totals = np.empty(_MAX_OCCURRENCES, np.uint32), np.empty(_MAX_OCCURRENCES, np.uint32)
    start = filled = offsets[0] = 0
    for text in range(len(sizes)):
        length, bytes_read[text] = normalise(data, start, start + sizes[text], table, characters)
        start += sizes[text]
        join(characters, length, joins)
        tokens = tokenise(characters, length, joins, hashes, firsts, lasts)
        count, keys[text] = _list_words(characters, tokens, hashes, firsts, lasts, found)
        if count:
            count = _bundle(found, _list_grams(characters, length, joins, found, count), slots, distinct, totals)
        if filled + count > len(codes):
            capacity = max(2 * (filled + count), min(len(data) * 3 // 2, len(sizes) * 512))
            codes, energies = _grown(codes, filled, capacity), _grown(energies, filled, capacity)
        for place in range(count):
            codes[uint64(filled + place)] = distinct[uint64(place + 1)]
            energies[uint64(filled + place)] = min(totals[uint64(place + 1)], _MAX_ENERGY)
        filled += count
        offsets[text + 1] = filled
    return offsets, codes[:filled], energies[:filled], keys, bytes_read


@kernel
def _grown(values: NDArray[Any], filled: int, capacity: int) -> NDArray[Any]:
    larger = np.empty(capacity, values.dtype)
    for place in range(filled):
        larger[uint64(place)] = values[uint64(place)]
    return larger
