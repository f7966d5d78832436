"""Reads texts and labels from CSV and its kin, as spreadsheets save them and people type them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hdstream.errors import DataError
from hdstream.formats.files.blocks import MAX_ROW_CHARACTERS, read_blocks, row_too_long
from hdstream.formats.files.columns import label_matches
from hdstream.formats.files.header_row import Header, Row, choose_header, examples_below, possible_headers
from hdstream.formats.files.request import Columns, Examples, Request

_SEPARATORS = ",\t;|"
_EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n ])', re.IGNORECASE)
_HOW_TO_QUOTE = 'put the whole cell in double quotes and write each quote inside it twice ("")'
_MOST_LABELS, _MOST_SUSPECTS = 10_000, 10_000


class _QuoteError(DataError):
    def __init__(self, line: int) -> None:
        super().__init__(
            f"line {line}: a cell opens with a quote that is not closed at the cell's end; {_HOW_TO_QUOTE}"
        )
        self.line = line


def read_table(path: Path, request: Request, usual_separator: str) -> Examples:
    """Yields the examples of a delimited file. The header decides the separator, and `usual_separator` wins a tie."""
    # The limit belongs to the whole process, so it is only ever raised. Rows meet our own limit first.
    csv.field_size_limit(max(csv.field_size_limit(), 3 * MAX_ROW_CHARACTERS))
    blocks = read_blocks(path, request.on_progress)
    start = next(blocks, "")
    header = _find_header(start, request.columns, usual_separator)
    if header is None:
        return
    rows = _rows(chain([start], blocks), header.separator, header.line)
    header = replace(header, names=next(rows)[1])
    if header.separator == "\t":
        rows = _until_quotes_are_text(rows, header, path, request)
    rows = _without_merged(rows, header, request.columns)
    yield from examples_below(header, rows, request, "line", partial(_check_width, header))


def _until_quotes_are_text(rows: Iterator[Row], header: Header, path: Path, request: Request) -> Iterator[Row]:
    """Yields the rows of a TSV file. Many have no quoting, so once a quote proves to be text, all later ones are."""
    try:
        for line, cells in rows:
            lines = "\t".join(cells).split("\n")
            if len(lines) > 1 and all(each.count("\t") + 1 >= header.width for each in lines if each) and lines[-1]:
                break
            yield line, cells
        else:
            return
    except _QuoteError as error:
        line = error.line
    yield from _rows(read_blocks(path, request.on_progress), "\t", line, csv.QUOTE_NONE)


def _without_merged(rows: Iterator[Row], header: Header, columns: Columns) -> Iterator[Row]:
    """Yields the rows, and then raises DataError if a cell ran from one stray quote over whole rows to another.

    Such a cell is valid CSV. It shows in that each of its lines has one of the file's labels in the label's place.
    """
    places, separator, width = label_matches(header.names, columns), header.separator, len(header.names)
    if not places:
        yield from rows
        return
    at, labels, suspects = places[0], set[str](), dict[int, list[set[str]]]()
    for line, cells in rows:
        if len(cells) > at and len(labels) < _MOST_LABELS:
            labels.add(cells[at].strip())
        if "\n" in "".join(cells) and len(suspects) < _MOST_SUSPECTS:
            lines = [each.split(separator) for each in separator.join(cells).split("\n") if each]
            if len(lines) > 1 and all(len(each) >= width for each in lines):
                suspects[line] = [{each[at].strip(), each[at - width].strip()} - {""} for each in lines]
        yield line, cells
    for line, found in suspects.items():
        if sum(bool(each & labels) for each in found) >= max(2, len(found) / 2):
            raise DataError(
                f"line {line}: a cell opens with a quote, and runs over lines that look like {len(found)} rows; "
                f"if they are, {_HOW_TO_QUOTE}"
            )


def _rows(blocks: Iterator[str], separator: str, first_line: int, quoting: Any = csv.QUOTE_MINIMAL) -> Iterator[Row]:
    """Yields the cells of each row from `first_line` on, after the number of the line on which the row starts."""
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
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting)
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise _QuoteError(line) from None


def _find_header(start: str, columns: Columns, usual_separator: str) -> Header | None:
    """Returns the header that the file's first block holds, or None if the block has no rows.

    The header also settles the separator: texts hold too much punctuation for counting it to be safe.
    """
    declared = _EXCEL_SEPARATOR_LINE.match(start)
    separators = dict.fromkeys(declared[1] if declared else usual_separator + _SEPARATORS)
    candidates = [
        header
        for separator in separators
        for header in possible_headers(_first_rows(start, separator), columns, separator)
    ]
    return choose_header(candidates, "line") if candidates else None


def _first_rows(start: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(StringIO(start), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _check_width(header: Header, row: Row, needed_width: int, named_width: int) -> None:
    line, cells = row
    if len(cells) < needed_width:
        raise _wrong_width(cells, named_width, header, line, "fill in the missing cells or, around a line break,")
    # After an unused last column, even an empty extra cell can be that column, pushed right by a stray separator.
    if "".join(cells[named_width:]).strip() or (len(cells) > len(header.names) and needed_width < named_width):
        raise _wrong_width(cells, named_width, header, line, "remove the extra cells or, around a separator,")


def _wrong_width(cells: list[str], expected: int, header: Header, line: int, advice: str) -> DataError:
    return DataError(
        f"line {line}: found {len(cells)} cell(s) separated by {header.separator!r}, "
        f"but the header on line {header.line} has {expected}; {advice} {_HOW_TO_QUOTE}"
    )
