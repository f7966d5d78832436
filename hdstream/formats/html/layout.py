"""Walks a page's tokens with a stack of open elements, and writes the text that shows, with a line for each block.

Elements open and close by a browser's main rules, but each step takes constant time, where a browser's searches the
stack. One rule is left out: formatting that a block's end has closed is not opened again, so such text always shows.
"""

from typing import NamedTuple

import numpy as np

from hdstream.formats.html.css import INHERITED, TRANSPARENT, UNKNOWN
from hdstream.formats.html.elements import (
    BACKGROUND,
    BLOCKQUOTE,
    BR,
    CITATION,
    CLEARS,
    COLOUR,
    CONCEALED,
    FORMATTING,
    GAP,
    GONE,
    IMG,
    INVISIBLE,
    ITEM,
    KEEPS_LINES,
    LINE,
    NAME,
    NAME_COUNT,
    PAGE,
    ROLE,
    SETS,
    SPECIAL,
    TABLE_LEVEL,
    TINY,
    VOID,
    A,
    P,
)
from hdstream.formats.html.scanner import CLOSING, END, KIND, OPENING, SIGNATURE, START, TEXT
from hdstream.jit import Bytes, Integers, kernel, step

# These are the columns of the stack. The last four are depths: of the open element of that name before this one, and
# of the nearest special element, part of a table, and special element that a list item's start does not close.
_ELEMENT, _STATE, _COLOUR, _BACKGROUND, _EARLIER, _SPECIAL, _TABLE_PART, _LIST = range(_COLUMNS := 8)
# These are the places of `_Page.now`.
_DEPTH, _FILLED, _PENDING, _HIDDEN = range(4)
_QUOTED = KEEPS_LINES << 1
_SPACE, _NEW_LINE, _GREATER, _COLON, _AMPERSAND, _AT = b" \n>:&@"
_WHITE, _FAINTEST_CONTRAST = 0xFFFFFF, 16
_MOST_REOPENED = 8  # a browser has the same bound
_NO_BREAK_SPACE = tuple(b"&nbsp;")


class _Page(NamedTuple):
    elements: Integers
    stack: Integers
    latest: Integers  # by name, the depth of the innermost open element, or 0
    now: Integers  # the stack's depth, the bytes written, the gap or line break that is due, and the bytes hidden
    text: Bytes


@kernel
def lay_out(data: Bytes, tokens: Integers, elements: Integers, state: int) -> tuple[Bytes, Bytes, int]:
    """Returns the visible text, the addresses of the visible links with a line each, and how many bytes were hidden.

    Character references are left as they are. `state` is what the page's elements inherit.
    """
    stack, text = np.empty((len(tokens) + 1, _COLUMNS), np.int64), np.empty(2 * len(data) + 2, np.uint8)
    page = _Page(elements, stack, np.zeros(NAME_COUNT, np.int64), np.zeros(4, np.int64), text)
    stack[0] = 0
    stack[0, _STATE], stack[0, _COLOUR], stack[0, _BACKGROUND] = state, UNKNOWN, _WHITE
    links, linked = np.empty(len(data), np.uint8), 0
    for token in tokens:
        if token[KIND] == TEXT:
            _write_text(page, data, token[START], token[END])
        elif token[KIND] == CLOSING:
            _close(page, token[SIGNATURE])
        elif token[KIND] == OPENING:
            _open(page, token[SIGNATURE])
            element = elements[token[SIGNATURE]]
            if token[END] and not stack[page.now[_DEPTH], _STATE] & (GONE | CONCEALED | INVISIBLE):
                if element[NAME] == IMG:
                    _write(page, data, token[START], token[END])
                else:
                    for position in range(token[START], token[END] + 1):
                        links[linked] = data[position] if position < token[END] else _NEW_LINE
                        linked += 1
            if element[ROLE] & VOID:
                _pop_to(page, page.now[_DEPTH])
    return text[: page.now[_FILLED]], links[:linked], page.now[_HIDDEN]


@step
def _open(page: _Page, number: int) -> None:
    """Closes what an element's start implies the end of, and pushes the element."""
    element, stack = page.elements[number], page.stack
    if element[ROLE] & PAGE:
        _inherit(stack[0], stack[0], element)
    elif element[TABLE_LEVEL] > 1:
        part = stack[page.now[_DEPTH], _TABLE_PART]
        if not part:
            page.now[_PENDING] = max(page.now[_PENDING], 1)
            return
        while page.elements[stack[part, _ELEMENT], TABLE_LEVEL] >= element[TABLE_LEVEL]:
            part = stack[part - 1, _TABLE_PART]
        _pop_to(page, part + 1)
        _push(page, number)
    else:
        if element[NAME] == A:
            _close(page, number)
        elif element[ROLE] & SPECIAL:
            item = stack[page.now[_DEPTH], _LIST]
            if item and element[ROLE] & page.elements[stack[item, _ELEMENT], ROLE] & ITEM:
                _pop_to(page, item)
            if page.latest[P] > stack[page.now[_DEPTH], _TABLE_PART]:
                _pop_to(page, page.latest[P])
        _push(page, number)


@step
def _close(page: _Page, number: int) -> None:
    element, top = page.elements[number], page.stack[page.now[_DEPTH]]
    depth = page.latest[element[NAME]]
    if element[TABLE_LEVEL]:
        table = top[_TABLE_PART]
        while table and page.elements[page.stack[table, _ELEMENT], TABLE_LEVEL] > 1:
            table = page.stack[table - 1, _TABLE_PART]
        if depth >= table > 0:
            _pop_to(page, depth)
    elif depth > top[_TABLE_PART if element[ROLE] & SPECIAL else _SPECIAL]:
        _pop_to(page, depth)
    elif element[ROLE] & FORMATTING and depth > top[_TABLE_PART]:
        _take_out(page, depth)
    elif element[NAME] == P or element[NAME] == BR:
        _break(page, element[ROLE], top[_STATE])


@step
def _take_out(page: _Page, depth: int) -> None:
    """Closes formatting in which blocks are still open. They stay open, and no longer inherit from it."""
    top, pending = page.now[_DEPTH], page.now[_PENDING]
    if top - depth <= _MOST_REOPENED:
        _pop_to(page, depth)
        for inner in range(depth + 1, top + 1):
            _push(page, page.stack[inner, _ELEMENT])
        page.now[_PENDING] = pending


@step
def _push(page: _Page, number: int) -> None:
    depth, element = page.now[_DEPTH] + 1, page.elements[number]
    parent, own, name, role = page.stack[depth - 1], page.stack[depth], element[NAME], element[ROLE]
    _inherit(parent, own, element)
    if role & CITATION or (name == BLOCKQUOTE and _follows_attribution(page)):
        own[_STATE] |= _QUOTED
    own[_ELEMENT], own[_EARLIER] = number, page.latest[name]
    own[_SPECIAL] = depth if role & SPECIAL else parent[_SPECIAL]
    own[_TABLE_PART] = depth if element[TABLE_LEVEL] else parent[_TABLE_PART]
    own[_LIST] = depth if role & SPECIAL and name != P else parent[_LIST]
    page.now[_DEPTH] = page.latest[name] = depth
    _break(page, role, own[_STATE])


@step
def _inherit(parent: Integers, own: Integers, element: Integers) -> None:
    own[_STATE] = parent[_STATE] & ~element[CLEARS] | element[SETS]
    own[_COLOUR] = parent[_COLOUR] if element[COLOUR] == INHERITED else element[COLOUR]
    own[_BACKGROUND] = parent[_BACKGROUND] if element[BACKGROUND] == INHERITED else element[BACKGROUND]


@step
def _pop_to(page: _Page, depth: int) -> None:
    """Closes the element at that depth, and all inside it."""
    while page.now[_DEPTH] >= depth:
        own = page.stack[page.now[_DEPTH]]
        element = page.elements[own[_ELEMENT]]
        page.latest[element[NAME]] = own[_EARLIER]
        page.now[_DEPTH] -= 1
        _break(page, element[ROLE], own[_STATE])


@step
def _break(page: _Page, role: int, state: int) -> None:
    if not state & GONE:
        page.now[_PENDING] = max(page.now[_PENDING], 2 if role & LINE else 1 if role & GAP else 0)


@step
def _follows_attribution(page: _Page) -> bool:
    """Tells whether the last line ends in a colon and has a year and a time, or an address, as "On ... wrote:" does."""
    end, digits, has_time = page.now[_FILLED], 0, False
    if end == 0 or page.text[end - 1] != _COLON:
        return False
    for position in range(end - 2, max(end - 200, -1), -1):
        byte = page.text[position]
        if byte in (_NEW_LINE, _AT):
            return bool(byte == _AT) or (has_time and digits >= 7)
        digits += 48 <= byte <= 57
        has_time |= byte == _COLON
    return has_time and digits >= 7


@step
def _has_contrast(colour: int, background: int) -> bool:
    if colour < 0 or background < 0:
        return colour != TRANSPARENT
    contrast = 0
    for shift in (0, 8, 16):
        contrast = max(contrast, abs((colour >> shift & 0xFF) - (background >> shift & 0xFF)))
    return contrast >= _FAINTEST_CONTRAST


@step
def _space_width(data: Bytes, position: int, end: int) -> int:
    """Returns how many bytes a space of any spelling at that position takes, or 0."""
    byte = data[np.uint64(position)]
    if byte <= _SPACE:
        return 1
    if byte == 0xC2 and data[position + 1] == 0xA0:
        return 2
    if byte != _AMPERSAND or position + len(_NO_BREAK_SPACE) > end:
        return 0
    for offset, wanted in enumerate(_NO_BREAK_SPACE):
        if data[position + offset] != wanted:
            return 0
    return len(_NO_BREAK_SPACE)


@step
def _write_text(page: _Page, data: Bytes, start: int, end: int) -> None:
    top = page.stack[page.now[_DEPTH]]
    if not top[_STATE] & (GONE | CONCEALED | INVISIBLE | TINY) and _has_contrast(top[_COLOUR], top[_BACKGROUND]):
        _write(page, data, start, end)
        return
    hidden = 0
    while start < end:
        width = _space_width(data, start, end)
        hidden, start = hidden + (width == 0), start + max(width, 1)
    page.now[_HIDDEN] += hidden
    if not (hidden or top[_STATE] & (GONE | TINY)):  # a space looks the same in any colour
        page.now[_PENDING] = max(page.now[_PENDING], 1)


@step
def _write(page: _Page, data: Bytes, position: int, end: int) -> None:
    """Writes text, with one space for each run of them. A quoted line starts with "> ", as in plain text."""
    text, state, filled, pending = (
        page.text,
        page.stack[page.now[_DEPTH], _STATE],
        page.now[_FILLED],
        page.now[_PENDING],
    )
    while position < end:
        byte = data[np.uint64(position)]
        width = _space_width(data, position, end)
        if width:
            pending = max(pending, 2 if byte == _NEW_LINE and state & KEEPS_LINES else 1)
            position += width
            continue
        if pending or not filled:
            text[filled] = _NEW_LINE if pending == 2 else _SPACE
            starts_line, filled = pending == 2 or not filled, filled + (filled > 0)
            if starts_line and state & _QUOTED:
                text[filled], text[filled + 1] = _GREATER, _SPACE
                filled += 2
            pending = 0
        text[np.uint64(filled)] = byte
        filled, position = filled + 1, position + 1
    page.now[_FILLED], page.now[_PENDING] = filled, pending
