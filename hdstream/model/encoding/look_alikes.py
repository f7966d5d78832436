"""Spells a word that mixes look-alike letters of several scripts in the one script that a reader takes it for.

A text in which no word mixes scripts is left as it is, so real Cyrillic and Greek stay themselves. Once a word does,
the text's words that are wholly of look-alikes follow too, unless the text really has words of their script.
"""

from typing import Any

from numpy import int64

from hdstream.jit import Codes, step
from hdstream.model.encoding.characters import (
    BLANK,
    BREVE,
    CYRILLIC,
    GREEK,
    KIND_SHIFT,
    LATIN,
    LETTER,
    OTHER_SCRIPT,
    TWIN_SHIFT,
    TWINS,
)

_WITHOUT_TWIN = (1 << TWIN_SHIFT) - 1
_LATIN_A, _CYRILLIC_I, _SHORT_I = (LETTER << KIND_SHIFT | ord(letter) for letter in "aий")
_GREEK_BLOCK, _CYRILLIC_BLOCK, _BLOCKS_END = (LETTER << KIND_SHIFT | point for point in (0x370, 0x400, 0x530))
_ANY_SCRIPT = 1 << LATIN | 1 << CYRILLIC | 1 << GREEK


@step
def settle(characters: Codes, length: int, twins: Codes) -> int:
    """Decides each character that has a twin, in place, and clears the twins. Returns the new length."""
    if _mixes_scripts(characters, length):
        _unmix(characters, length, twins)
    kept, previous = 0, int64(BLANK)
    for position in range(length):
        entry = int64(characters[position])
        if entry >> TWIN_SHIFT != BREVE:
            characters[kept] = entry & _WITHOUT_TWIN
            kept += (entry | previous) != BLANK  # a breve may have stood between two blanks
            previous = entry & _WITHOUT_TWIN
        elif previous == _CYRILLIC_I:
            characters[kept - 1] = _SHORT_I
    return kept


@step
def _twin(entry: Any) -> int:
    """Returns a letter's twin, which for a Latin letter is itself, or 0 if scripts do not matter to the character."""
    twin = entry - _LATIN_A + 1 if _LATIN_A <= entry < _LATIN_A + 26 else entry >> TWIN_SHIFT
    return 0 if twin == BREVE else int(twin)


@step
def _script(entry: Any) -> int:
    """Returns the script of a letter that has a twin."""
    letter = entry & _WITHOUT_TWIN
    if letter == entry:
        return LATIN
    if _GREEK_BLOCK <= letter < _BLOCKS_END:
        return GREEK if letter < _CYRILLIC_BLOCK else CYRILLIC
    return OTHER_SCRIPT


@step
def _mixes_scripts(characters: Codes, length: int) -> bool:
    scripts = 0
    for position in range(length):
        entry = int64(characters[position])
        if _twin(entry):
            scripts |= 1 << _script(entry)
            if scripts & scripts - 1:
                return True
        elif not _is_in_word(entry):
            scripts = 0
    return False


@step
def _is_in_word(entry: Any) -> bool:
    return bool(entry >> TWIN_SHIFT != 0 or entry >> KIND_SHIFT == LETTER)


@step
def _read_word(characters: Codes, start: int, length: int, twins: Codes) -> tuple[int, int, int]:
    """Returns where a word ends, and as sets of bits, the scripts that it is written in and can be read in."""
    written, readable, end = 0, _ANY_SCRIPT, start
    while end < length and _is_in_word(int64(characters[end])):
        entry = int64(characters[end])
        twin = _twin(entry)
        if twin:
            scripts = 1 << _script(entry)
            written |= scripts
            for script in range(OTHER_SCRIPT):
                scripts |= int(twins[script * TWINS + twin] != 0) << script
            readable &= scripts
        end += 1
    return end, written, readable


@step
def _unmix(characters: Codes, length: int, twins: Codes) -> None:
    latin = cyrillic = greek = start = 0  # how many words can be read in that script alone
    is_disguised = False  # a word that no one script can spell is mixed in earnest
    while start < length:
        end, written, readable = _read_word(characters, start, length, twins)
        is_disguised |= written & written - 1 != 0 and readable != 0
        latin += readable == 1 << LATIN
        cyrillic += readable == 1 << CYRILLIC
        greek += readable == 1 << GREEK
        start = end + 1
    if not is_disguised:
        return
    main = LATIN if latin >= max(cyrillic, greek) else CYRILLIC if cyrillic >= greek else GREEK
    real = int(latin > 0) << LATIN | int(cyrillic > 0) << CYRILLIC | int(greek > 0) << GREEK

    start = 0
    while start < length:
        end, written, readable = _read_word(characters, start, length, twins)
        is_mixed, fits_main = written & written - 1 != 0, readable >> main & 1 != 0
        if fits_main and (is_mixed or not written & real):
            _respell(characters, start, end, twins, main)
        elif is_mixed and readable:
            other = LATIN if readable >> LATIN & 1 else CYRILLIC if readable >> CYRILLIC & 1 else GREEK
            _respell(characters, start, end, twins, other)
        start = end + 1


@step
def _respell(characters: Codes, start: int, end: int, twins: Codes, script: int) -> None:
    for position in range(start, end):
        entry = int64(characters[position])
        if _twin(entry) and _script(entry) != script:
            characters[position] = twins[script * TWINS + _twin(entry)]
