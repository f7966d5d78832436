"""Turns a tag's signature into the numbers that `layout` needs: the element's part in the tree, and how it looks."""

import re
import struct
from functools import lru_cache
from html import unescape
from typing import NamedTuple
from zlib import crc32

from hdstream.formats.html.css import (
    INHERITED,
    TRANSPARENT,
    UNKNOWN,
    Declarations,
    StyleSheet,
    cascade,
    colour,
    declarations,
    pixels,
)
from hdstream.formats.html.scanner import ATTRIBUTE_END

# These are the columns of an element.
NAME, ROLE, TABLE_LEVEL, SETS, CLEARS, COLOUR, BACKGROUND = range(COLUMNS := 7)
# A role is a set of these bits.
LINE, GAP, VOID, SPECIAL, FORMATTING, ITEM, PAGE, CITATION = (1 << bit for bit in range(8))
# An element inherits its parent's state, and then sets and clears some of these bits.
GONE, CONCEALED, INVISIBLE, TINY, KEEPS_LINES = (1 << bit for bit in range(5))

NAME_COUNT = 256
_BLOCKS = [
    "address", "article", "aside", "blockquote", "center", "dd", "details", "dir", "div", "dl", "dt", "fieldset",
    "figcaption", "figure", "footer", "form", "h1", "header", "li", "main", "menu", "nav", "ol", "p", "pre", "section",
    "summary", "table", "ul",
]  # fmt: skip
_TABLE_LEVELS = {"table": 1, "tbody": 2, "thead": 2, "tfoot": 2, "tr": 3, "td": 4, "th": 4, "caption": 4}
_ROLES = {
    **dict.fromkeys(
        ["a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"], FORMATTING
    ),
    **dict.fromkeys(
        ["area", "base", "basefont", "col", "embed", "input", "link", "meta", "param", "source", "track", "wbr"], VOID
    ),
    **dict.fromkeys([*_BLOCKS, *_TABLE_LEVELS], LINE | SPECIAL),
    **dict.fromkeys(["li", "dd", "dt", "option"], LINE | SPECIAL | ITEM),
    **dict.fromkeys(["td", "th"], GAP | SPECIAL),
    **dict.fromkeys(["br", "hr"], LINE | VOID),
    **dict.fromkeys(["html", "body"], PAGE),
    **dict.fromkeys(["button", "select", "textarea"], GAP),
    **dict.fromkeys(["span", "template"], 0),
    "head": VOID,  # all that belongs in it hides itself, and anything else ends it
    "img": GAP | VOID,
}
_NUMBERS = {name: number for number, name in enumerate(_ROLES)}
_ALIASES = {"h2": "h1", "h3": "h1", "h4": "h1", "h5": "h1", "h6": "h1", "image": "img"}  # one closes any other
P, A, BLOCKQUOTE, IMG, BR = (_NUMBERS[name] for name in ("p", "a", "blockquote", "img", "br"))

_QUOTE_CLASSES = frozenset({".gmail_quote", ".protonmail_quote", ".iosymail"})
_SMALLEST_SHOWN_PIXELS, _FAINTEST_SHOWN, _OFF_THE_PAGE_PIXELS = 3, 0.05, -900
_LONGEST_REMEMBERED = 1000
_ABSURD_REFERENCE = re.compile("&#[0-9]{20,}")  # Python refuses to convert thousands of digits
_ATTRIBUTE_END = bytes([ATTRIBUTE_END]).decode(errors="surrogateescape")
_COLOURS = frozenset({"color", "background", "background-image"})
_OFFSETS = ("margin-left", "margin-top", "text-indent", "left", "top")
_PLACEMENTS = frozenset({*_OFFSETS, "clip", "opacity", "overflow", "transform"})
_pack = struct.Struct(f"{COLUMNS}q").pack


class _Tag(NamedTuple):
    name: str
    role: int
    selectors: set[str]  # its name, `.class`es and `#id`
    attributes: Declarations  # what its attributes say, as CSS would
    style: Declarations
    element: bytes  # as it is where no rule of a style sheet applies


def elements_of(signatures: list[bytes], sheet: StyleSheet | None) -> bytes:
    """Returns the columns of each signature's element, as packed 64-bit integers."""
    tags = [
        _BARE_TAGS.get(each) or (_remembered if len(each) <= _LONGEST_REMEMBERED else _parse)(each)
        for each in signatures
    ]
    return b"".join([_styled(tag, sheet) for tag in tags] if sheet else [tag.element for tag in tags])


def _styled(tag: _Tag, sheet: StyleSheet) -> bytes:
    rules = sheet.matching(tag.selectors)
    return _element(tag.name, tag.role, cascade([tag.attributes, *rules, tag.style])) if rules else tag.element


def unescaped(text: str) -> str:
    """Returns the text with its character references resolved."""
    return unescape(_ABSURD_REFERENCE.sub("\ufffd", text)) if "&" in text else text


def _parse(signature: bytes) -> _Tag:
    name, *pairs = signature.decode(errors="surrogateescape").split(_ATTRIBUTE_END)
    given, selectors = {}, {name}
    for pair in reversed(pairs):  # of a repeated attribute, the first counts
        key, _, value = pair.partition("=")
        given[key] = value.strip()
    if "class" in given:
        selectors.update([f".{each}" for each in given["class"].split()])
    if "id" in given:
        selectors.add(f"#{given['id']}")
    name = _ALIASES.get(name, name)
    role = _ROLES.get(name, 0)
    if name == "blockquote" and (given.get("type") == "cite" or selectors & _QUOTE_CLASSES):
        role |= CITATION
    attributes, declared = _as_css(name, given), declarations(unescaped(given["style"])) if "style" in given else {}
    style = cascade([attributes, declared]) if declared else attributes
    return _Tag(name, role, selectors, attributes, declared, _element(name, role, style))


def _as_css(name: str, given: dict[str, str]) -> Declarations:
    """Returns what a browser makes of an element before any style: its defaults, and HTML's older attributes."""
    found: dict[str, str | None] = {}
    if name == "font":
        found = {"color": given.get("color"), "font-size": "medium" if "size" in given else None}
    elif name == "body" or name in _TABLE_LEVELS:
        found = {"background": given.get("bgcolor"), "background-image": "unknown" if "background" in given else None}
        if name == "body":
            found["color"] = given.get("text")
        elif name == "table":  # without a doctype, a table inherits neither
            found |= {"color": "unknown", "font-size": "medium"}
    elif name == "a":
        found = {"color": "unknown"}
    elif name == "img" and given:
        found = {"width": given.get("width"), "height": given.get("height"), "overflow": "hidden"}
    elif name in ("pre", "textarea"):
        found = {"white-space": "pre"}
    if "hidden" in given or name == "template":
        found["display"] = "none"
    return {key: value for key, value in found.items() if value}


def _element(name: str, role: int, style: Declarations) -> bytes:
    number = _NUMBERS[name] if name in _NUMBERS else len(_NUMBERS) + crc32(name.encode()) % (NAME_COUNT - len(_NUMBERS))
    display = style.get("display")
    if display in ("block", "flex", "grid", "table", "list-item"):
        role |= LINE
    elif display in ("inline-block", "table-cell"):
        role |= GAP
    elif display == "inline" and name not in ("br", "img"):
        role &= ~(LINE | GAP)
    background = colour(style.get("background"))
    if style.get("background-image", "none") != "none":
        background = UNKNOWN
    elif background == TRANSPARENT:
        background = INHERITED
    sets, clears = (0, 0) if _COLOURS.issuperset(style) else _changes(style)
    return _pack(number, role, _TABLE_LEVELS.get(name, 0), sets, clears, colour(style.get("color")), background)


def _changes(style: Declarations) -> tuple[int, int]:
    """Returns the bits of the state that a style sets, and those that it clears."""
    sets, clears = GONE * (style.get("display") == "none"), 0
    if not _PLACEMENTS.isdisjoint(style):
        sets |= GONE * _is_moved_away(style) | CONCEALED * _is_concealed(style)
    if style.get("visibility") in ("hidden", "collapse"):
        sets |= INVISIBLE
    elif style.get("visibility") == "visible":
        clears |= INVISIBLE
    if "white-space" in style:
        sets |= KEEPS_LINES * style["white-space"].startswith(("pre", "break"))
        clears |= KEEPS_LINES
    if size := style.get("font-size"):
        if (height := pixels(size)) is not None and 0 <= height < _SMALLEST_SHOWN_PIXELS:
            sets |= TINY
        elif size.endswith("rem") or not size.endswith(("em", "%", "inherit", "smaller", "larger")):
            clears |= TINY
    return sets, clears


def _is_moved_away(style: Declarations) -> bool:
    position = style.get("position", "static")
    if position in ("absolute", "fixed") and style.get("clip", "").startswith(("rect(0", "rect(1px")):
        return True
    for name in style.keys() & _OFFSETS:
        if (pixels(style[name]) or 0) <= _OFF_THE_PAGE_PIXELS and (position != "static" or name not in ("left", "top")):
            return True
    return False


def _is_concealed(style: Declarations) -> bool:
    """Tells whether an element takes up its place, but nothing inside it can show."""
    if "opacity" in style and (opacity := pixels(style["opacity"])) is not None and opacity < _FAINTEST_SHOWN:
        return True
    if style.get("overflow") in ("hidden", "clip"):
        sizes = (style[name] for name in ("height", "max-height", "width", "max-width") if name in style)
        if any((size := pixels(each)) is not None and size <= (0 if each.endswith("%") else 1) for each in sizes):
            return True
    return "scale(0)" in style.get("transform", "")


_remembered = lru_cache(maxsize=4096)(_parse)
_BARE_TAGS = {name: _parse(name) for name in map(str.encode, [*_ROLES, *_ALIASES, "style", "title", "script"])}
