"""Finds the examples that mention something, such as a person's name, address or number."""

import re
from collections.abc import Iterator, Sequence

from hdstream.errors import DataError
from hdstream.model.encoding.characters import character_table
from hdstream.model.encoding.tokens import spell, to_utf8
from hdstream.model.learning.examples import Example

_EXAMPLES_AT_ONCE = 1024
_BETWEEN_DIGITS = "[ ()./-]*+"


def containing(examples: Sequence[Example], phrases: Sequence[str]) -> Iterator[Example]:
    """Yields the examples that have any of the phrases as whole words, so that "Ann" does not find "cannot".

    Case, accents and spacing do not matter, and neither does the way in which a number's digits are grouped.
    """
    table = character_table(fold=True)
    wanted = re.compile(f"(?<![^ ])(?:{'|'.join(map(_pattern, spell(to_utf8(phrases), table)))})(?![^ ])")
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        part = examples[start : start + _EXAMPLES_AT_ONCE]
        spelt = spell([example.text for example in part], table)
        yield from (example for example, tokens in zip(part, spelt, strict=True) if wanted.search(" ".join(tokens)))


def _pattern(tokens: list[str]) -> str:
    phrase = " ".join(tokens)
    if not any(map(str.isalnum, phrase)):
        raise DataError("--containing needs a letter or a digit, or it would match nearly every text")
    ungrouped = re.sub(rf"(?<=\d){_BETWEEN_DIGITS}(?=\d)", "\n", phrase.strip("( "))
    return _BETWEEN_DIGITS.join(map(re.escape, ungrouped.split("\n")))
