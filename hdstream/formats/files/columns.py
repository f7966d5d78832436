"""Finds which columns of a data file, or keys of a JSON row, hold the text and the label.

The argument `place` says where the names were found, such as "line 1". Error messages start with it.
"""

import re
from collections.abc import Sequence

from hdstream.errors import DataError
from hdstream.formats.files.request import Columns

# Of each kind of column, the first group of names that the file has counts.
_SUBJECT_NAMES = [("subject", "title"), ("summary", "short description")]
_BODY_NAMES = [("description text",), ("body", "description", "message", "content")]
_HELP_DESK_LABEL_NAMES = [
    ("group", "assignment group", "group name"),
    ("team", "component/s", "components", "issue type", "request type", "ticket type"),
]
_LABEL_NAMES = [("label",), ("category", "class", "intent", "topic", "queue", "target"), *_HELP_DESK_LABEL_NAMES]
_NO_LABEL = ("-", "--", "no group", "no agent", "unassigned", "(empty)")  # as help desks export an empty field

_REPEAT = re.compile(r"(.+)\[(-?\d{1,4}|\*)\]")
_SHOWN_NAMES = 100
_SHOWN_CHARACTERS = 40


def fold(name: str) -> str:
    """Returns a column's name as names are compared: without case or surrounding spaces, and with spaces for `_`."""
    return name.strip().casefold().replace("_", " ")


def show(names: Sequence[str]) -> str:
    """Returns names as a message may print them: each once, short and with control characters escaped."""
    names = list(dict.fromkeys(names))
    shown = [
        repr(name) if len(name) <= _SHOWN_CHARACTERS else f"{name[:_SHOWN_CHARACTERS]!r}..."
        for name in names[:_SHOWN_NAMES]
    ]
    if len(names) > _SHOWN_NAMES:
        shown.append(f"and {len(names) - _SHOWN_NAMES} more")
    return ", ".join(shown) or "none"


def places_of(names: Sequence[str], wanted: str) -> list[int]:
    """Returns the places of the columns that the user means. `Labels[1]` is the second of several of that name."""
    # The exact spelling wins, or no option could choose between 'Text' and 'text'.
    places = [at for at, name in enumerate(names) if name == wanted] or _among(names, [(fold(wanted),)])
    if not places and (repeat := _REPEAT.fullmatch(wanted)):
        places = places_of(names, repeat[1])
        return places if repeat[2] == "*" else places[int(repeat[2]) : int(repeat[2]) + 1 or None]
    return places


def text_matches(names: Sequence[str], columns: Columns) -> list[list[int]]:
    """Returns, for each part of the text that is present, the places that could hold it. Parts are in joining order."""
    if columns.text:
        parts = [places_of(names, wanted) for wanted in columns.text]
    elif whole := _among(names, [("text",)]):
        parts = [whole]
    else:
        parts = [_among(names, _SUBJECT_NAMES), _among(names, _BODY_NAMES)]
    return [part for part in parts if part]


def label_matches(names: Sequence[str], columns: Columns) -> list[int]:
    """Returns the places that could hold the label."""
    return _among(names, _LABEL_NAMES) if columns.label is None else places_of(names, columns.label)


def find_text(names: Sequence[str], columns: Columns, place: str) -> list[int]:
    """Returns the places of the text's parts that are present. Raises DataError if none is, or one is ambiguous.

    One part is enough: a JSON row may leave out the others, as it may set them to null.
    """
    parts = text_matches(names, columns)
    if not parts:
        raise absent(names, columns.text or ["text", *_all(_SUBJECT_NAMES + _BODY_NAMES[1:])], "text", place)
    return [at for part in parts for at in _one_column(part, names, bool(columns.text), "text", place)]


def find_label(names: Sequence[str], columns: Columns, place: str) -> list[int]:
    """Returns the place of the label, or of each repeat of its column. Raises DataError if that is in doubt."""
    matches = label_matches(names, columns)
    if not matches:
        raise absent(names, _all(_LABEL_NAMES) if columns.label is None else [columns.label], "label", place)
    return _one_column(
        matches, names, columns.label is not None or bool(blank_labels(names[matches[0]])), "label", place
    )


def blank_labels(name: str) -> Sequence[str]:
    """Returns the values, in lower case, that stand for no label in a column of that name."""
    return _NO_LABEL if fold(name) in (*_all(_HELP_DESK_LABEL_NAMES), "agent", "assignee", "assigned to") else ()


def require_named_text(names: Sequence[str], columns: Columns, place: str) -> None:
    """Raises DataError for a misspelt --text-column, which the other parts of the text would hide."""
    for wanted in columns.text:
        if not places_of(names, wanted):
            raise absent(names, [wanted], "text", place)


def absent(names: Sequence[str], expected: Sequence[str], role: str, place: str) -> DataError:
    return DataError(
        f"{place}: no {role} column: found {show(names)}; looked for {show(expected)}; "
        f"name it with --{role}-column, or add it"
    )


def unknown_column(wanted: str, names: Sequence[str]) -> DataError:
    return DataError(f"has no column {show([wanted])} for --where or --field-column; found {show(names)}")


def _all(groups: Sequence[Sequence[str]]) -> list[str]:
    return [name for group in groups for name in group]


def _among(names: Sequence[str], groups: Sequence[Sequence[str]]) -> list[int]:
    folded = list(map(fold, names))
    return next(filter(None, ([at for at, name in enumerate(folded) if name in group] for group in groups)), [])


def _one_column(matches: list[int], names: Sequence[str], may_repeat: bool, role: str, place: str) -> list[int]:
    found = [names[at] for at in matches]
    if len(set(found) if may_repeat else found) > 1:
        which = f"each of {show(found)}" if len(set(found)) > 1 else f"each of the columns named {show(found)}"
        raise DataError(
            f"{place}: {which} could be the {role} column (columns found: {show(names)}); "
            f"choose with --{role}-column, or rename one"
        )
    return matches
