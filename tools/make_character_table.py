"""Writes the two character tables in hdstream/model/encoding. It needs Python 3.11, whose Unicode 14 they freeze.

Its arguments are two of Unicode's data files: confusables.txt of version 13.0, and emoji-data.txt of version 15.0.
Stored models depend on every entry, so a changed table is a new encoder, never an edit of these.
"""

import re
import string
import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hdstream.model.encoding import characters as c

UNSPACED = [
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x312F),  # kana, bopomofo
    (0x31F0, 0x31FF),
]
IDEOGRAPHS = [(0x3005, 0x3007), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF)]
# What Unicode marks as ignorable by default, beyond the format and control characters.
IGNORABLE = [
    (0x034F, 0x034F),
    (0x115F, 0x1160),
    (0x17B4, 0x17B5),
    (0x180B, 0x180F),
    (0x2065, 0x2065),
    (0x3164, 0x3164),
    (0xFE00, 0xFE0F),
    (0xFFA0, 0xFFA0),
    (0xFFF0, 0xFFF8),
    (0xE0000, 0xE0FFF),
]
TYPOGRAPHIC = str.maketrans("‘’“”", "''\"\"")

# A word is the same word without these marks. The marks of other scripts, such as Indic vowels, are letters.
OPTIONAL_MARK = re.compile("(COMBINING (?!KATAKANA|DEVANAGARI|GRANTHA|BINDU)|HEBREW |ARABIC ).*")
DECORATION = re.compile("ARABIC TATWEEL|EMOJI MODIFIER FITZPATRICK .*")
# Unicode's names tell the letters that have no decomposition: small capitals, strokes, hooks, and letters in boxes.
PLAIN_LETTER = re.compile(
    r"(?:NEGATIVE \w+ )?LATIN (?:SMALL |CAPITAL )?(?:CAPITAL )?LETTER (?:SMALL CAPITAL |DOTLESS )?([A-Z])(?: WITH .*)?"
)
ALPHABETS = {
    c.LATIN: string.ascii_lowercase,
    c.CYRILLIC: "АВЕКМНОРСТУХЅІЈԚԜгԁ",
    c.GREEK: "ΑΒΕΖΗΙΚΜΝΟΡΤΥΧνυ",
}
GREEK_AND_CYRILLIC = [(0x0370, 0x052F)]
LOOK_ALIKE_SCRIPTS = ("CYRILLIC", "GREEK", "COPTIC", "ARMENIAN", "CHEROKEE", "LISU", "CANADIAN")


def within(character: str, ranges: list[tuple[int, int]]) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


def is_invisible(character: str) -> bool:
    return not character.isspace() and (unicodedata.category(character) in ("Cf", "Cc") or within(character, IGNORABLE))


def entry(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace():
        return c.BLANK
    if category[0] == "M":
        kind = c.MARK
    elif within(character, IDEOGRAPHS):
        kind = c.IDEOGRAPH
    elif category[0] in "LN":
        kind = c.UNSPACED if within(character, UNSPACED) else c.LETTER
    else:
        kind = c.SIGN
    return kind << c.KIND_SHIFT | ord(character)


def normalised(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(part for part in decomposed.translate(TYPOGRAPHIC) if not is_invisible(part))


def plain_entries(character: str) -> list[int]:
    return list(map(entry, normalised(character)))


def records(path: Path) -> Iterator[list[str]]:
    for line in path.read_text("utf-8-sig").splitlines():
        if data := line.partition("#")[0].strip():
            yield [field.strip() for field in data.split(";")]


def plain_letter(character: str) -> str:
    named = PLAIN_LETTER.fullmatch(unicodedata.name(character, ""))
    return named[1].lower() if named else character


class Folding:
    """Makes the entries of the folding table."""

    def __init__(self, confusables: Path, emoji_data: Path) -> None:
        self.looks = {"ғ": "f"}  # it stood for a small capital F before Unicode had one, and generators still write it
        for source, target, _ in records(confusables):
            character, look = chr(int(source, 16)), plain_letter(chr(int(target.split()[0], 16))).lower()
            if " " not in target and look in string.ascii_lowercase and unicodedata.category(character)[0] == "L":
                self.looks[character] = "i" if look == "l" and character.isupper() else look  # Unicode reads I as l
        spans = (
            points.split("..") for points, name in records(emoji_data) if name in ("Emoji", "Extended_Pictographic")
        )
        self.emoji = {chr(point) for span in spans for point in range(int(span[0], 16), int(span[-1], 16) + 1)}

    def entries(self, character: str) -> list[int]:
        parts = unicodedata.normalize("NFKD", character)
        if not parts.startswith(("и", "И", "\u0306")):
            parts = parts.replace("\u0306", "")
        kept = (part for part in parts if part == "\u0306" or not self.is_optional(part))
        return [self.entry(lower, part) for part in kept for lower in normalised(part)]

    def is_optional(self, character: str) -> bool:
        pattern = OPTIONAL_MARK if unicodedata.category(character)[0] == "M" else DECORATION
        return bool(pattern.fullmatch(unicodedata.name(character, "")))

    def entry(self, lower: str, typed: str) -> int:
        """A letter's look depends on its case as it was typed: the Greek Ν looks like N, and its lower case like v."""
        name, look = unicodedata.name(lower, ""), self.look(typed)
        if lower.isascii():
            return entry(lower)
        if lower == "\u0306":
            return c.BREVE << c.TWIN_SHIFT | entry(lower)
        if plain_letter(lower) != lower:
            return entry(plain_letter(lower))
        if lower in self.emoji:
            return c.IDEOGRAPH << c.KIND_SHIFT | ord(lower)
        if look and name.startswith("LATIN"):
            return entry(self.looks.get(lower, lower))
        if look and name.startswith(LOOK_ALIKE_SCRIPTS):
            return string.ascii_lowercase.index(look) + 1 << c.TWIN_SHIFT | entry(lower)
        if within(lower, GREEK_AND_CYRILLIC) and lower.isalpha():
            return c.NO_TWIN << c.TWIN_SHIFT | entry(lower)
        return entry(lower)

    def look(self, character: str) -> str | None:
        return self.looks.get(character) or self.looks.get(character.upper()) or self.looks.get(character.lower())

    def twins(self) -> list[int]:
        twins = [0] * c.TWINS * len(ALPHABETS)
        for script, alphabet in ALPHABETS.items():
            for letter in alphabet:
                look = letter if script == c.LATIN else self.look(letter)
                twins[script * c.TWINS + string.ascii_lowercase.index(look) + 1] = entry(letter.casefold())
        return twins


def differences(values: list[int]) -> np.ndarray:
    """These are nearly constant, so they compress to almost nothing."""
    return np.diff(np.array(values, np.uint32), prepend=np.uint32(0))


def table(entries_of: Callable[[str], list[int]]) -> dict[str, np.ndarray]:
    entries, expansions = [], []
    for point in range(sys.maxunicode + 1):
        parts = entries_of(chr(point))
        if len(parts) == 1:
            entries.append(parts[0])
        else:
            entries.append(c.EXPANDS << c.KIND_SHIFT | len(expansions) << c.COUNT_BITS | len(parts))
            expansions += parts
    return {"entries": differences(entries), "expansions": differences(expansions)}


def main() -> None:
    if unicodedata.unidata_version != "14.0.0" or len(sys.argv) != 3:
        sys.exit(__doc__)
    folding = Folding(*map(Path, sys.argv[1:]))
    np.savez_compressed(c.table_path(fold=False), **table(plain_entries))
    np.savez_compressed(c.table_path(fold=True), **table(folding.entries), twins=differences(folding.twins()))


if __name__ == "__main__":
    main()
