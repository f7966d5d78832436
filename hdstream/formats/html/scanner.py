"""Splits HTML, as UTF-8, into texts and tags, by the rules of a browser's tokenizer.

A page repeats a few kinds of tag many times. So each tag is reduced to a signature: its name, and the attributes that
can change what shows. Python then looks only at the distinct signatures.
"""

from functools import reduce

import numpy as np

from hdstream.jit import Bytes, Integers, kernel, step

MAX_TOKENS = 200_000
TEXT, OPENING, CLOSING, STYLE_SHEET = range(4)
# These are the columns of a token. Its span is a text, a style sheet, an image's alt text or a link's address.
KIND, SIGNATURE, START, END = range(4)
ATTRIBUTE_END, SIGNATURE_END = 0xFE, 0xFF  # UTF-8 has neither byte

_LESS, _GREATER, _SLASH, _EQUALS, _BANG, _DASH, _QUESTION, _AT, _QUOTE, _APOSTROPHE = b"<>/=!-?@\"'"
_SLOTS = 512


def _packed(*names: str) -> tuple[int, ...]:
    """Returns each name as one number, as `_read_name` does."""
    return tuple(reduce(lambda number, letter: number << 5 | letter & 31, name.encode(), 0) for name in names)


_STYLE, _IMG, _ALT, _A, _HREF, _WIDTH, _HEIGHT = _packed("style", "img", "alt", "a", "href", "width", "height")
_FONT, _SIZE, _BLOCKQUOTE, _TYPE, _BACKGROUND = _packed("font", "size", "blockquote", "type", "background")
_UNSHOWN = _packed("script", "style", "title", "iframe", "noembed", "noframes")  # what these hold is not markup
_TELLING = _packed("style", "class", "id", "hidden", "color", "bgcolor", "background", "text")


@kernel
def scan(data: Bytes) -> tuple[Integers, Bytes]:
    """Returns the first `MAX_TOKENS` tokens, a row each, and the distinct signatures that they refer to by number."""
    tokens = np.empty((min(len(data) // 2 + 2, MAX_TOKENS), 4), np.int64)
    signatures, ends = np.empty(len(data) + 2, np.uint8), np.zeros(len(tokens) + 1, np.int64)
    slots = np.zeros(_SLOTS, np.int64)
    count = distinct = position = 0
    while position < len(data) and count + 2 <= len(tokens):
        token, start = tokens[count], _next_markup(data, position)
        if start > position:
            token[KIND], token[START], token[END] = TEXT, position, start
            count, position = count + 1, start
        elif not _starts_tag(data, position):
            position = _after_comment(data, position)
        else:
            position, name, filled = _read_tag(data, position, token, signatures, ends[distinct])
            if position > len(data):
                break
            token[SIGNATURE] = _number_of(signatures, ends, distinct, filled, slots)
            distinct += token[SIGNATURE] == distinct
            count += 1
            if token[KIND] == OPENING and name in _UNSHOWN:
                end = position if data[position - 2] == _SLASH else _closing_tag(data, position, name)
                token[KIND], token[START], token[END] = STYLE_SHEET, position, end
                count -= name != _STYLE
                position = end
    return tokens[:count], signatures[: ends[distinct]]


@step
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@step
def _is_letter(byte: int) -> bool:
    return 97 <= byte | 32 <= 122


@step
def _lower(byte: int) -> int:
    return byte | 32 if 65 <= byte <= 90 else byte


@step
def _at(data: Bytes, position: int) -> int:
    return int(data[position]) if position < len(data) else 0


@step
def _find(data: Bytes, position: int, byte: int) -> int:
    while position < len(data) and data[np.uint64(position)] != byte:
        position += 1
    return position


@step
def _after_spaces(data: Bytes, position: int) -> int:
    while _is_space(_at(data, position)):
        position += 1
    return position


@step
def _starts_tag(data: Bytes, position: int) -> bool:
    return _is_letter(_at(data, position + 1 + (_at(data, position + 1) == _SLASH)))


@step
def _next_markup(data: Bytes, position: int) -> int:
    """Returns where the next tag or comment starts. An address in angle brackets is text, which its writer meant."""
    position = _find(data, position, _LESS)
    while position < len(data):
        end = position + 1
        while end < len(data) and data[end] > 32 and data[end] not in (_LESS, _GREATER, _SLASH, _AT):
            end += 1
        following = _at(data, position + 1)
        if following in (_BANG, _QUESTION, _SLASH) or (_is_letter(following) and _at(data, end) != _AT):
            break
        position = _find(data, position + 1, _LESS)
    return position


@step
def _after_comment(data: Bytes, start: int) -> int:
    end = _find(data, start, _GREATER)
    if data[start + 1] == _BANG and _at(data, start + 2) == _DASH and _at(data, start + 3) == _DASH:
        while end < len(data):
            last = end - 1 - (data[end - 1] == _BANG and end > start + 6)
            if data[last] == _DASH and data[last - 1] == _DASH:
                break
            end = _find(data, end + 1, _GREATER)
    return end + 1


@step
def _read_name(data: Bytes, position: int) -> tuple[int, int]:
    """Returns where a name ends, and the name as one number, or -1 unless it is of at most twelve letters."""
    name, end = 0, position
    while end < len(data) and (
        end == position or not (_is_space(data[end]) or data[end] in (_SLASH, _GREATER, _EQUALS))
    ):
        name = name << 5 | data[end] & 31 if 0 <= name < 1 << 55 and _is_letter(data[end]) else -1
        end += 1
    return end, name


@step
def _read_value(data: Bytes, position: int) -> tuple[int, int, int]:
    """Returns the span of the value that may follow an attribute's name, and the position after it."""
    equals = _after_spaces(data, position)
    if _at(data, equals) != _EQUALS:
        return position, position, position
    start = end = _after_spaces(data, equals + 1)
    if _at(data, start) in (_QUOTE, _APOSTROPHE):
        end = _find(data, start + 1, data[start])
        return start + 1, end, end + 1
    while end < len(data) and not (_is_space(data[end]) or data[end] == _GREATER):
        end += 1
    return start, end, end


@step
def _is_telling(name: int, attribute: int, data: Bytes, value: int) -> bool:
    """Tells whether an attribute can change what shows. Any other would only make a tag's signature a new one."""
    if name == _IMG and attribute in (_WIDTH, _HEIGHT):
        return _at(data, value) in (48, 49) and not 48 <= _at(data, value + 1) <= 57  # 0 or 1
    return attribute in _TELLING or (name, attribute) in ((_FONT, _SIZE), (_BLOCKQUOTE, _TYPE))


@step
def _append(data: Bytes, start: int, end: int, signatures: Bytes, filled: int) -> int:
    for position in range(start, end):
        signatures[filled + position - start] = _lower(int(data[position]))
    return filled + end - start


@step
def _read_tag(data: Bytes, start: int, token: Integers, signatures: Bytes, filled: int) -> tuple[int, int, int]:
    """Fills in the token, and writes its signature from `filled` on.

    Returns the position after the tag, which is past the data if the tag has no end; its name; and the signature's end.
    """
    is_closing = data[start + 1] == _SLASH
    token[KIND], token[START], token[END] = CLOSING if is_closing else OPENING, 0, 0
    position, name = _read_name(data, start + 1 + is_closing)
    filled = _append(data, start + 1 + is_closing, position, signatures, filled)
    while position < len(data) and data[position] != _GREATER:
        if _is_space(data[position]) or data[position] == _SLASH:
            position += 1
            continue
        name_end, attribute = _read_name(data, position)
        value_start, value_end, after = _read_value(data, name_end)
        if (name, attribute) in ((_IMG, _ALT), (_A, _HREF)) and not token[END]:
            token[START], token[END] = value_start, value_end
        elif _is_telling(name, attribute, data, value_start):
            signatures[filled] = ATTRIBUTE_END
            filled = _append(data, position, name_end, signatures, filled + 1)
            if value_end > value_start and attribute not in (_SIZE, _BACKGROUND):  # any value of these means the same
                signatures[filled] = _EQUALS
                filled = _append(data, value_start, value_end, signatures, filled + 1)
        position = after
    signatures[filled] = SIGNATURE_END
    return position + 1, name, filled + 1


@step
def _number_of(signatures: Bytes, ends: Integers, distinct: int, filled: int, slots: Integers) -> int:
    """Returns the number of the signature that was just written. It is `distinct`, and is kept, unless it is known."""
    start, slot = ends[distinct], 0
    for position in range(start, filled):
        slot = slot * 31 + signatures[position] & _SLOTS - 1
    known = slots[slot] - 1
    if known >= 0 and ends[known + 1] - ends[known] == filled - start:
        same = 0
        while start + same < filled and signatures[ends[known] + same] == signatures[start + same]:
            same += 1
        if start + same == filled:
            return int(known)
    slots[slot], ends[distinct + 1] = distinct + 1, filled
    return distinct


@step
def _closing_tag(data: Bytes, position: int, name: int) -> int:
    position = _find(data, position, _LESS)
    while position < len(data):
        if _at(data, position + 1) == _SLASH and _read_name(data[: position + 12], position + 2)[1] == name:
            break
        position = _find(data, position + 1, _LESS)
    return position
