"""Texts and labels from CSV and its kin, as spreadsheets save them and people type them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice

from hdstream.errors import DataError
from hdstream.formats.blocks import MAX_ROW_CHARACTERS, row_too_long
from hdstream.formats.columns import (
    Columns,
    blank_label,
    find_label,
    find_text,
    label_matches,
    require_named_text,
    text_matches,
)

_SEPARATORS = ",\t;|"
_HEADER_SEARCH_ROWS = 50
_EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n ])', re.IGNORECASE)
_COLUMN_NAME = re.compile(r"([\w#./()-]{1,30}( [\w#./()-]{1,30}){0,2})?")
_HOW_TO_QUOTE = 'put the whole cell in double quotes and write each quote inside it twice ("")'

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]
    width: int
    has_text: bool
    has_label: bool


def read_table(
    blocks: Iterator[str], columns: Columns, labelled: bool, usual_separator: str
) -> Iterator[tuple[str, str]]:
    # The limit belongs to the whole process, so it is only ever raised. Rows meet our own limit first.
    csv.field_size_limit(max(csv.field_size_limit(), 3 * MAX_ROW_CHARACTERS))
    start = next(blocks, "")
    header = _find_header(start, columns, usual_separator)
    if header is None:
        return
    rows = _rows(chain([start], blocks), header.separator, header.line)
    _, names = next(rows)
    require_named_text(names, columns, header.line)
    text_at = [names.index(name) for name in find_text(names, columns, header.line)]
    label_at = names.index(find_label(names, columns, header.line)) if labelled else text_at[0]
    needed_width = max(*text_at, label_at) + 1
    named_width = max(needed_width, *(at + 1 for at, name in enumerate(names) if name.strip()))
    label = ""
    for line, cells in rows:
        if not "".join(cells).strip() or (cells == names and header.width > 1):
            continue
        if len(cells) < needed_width:
            raise _wrong_width(cells, named_width, header, line, "fill in the missing cells or, around a line break,")
        # After an unused last column, even an empty extra cell can be that column, pushed right by a stray separator.
        if len(cells) > named_width and (
            "".join(cells[named_width:]).strip() or (len(cells) > len(names) and needed_width < named_width)
        ):
            raise _wrong_width(cells, named_width, header, line, "remove the extra cells or, around a separator,")
        if labelled:
            label = cells[label_at].strip()
            if not label:
                raise blank_label(names[label_at], line)
            if "\n" in label:
                raise DataError(f"line {line}: the label runs over several lines; close its quote on the same line")
        yield cells[text_at[0]] if len(text_at) == 1 else "\n".join(filter(None, [cells[at] for at in text_at])), label


def _rows(blocks: Iterator[str], separator: str, first_line: int) -> Iterator[_Row]:
    """Each row with the line on which it starts."""
    line = first_line

    def bounded_blocks() -> Iterator[StringIO]:
        # A quoted row can span any number of short lines, which the limit on one line does not stop.
        row_characters = 0
        for block in blocks:
            line_before = line
            yield StringIO(block)
            row_characters = row_characters + len(block) if line == line_before else 0
            if row_characters > MAX_ROW_CHARACTERS:
                raise row_too_long(line)

    lines = islice(chain.from_iterable(bounded_blocks()), first_line - 1, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise DataError(
            f"line {line}: a cell opens with a quote that is not closed at the cell's end; {_HOW_TO_QUOTE}"
        ) from None


def _find_header(start: str, columns: Columns, usual_separator: str) -> _Header | None:
    """The header also settles the separator: texts hold too much punctuation for counting it to be safe."""
    declared = _EXCEL_SEPARATOR_LINE.match(start)
    separators = dict.fromkeys(declared[1] if declared else usual_separator + _SEPARATORS)
    candidates = [header for separator in separators for header in _possible_headers(start, separator, columns)]
    if not candidates:
        return None
    best = max(candidates, key=_header_rank)
    if not (best.has_text or best.has_label or all(_COLUMN_NAME.fullmatch(name.strip()) for name in best.names)):
        raise DataError(
            f"no header row: line {best.line} looks like data, expected column names such as text,label; "
            "add them as the first line or, if the file has them, name them with --text-column and --label-column"
        )
    if best.has_text and not best.has_label:
        for other in candidates:
            if other.has_text and other.line > best.line and other.width > best.width:
                raise DataError(
                    f"line {best.line} and line {other.line} could each be the header; "
                    "remove the title above the header, or name the column with --text-column"
                )
    return best


def _possible_headers(start: str, separator: str, columns: Columns) -> Iterator[_Header]:
    reader = csv.reader(StringIO(start), delimiter=separator, skipinitialspace=True)
    line, rows_seen, widest = 1, 0, 0
    for names in reader:
        if width := sum(1 for name in names if name.strip()):
            has_text, has_label = bool(text_matches(names, columns)), bool(label_matches(names, columns))
            # Rows above the header are skipped, so on weak evidence they must look like titles: narrower, or one cell.
            if (has_text and has_label) or width > widest or widest == 1:
                yield _Header(line, separator, names, width, has_text, has_label)
            rows_seen, widest = rows_seen + 1, max(widest, width)
            if rows_seen == _HEADER_SEARCH_ROWS:
                return
        line = reader.line_num + 1


def _header_rank(header: _Header) -> tuple[int, ...]:
    # With no known name in sight, the first row of several cells is the one whose columns an error should list.
    return header.has_text, header.has_label, header.has_text or header.width > 1, -header.line, header.width


def _wrong_width(cells: list[str], expected: int, header: _Header, line: int, advice: str) -> DataError:
    return DataError(
        f"line {line}: found {len(cells)} cell(s) separated by {header.separator!r}, "
        f"but the header on line {header.line} has {expected}; {advice} {_HOW_TO_QUOTE}"
    )
