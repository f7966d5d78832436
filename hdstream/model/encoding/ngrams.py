"""Finds each text's distinct n-grams, which as they stand are a hypervector of a signed block code with one block.

An atom (a token, or a character n-gram inside one) is one signed index, which follows from a fixed hash. A word n-gram
binds its tokens. A text bundles all of these: each occurrence adds energy to its index, and the component is the root
of the energy, so that in a long mail the repeats of "the" do not drown the rare words that decide the class.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint32, uint64
from numpy.typing import NDArray

from hdstream.jit import Bytes, Codes, Hashes, Integers, kernel, step
from hdstream.model.encoding.characters import BLANK, KIND_SHIFT, LETTER, MARK, SIGN, UNSPACED, CharacterTable
from hdstream.model.encoding.tokens import (
    BUFFER_LENGTH,
    MULTIPLIER,
    Tokens,
    new_tokens,
    read_tokens,
    scramble,
)
from hdstream.model.settings import MAX_CHARACTER_NGRAM, MAX_WORD_NGRAM

INDEX_BITS = 20  # a code is an index in these low bits, and its sign in the next one
EMPTY_KEY = 0
MAX_ENERGY = 48
# Every text shares a first component of this energy, in which the prototypes learn their base rates.
BASE_ENERGY = 128
# These are the columns of `NGrams.details`. Token 0 and the one after the last are the text's edges.
FIRST_TOKEN, TOKEN_COUNT, ATOMS = 0, 1, 2  # a count of 0 is a character n-gram, which has one atom

_SIGN_BIT = 1 << INDEX_BITS
_SUBJECT_CHARACTERS = 64  # the subject usually leads, so this far into a text everything has double energy
_OPENING_CHARACTERS = 256  # character n-grams help short texts only, so they stop here
_WORD_ENERGY, _PHRASE_ENERGY, _GRAM_ENERGY = 3, 4, 2
_BASE_CODE = 0x05BA5E
_DIGIT_ZERO, _LONGEST_SHAPE = LETTER << KIND_SHIFT | ord("0"), 11
_TEXT_EDGE, _WORD_EDGE = 0x0B5A3D, uint64(1)
_PERMUTATION = 0x9E377  # odd, so that multiplying by it permutes the indices
_LANE_BITS = 12
_MAX_OCCURRENCES = (MAX_WORD_NGRAM + 1) * (BUFFER_LENGTH + 2 * _OPENING_CHARACTERS)
_MAX_SLOTS = 1 << 15


class NGrams(NamedTuple):
    """The distinct n-grams of a batch of texts. Each is one component of its text's hypervector.

    The components of text `n` are at `offsets[n]:offsets[n + 1]` of `codes`, `energies` and `details`.
    """

    offsets: Integers
    codes: Codes
    energies: Bytes
    details: Codes  # each component's tokens and atoms; empty unless `detailed` was set
    keys: Hashes  # identifies the normalised text; EMPTY_KEY where it has no letter, digit or emoji
    bytes_read: Integers  # how much of each text was read before the limit on characters


def size_bits(sizes: Sequence[int]) -> int:
    """Returns n-gram sizes as `find_ngrams` takes them: an integer with the bit of each size set."""
    return sum(1 << size for size in set(sizes))


def find_ngrams(
    data: Bytes, sizes: Integers, table: CharacterTable, word_sizes: int, character_sizes: int, detailed: bool = False
) -> NGrams:
    """Returns the n-grams of packed texts, which must be valid UTF-8, since the kernel trusts them.

    The sizes of n-grams are sets of bits, from `size_bits`. Word size 0 stands for the base component.
    """
    return NGrams(*_find(data, sizes, *table, word_sizes, character_sizes, detailed))


@step
def _atom(hashed: uint64) -> uint64:
    return hashed * MULTIPLIER >> uint64(63 - INDEX_BITS)


@step
def _bind(earlier: uint32, later: uint32) -> uint32:
    """Permutes the earlier vector, adds the indices and multiplies the signs."""
    return uint32(
        (earlier * uint32(_PERMUTATION) + later) & uint32(_SIGN_BIT - 1) | (earlier ^ later) & uint32(_SIGN_BIT)
    )


@step
def _occurrence(code: Any, energy: int, position: Any, place: int, tokens: int) -> uint64:
    """Packs a code, where it is and its energy. The place is a token's number or, with no tokens, a character's."""
    doubled = uint64(energy << (position < _SUBJECT_CHARACTERS))
    return uint64(code) << uint64(32) | uint64(place << 11 | tokens << 8) | doubled


@step
def _read_words(
    tokens: Tokens, count: int, words: Codes, with_shapes: bool, found: Hashes, listed: int
) -> tuple[uint64, bool, int]:
    """Puts the tokens' atoms between two edges, and lists the shapes of numbers, which seldom recur themselves.

    Returns the text's key, whether it has unspaced letters, and the new total listed.
    """
    key, kinds = uint64(0), 0
    for token in range(count):
        first, last = tokens.firsts[token], tokens.lasts[token]
        character = tokens.characters[first]
        kinds |= 1 << int(character >> KIND_SHIFT)
        hashed = scramble(tokens.hashes[last])
        key = key * MULTIPLIER + hashed
        words[token + 1] = _atom(hashed)
        if uint32(character - _DIGIT_ZERO) < 10 and with_shapes:
            shape = uint64(2 * min(last - first, _LONGEST_SHAPE) + (uint32(tokens.characters[last] - _DIGIT_ZERO) < 10))
            found[listed] = _occurrence(_atom(scramble(~shape)), _PHRASE_ENERGY, first, int(first), 0)
            listed += 1
    words[0] = words[count + 1] = _TEXT_EDGE
    worded = kinds & ~(1 << SIGN | 1 << MARK)
    return key | uint64(1) if worded else uint64(EMPTY_KEY), kinds & 1 << UNSPACED != 0, listed


@step
def _list_words(
    tokens: Tokens, count: int, words: Codes, bound: Codes, sizes: int, runs: int, found: Hashes, listed: int
) -> int:
    """Lists the word n-grams. Sizes in `runs` count only where all tokens are unspaced letters, and stand for words."""
    if sizes & 2:
        for token in range(count):
            found[uint64(listed + token)] = _occurrence(
                words[token + 1], _WORD_ENERGY, tokens.firsts[token], token + 1, 1
            )
        listed += count
    size = 2
    while (sizes | runs) >> size:
        places = max(count + 3 - size, 0)
        if size == 2:
            for first in range(places):
                bound[first] = _bind(words[first], words[first + 1])
        else:
            for first in range(places):
                bound[first] = _bind(bound[first], words[uint64(first + size - 1)])
        if sizes >> size & 1:
            for first in range(places):
                position = tokens.firsts[first]
                found[uint64(listed + first)] = _occurrence(bound[first], _PHRASE_ENERGY, position, first, size)
            listed += places
        elif runs >> size & 1:
            run = 0
            for token in range(count):
                run = (run + 1) * (tokens.characters[tokens.firsts[token]] >> KIND_SHIFT == UNSPACED)
                if run >= size:
                    first = token + 2 - size
                    found[listed] = _occurrence(bound[first], _PHRASE_ENERGY, tokens.firsts[token], first, size)
                    listed += 1
        size += 1
    return listed


@step
def _list_grams(tokens: Tokens, length: int, size: int, found: Hashes, listed: int) -> int:
    """Adds the character n-grams of the opening tokens, with their edges marked. Returns the new total."""
    lane, kept, last_lane = uint64(_LANE_BITS), uint64((1 << _LANE_BITS * size) - 1), uint64(_LANE_BITS * (size - 1))
    window = uint64(0)  # a token's latest characters, a lane each, with its edge counting as one
    for position in range(min(length, _OPENING_CHARACTERS)):
        character = tokens.characters[position]
        window = (window ^ _WORD_EDGE) & uint64(int64(tokens.joins[position])) ^ _WORD_EDGE
        window = (window << lane | uint64(character & (1 << _LANE_BITS) - 1)) & kept
        full = int((window >> last_lane != 0) & (character != BLANK))
        closed = (window << lane | _WORD_EDGE) & kept
        found[uint64(listed)] = _occurrence(_atom(window), _GRAM_ENERGY, position, position, 0)
        found[uint64(listed + 1)] = _occurrence(_atom(closed), _GRAM_ENERGY, position, position, 0)
        listed += full + (full & ~int(tokens.joins[position + 1]))
    return listed


@step
def _bundle(found: Hashes, count: int, slots: NDArray[np.uint16], distinct: Codes, totals: Codes) -> int:
    """Sums the energy of each distinct code into `distinct` and `totals`, from place 1 on. Returns how many there are.

    A total's upper half is the number of its code's first occurrence.
    """
    size = 1024
    while size < 8 * count and size < _MAX_SLOTS:
        size *= 2
    for slot in range(size):
        slots[slot] = 0
    filled = 0
    for occurrence in range(count):
        code: Any = int64(found[occurrence] >> uint64(32))
        # A free slot points at place 0, so with the code put there, one comparison finds a match or a free slot.
        distinct[0] = code
        slot = code & size - 1
        while distinct[slots[uint64(slot)]] != code:
            slot = (slot + 1) & size - 1
        place = int(slots[uint64(slot)])
        fresh = int(place == 0)
        totals[uint64(filled + 1)] = occurrence << 16
        filled += fresh
        place += filled & -fresh
        slots[uint64(slot)] = place
        distinct[uint64(place)] = code
        totals[uint64(place)] += found[occurrence] & uint64(0xFF)
    return filled


@step
def _describe(occurrence: uint64, tokens: Tokens, count: int, words: Codes, detail: Codes) -> None:
    """Fills one row of `NGrams.details` from a component's first occurrence."""
    place, size = int64(occurrence) >> 11 & 0xFFFF, int64(occurrence) >> 8 & 7
    detail[FIRST_TOKEN], detail[TOKEN_COUNT] = place, size
    for atom in range(MAX_WORD_NGRAM):
        detail[ATOMS + atom] = words[place + atom] if atom < size else occurrence >> uint64(32)
    if size == 0:
        token = 0
        while token < count and tokens.firsts[token] <= place:
            token += 1
        detail[FIRST_TOKEN] = token


@kernel
def _find(
    data: Bytes,
    sizes: Integers,
    entries: Codes,
    expansions: Codes,
    twins: Codes,
    word_sizes: int,
    character_sizes: int,
    detailed: bool,
) -> tuple[Integers, Codes, Bytes, Codes, Hashes, Integers]:
    """Finds the n-grams of a packed batch. Returns the fields of `NGrams`, in order."""
    table, tokens = CharacterTable(entries, expansions, twins), new_tokens()
    offsets = np.empty(len(sizes) + 1, np.int64)
    keys, bytes_read = np.empty(len(sizes), np.uint64), np.empty(len(sizes), np.int64)
    codes, energies, details = np.empty(0, np.uint32), np.empty(0, np.uint8), np.empty(0, np.uint32)
    words, bound = np.empty(BUFFER_LENGTH, np.uint32), np.empty(BUFFER_LENGTH, np.uint32)
    found, slots = np.empty(_MAX_OCCURRENCES, np.uint64), np.empty(_MAX_SLOTS, np.uint16)
    distinct, totals = np.empty(_MAX_OCCURRENCES, np.uint32), np.empty(_MAX_OCCURRENCES, np.uint32)
    with_base = word_sizes & 1
    width = ATOMS + MAX_WORD_NGRAM
    start = filled = offsets[0] = 0
    for text in range(len(sizes)):
        length, count, bytes_read[text] = read_tokens(data, start, start + sizes[text], table, tokens)
        start += sizes[text]
        found[0] = _occurrence(_BASE_CODE, 0, 0, 0, 1)
        with_shapes = character_sizes != 0 and count > 1  # a number alone is no evidence
        keys[text], unspaced, listed = _read_words(tokens, count, words, with_shapes, found, with_base)
        components = 0
        if keys[text] != EMPTY_KEY:
            runs = 0b11000 if unspaced and character_sizes else 0
            listed = _list_words(tokens, count, words, bound, word_sizes, runs, found, listed)
            for size in range(2, MAX_CHARACTER_NGRAM + 1):
                if character_sizes >> size & 1:
                    listed = _list_grams(tokens, length, size, found, listed)
            components = _bundle(found, listed, slots, distinct, totals)
        if filled + components > len(codes):
            capacity = max(2 * (filled + components), min(len(data) * 3 // 2, len(sizes) * 768))
            codes, energies = _grown(codes, filled, capacity), _grown(energies, filled, capacity)
            details = _grown(details, filled * width * detailed, capacity * width * detailed)
        for place in range(components):
            codes[uint64(filled + place)] = distinct[place + 1]
            energies[uint64(filled + place)] = min(totals[place + 1] & 0xFFFF, MAX_ENERGY)
        if with_base and components:
            energies[filled] = BASE_ENERGY
        for place in range(components * detailed):
            _describe(found[totals[place + 1] >> 16], tokens, count, words, details[(filled + place) * width :])
        filled += components
        offsets[text + 1] = filled
    described = details[: filled * width * detailed].reshape(filled * detailed, width)
    return offsets, codes[:filled], energies[:filled], described, keys, bytes_read


@kernel
def _grown(values: NDArray[Any], filled: int, capacity: int) -> NDArray[Any]:
    larger = np.empty(capacity, values.dtype)
    for place in range(filled):
        larger[place] = values[place]
    return larger
