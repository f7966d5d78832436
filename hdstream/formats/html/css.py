"""Reads the part of CSS that decides whether text shows. All of its input is in lower case.

Where a rule may or may not apply, it can only reveal text: losing a sender's words is worse than reading hidden ones.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Declarations = dict[str, str]

INHERITED, UNKNOWN = -2, -1  # any other colour is 0xRRGGBB
TRANSPARENT = -3

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:0{0,4}([2-7][0-9a-f])\s?|(?=[g-z-]))")
_BLOCK_EDGE = re.compile(r"([^{}]*+)([{}]|\Z)")
_ALWAYS = re.compile(r"@media\s+(?:only\s+)?(?:screen|all)")
_COMPOUND = re.compile(r"(?:[a-z][a-z0-9]*+|\*)?+(?:[.#][\w-]++)*+")
_PART = re.compile(r"[.#]?[\w-]+")
_NOT_NAMES = re.compile(r"\[[^\[\]]*+\]|\([^()]*+\)|::?+[\w-]++")
_LENGTH = re.compile(r"([-+]?(?:[0-9]{1,9}(?:\.[0-9]*+)?|\.[0-9]++))([a-z%]*+)")
_PIXELS = {
    "pt": 4 / 3,
    "em": 16.0,
    "rem": 16.0,
    "ex": 8.0,
    "%": 0.16,
    "in": 96.0,
    "cm": 38.0,
    "mm": 3.8,
    "vw": 10.0,
    "vh": 10.0,
}
_HEX_COLOUR = re.compile(r"#?([0-9a-f]{6})|#([0-9a-f]{3})")
_RGB_COLOUR = re.compile(r"rgba?\(\s*+([0-9]{1,3})[\s,]++([0-9]{1,3})[\s,]++([0-9]{1,3})[\s,/]*+([0-9.%]*+)\s*+\)")
_NAMED_COLOURS = {
    "white": 0xFFFFFF, "snow": 0xFFFAFA, "ivory": 0xFFFFF0, "ghostwhite": 0xF8F8FF, "whitesmoke": 0xF5F5F5, "black": 0,
    "silver": 0xC0C0C0, "gray": 0x808080, "grey": 0x808080, "red": 0xFF0000, "yellow": 0xFFFF00, "blue": 0x0000FF,
    "green": 0x008000, "navy": 0x000080, "transparent": TRANSPARENT, "inherit": INHERITED, "none": INHERITED,
}  # fmt: skip
_SYNONYMS = {"font": "font-size", "background-color": "background", "overflow-y": "overflow", "overflow-x": "overflow"}
_TELLING = frozenset({
    "display", "visibility", "opacity", "color", "background", "background-image", "font-size", "overflow", "height",
    "max-height", "width", "max-width", "position", "left", "top", "margin-left", "margin-top", "text-indent", "clip",
    "transform", "white-space", *_SYNONYMS,
})  # fmt: skip
_MAX_RULES_A_NAME = 16


class _Rule(NamedTuple):
    rank: tuple[int, int, int, int]  # the selector's specificity, and then the rule's place
    parts: frozenset[str]  # a tag's name, `.class` and `#id`, all of which an element must have
    declarations: Declarations


class StyleSheet:
    """A page's rules, as they apply on a desktop's screen."""

    def __init__(self, source: str) -> None:
        self._rules: defaultdict[str, list[_Rule]] = defaultdict(list)
        for place, (selectors, body) in enumerate(_rules(_COMMENT.sub("", source))):
            if declared := declarations(body):
                doubtful = _revealing(declared)
                for selector in map(str.strip, selectors.split(",")):
                    is_plain = bool(_COMPOUND.fullmatch(selector))
                    last = re.split(r"[\s>+~]", _NOT_NAMES.sub("", selector))[-1]
                    self._add(_PART.findall(last), place, declared if is_plain else doubtful)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def matching(self, names: set[str]) -> list[Declarations]:
        """Returns what is declared for an element of this tag name, `.class`es and `#id`, from the weakest rule on."""
        found = [rule for name in (*names, "*") for rule in self._rules.get(name, ()) if rule.parts <= names]
        return [rule.declarations for rule in sorted(found, key=lambda rule: rule.rank)]

    def _add(self, parts: list[str], place: int, declared: Declarations) -> None:
        if declared:
            signs = [part[0] for part in parts]
            rules = self._rules[parts[-1] if parts else "*"]
            rules.append(_Rule((signs.count("#"), signs.count("."), len(parts), place), frozenset(parts), declared))
            del rules[:-_MAX_RULES_A_NAME]


def declarations(source: str) -> Declarations:
    """Returns the values of the properties that can hide text. An important one is keyed with a leading "!"."""
    if "/*" in source or "\\" in source:
        source = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "", _COMMENT.sub("", source))
    found = {}
    for declaration in source.split(";"):
        name, _, value = declaration.partition(":")
        if (name := name.strip()) in _TELLING:
            value, _, importance = value.partition("!")
            key = "!" * (importance.strip() == "important") + _SYNONYMS.get(name, name)
            found[key] = _size_in_font(value) if name == "font" else value.strip()
    return found


def cascade(layers: Sequence[Declarations]) -> Declarations:
    """Returns the value in force for each property. A later layer wins, unless an earlier one is important."""
    merged: Declarations = {}
    for layer in layers:
        merged |= layer
    if "!" in "".join(merged):
        merged |= {name[1:]: value for name, value in merged.items() if name[0] == "!"}
    return merged


def pixels(length: str | None) -> float | None:
    """Returns about how long a CSS length is, or None if it is none."""
    found = _LENGTH.fullmatch(length) if length and not length.isalpha() else None
    return float(found[1]) * _PIXELS.get(found[2], 1) if found else None


def colour(value: str | None) -> int:
    if not value:
        return INHERITED
    if found := _HEX_COLOUR.fullmatch(value):
        return int(found[1] or "".join(2 * digit for digit in found[2]), 16)
    if found := _RGB_COLOUR.fullmatch(value):
        if found[4] in ("", "1", "1.0", "100%"):
            return int.from_bytes(bytes(min(int(each), 255) for each in found.groups()[:3]))
        return UNKNOWN if found[4].strip("0.%") else TRANSPARENT
    return _NAMED_COLOURS.get(value, UNKNOWN)


def _size_in_font(font: str) -> str:
    """Returns the size in the shorthand `font`, where a number without a unit is a weight unless it is 0."""
    words = (word.partition("/")[0] for word in font.split())
    return next((word for word in words if pixels(word) is not None and (word == "0" or not word.isdigit())), "medium")


def _revealing(declared: Declarations) -> Declarations:
    """Returns the declarations of a rule that may not apply, with values that hide nothing."""
    shown = {"color": "unknown", "background": "unknown", "background-image": "unknown"}
    if (size := pixels(declared.get("font-size") or declared.get("!font-size"))) is None or size > 4:
        shown["font-size"] = "medium"
    return {name: shown[name.lstrip("!")] for name in declared if name.lstrip("!") in shown}


def _rules(source: str) -> Iterator[tuple[str, str]]:
    """Yields the selectors and the body of each rule that is not under a condition."""
    selectors, depth, conditional_from = "", 0, 0
    for text, edge in _BLOCK_EDGE.findall(source):
        if edge == "{":
            selectors, depth = text.rpartition(";")[2].strip(), depth + 1
            if selectors.startswith("@") and not (conditional_from or _ALWAYS.fullmatch(selectors)):
                conditional_from = depth
        elif depth:
            if selectors and not conditional_from:
                yield selectors, text
            if depth == conditional_from:
                conditional_from = 0
            selectors, depth = "", depth - 1
