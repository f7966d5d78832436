"""Follows field paths into decoded records.

Paths look like `body`, `after.subject`, `comments[0].text`, `comments[*].text` or `["a.b"]`. A path goes on into
JSON that a string holds.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hdstream.errors import ConfigError
from hdstream.formats.documents import checked, decode_json
from hdstream.formats.rich_text import is_rich, rich_text

MAX_DEPTH = 32
EVERY = slice(None)
UNAVAILABLE = "__debezium_unavailable_value"  # it stands for a long column that an update left as it was

Step = str | int | slice

_STEP = re.compile(r'(?:^|(?<=.)\.)([^.\[\]]+)|\.?\[(?:(-?\d{1,9})|"([^"]*)"|\*?)\]')


class NotTextError(ValueError):
    """The field is missing, or holds an object other than rich text, nested arrays, or bytes that are not UTF-8."""


def parse_path(path: str) -> tuple[Step, ...]:
    """Returns a path's steps: a str for a key, an int for an index, and EVERY for `[*]`. Raises ConfigError if bad."""
    steps: list[Step] = []
    position = 0
    while position < len(path) or not steps:
        match = _STEP.match(path, position)
        if not match or len(steps) == MAX_DEPTH:
            raise ConfigError(
                f"{path!r} is not a field path; expected up to {MAX_DEPTH} steps, as in 'ticket.comments[*].body'"
            )
        name, index, quoted = match.groups()
        key = name or quoted
        steps.append(key if key is not None else EVERY if index is None else int(index))
        position = match.end()
    return tuple(steps)


def path_to_key(key: str) -> str:
    """Returns the path that selects this one key, which is quoted if it holds a dot or a bracket."""
    return f'["{key}"]' if {*key} & {*".[]"} else key


def text_at(document: object, paths: Sequence[Sequence[Step]]) -> str | None:
    """Returns the texts at all the paths, a line each, or None if none of the paths is there."""
    found = [texts for steps in paths if (texts := texts_at(document, steps)) is not None]
    return "\n".join(text for texts in found for text in texts if text) if found else None


def texts_at(document: object, steps: Sequence[Step]) -> list[str] | None:
    """Returns the texts at a path, of which a null has none, or None if the path is not there at all.

    Raises NotTextError if the path leads to something that is not text, and ValueError for a string of bad bytes.
    """
    found = [document]
    for step in steps:
        if not found:
            break
        found = list(map(_opened, found))
        reached = [child for node in found for child in _children(node, step)]
        if not reached and not (step == EVERY and [] in found):
            return None
        found = reached
    leaves = (leaf for node in found for leaf in _items(node))
    return [text for leaf in leaves if leaf is not None and (text := _as_text(leaf)) != UNAVAILABLE]


def _opened(node: object) -> object:
    """Returns the object or array that a node holds as JSON, or else the node itself."""
    if isinstance(node, str | bytes) and node.lstrip()[:1] in ("{", "[", b"{", b"["):
        with suppress(ValueError):
            node = decode_json(node)
    return _unwrapped(node)


def _unwrapped(node: object) -> object:
    """.NET wraps each array in an object when it preserves references."""
    return node.get("$values", node) if isinstance(node, dict) else node


def _items(node: object) -> list[object]:
    node = _unwrapped(node)
    return node if isinstance(node, list) and not is_rich(node) else [node]


def _children(node: object, step: Step) -> list[object]:
    if isinstance(step, str):
        return [node[step]] if isinstance(node, (dict, Mapping)) and step in node else []
    if not isinstance(node, list):
        return []
    return node if isinstance(step, slice) else node[step : step + 1 or None]


def _as_text(leaf: object) -> str:
    if isinstance(leaf, str):
        return checked(leaf)
    if isinstance(leaf, bool):
        return "true" if leaf else "false"
    if isinstance(leaf, int | float):
        return str(leaf)
    if isinstance(leaf, bytes):
        with suppress(UnicodeDecodeError):
            return leaf.decode()
    if is_rich(leaf):
        return checked(rich_text(leaf))
    raise NotTextError
