"""Finds the header of a table, whether CSV or a worksheet, and reads the examples in the rows below it.

The argument `unit` is the word by which error messages count: "line" or "row".
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from hdstream.errors import DataError
from hdstream.formats.files.columns import (
    blank_labels,
    find_label,
    find_text,
    label_matches,
    places_of,
    require_named_text,
    text_matches,
    unknown_column,
)
from hdstream.formats.files.request import NO_FIELDS, Columns, Examples, Fields, Request

HEADER_SEARCH_ROWS = 50
_COLUMN_NAME = re.compile(r"([\w#./()-]{1,30}( [\w#./()-]{1,30}){0,2})?")
_LIKE_DATA = re.compile(r"^\d|@|[.!]$|.{100}", re.DOTALL)

Row = tuple[int, list[str]]  # a row's line or row number, and its cells


@dataclass(frozen=True)
class Header:
    """A row that may be the table's header, with what its names say in favour of that."""

    line: int
    separator: str
    names: list[str]
    width: int  # how many of the names are not blank
    has_text: bool
    has_label: bool


def possible_headers(rows: Iterable[Row], columns: Columns, separator: str = "") -> Iterator[Header]:
    """Yields each of the table's first rows that could be its header."""
    rows_seen, widest = 0, 0
    for line, names in rows:
        if width := sum(1 for name in names if name.strip()):
            has_text, has_label = bool(text_matches(names, columns)), bool(label_matches(names, columns))
            # Rows above the header are skipped, so on weak evidence they must look like titles: narrower, or one cell.
            if (has_text and has_label) or width > widest or widest == 1:
                yield Header(line, separator, names, width, has_text, has_label)
            rows_seen, widest = rows_seen + 1, max(widest, width)
            if rows_seen == HEADER_SEARCH_ROWS:
                return


def choose_header(candidates: list[Header], unit: str) -> Header:
    """Returns the likeliest header. Raises DataError if it looks like data, or if a later row is as likely."""
    best = max(candidates, key=_header_rank)
    if not (best.has_text or best.has_label or _look_like_names(best.names)):
        raise DataError(
            f"no header row: {unit} {best.line} looks like data, expected column names such as text,label; "
            "add them as the first line or, if the file has them, name them with --text-column and --label-column"
        )
    if best.has_text and not best.has_label:
        for other in candidates:
            if other.has_text and other.line > best.line and other.width > best.width:
                raise DataError(
                    f"{unit} {best.line} and {unit} {other.line} could each be the header; "
                    "remove the title above the header, or name the column with --text-column"
                )
    return best


def examples_below(
    header: Header, rows: Iterator[Row], request: Request, unit: str, check_width: Callable[[Row, int, int], None]
) -> Examples:
    """Yields the example in each row that is wanted, skipping blank rows and repeats of the header.

    `check_width` gets each row of unusual width, the width needed, and the width up to the last named column.
    """
    names, columns, place = header.names, request.columns, f"{unit} {header.line}"
    require_named_text(names, columns, place)
    text_at = find_text(names, columns, place)
    label_at = find_label(names, columns, place) if request.labelled else []
    others = {name: places_of(names, name) for name in columns.others}
    if missing := [name for name, places in others.items() if not places]:
        raise unknown_column(missing[0], names)
    request.account.text_columns = list(dict.fromkeys(names[at].strip() for at in text_at))
    request.account.label_column = names[label_at[0]].strip() if label_at else ""
    blanks = blank_labels(request.account.label_column)
    needed_width = max(chain(text_at, label_at, *others.values())) + 1
    named_width = max(needed_width, *(at + 1 for at, name in enumerate(names) if name.strip()))
    fields: Fields | None = NO_FIELDS
    for line, cells in rows:
        if not "".join(cells).strip() or (cells == names and header.width > 1):
            continue
        if not needed_width <= len(cells) <= named_width:
            check_width((line, cells), needed_width, named_width)
        if others:
            fields = request.select({name: [cells[at] for at in places] for name, places in others.items()})
        if fields is None:
            continue
        label = ""
        for at in label_at:  # of a repeated column, the first that is filled
            label = label or cells[at].strip()
        if "\n" in label:
            raise DataError(f"{unit} {line}: the label runs over several lines; put it, and any quote, on one line")
        text = cells[text_at[0]] if len(text_at) == 1 else "\n".join(filter(None, [cells[at] for at in text_at]))
        yield text, "" if blanks and label.lower() in blanks else label, fields


def _look_like_names(names: list[str]) -> bool:
    """Tells whether cells may be listed in a message. In a wide export, a few names are long, but none is a number."""
    cells = [name.strip() for name in names]
    short = sum(bool(_COLUMN_NAME.fullmatch(cell)) for cell in cells)
    return short == len(cells) or (short >= max(3, len(cells) / 2) and not any(map(_LIKE_DATA.search, cells)))


def _header_rank(header: Header) -> tuple[int, ...]:
    # With no known name in sight, the first row of several cells is the one whose columns an error should list.
    return header.has_text, header.has_label, header.has_text or header.width > 1, -header.line, header.width
