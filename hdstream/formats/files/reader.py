"""Reads users' data files and folders, one row at a time.

A row is never dropped or misread in silence: what is left out is counted, and what is in doubt raises `DataError`.
Texts may be private, so a message names the file and the line and never quotes a row.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path

from hdstream.errors import DataError
from hdstream.formats.files.blocks import errors_naming, format_suffix
from hdstream.formats.files.columns import unknown_column
from hdstream.formats.files.csv import read_table
from hdstream.formats.files.excel import read_workbook
from hdstream.formats.files.fasttext import read_fasttext
from hdstream.formats.files.folders import is_folder, read_folder
from hdstream.formats.files.json import read_json, read_json_lines
from hdstream.formats.files.mbox import read_eml, read_mbox
from hdstream.formats.files.request import Account, Columns, Examples, Request
from hdstream.formats.spelling import folded

__all__ = ["Columns", "is_data_file", "read_examples", "read_rows", "read_texts", "text_fields"]

_Reader = Callable[[Path, Request], Examples]

_USUAL_COLUMNS = Columns()
_COLUMN_READERS: dict[str, _Reader] = {
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json,
    ".csv": partial(read_table, usual_separator=","),
    ".tsv": partial(read_table, usual_separator="\t"),
    ".xlsx": read_workbook,
}
_READERS: dict[str, _Reader] = _COLUMN_READERS | {".mbox": read_mbox, ".eml": read_eml}
_EXAMPLE_READERS = _READERS | dict.fromkeys((".txt", ".ft", ".train", ".valid", ".dev", ".test"), read_fasttext)


def is_data_file(path: Path) -> bool:
    """Returns whether `read_texts` takes the path: a folder, or a name with a known suffix.

    A .txt file does not count, since it is read as plain lines.
    """
    return is_folder(path) or format_suffix(path) in _READERS


def read_examples(
    path: Path,
    columns: Columns = _USUAL_COLUMNS,
    on_progress: Callable[[int], None] | None = None,
    account: Account | None = None,
) -> Iterator[tuple[str, str]]:
    """Yields (text, label) for each labelled row, and counts the others in the `account`.

    Now and then `on_progress` gets the number of bytes read from a file so far.
    """
    request, has_examples = Request(columns, True, on_progress, account or Account()), False
    for text, label, _ in read_rows(path, request):
        if label:
            has_examples = True
            yield text, label
    if not has_examples:
        raise DataError(f"{path}: none of its rows has a label; fill them in, or name another with --label-column")


def read_texts(
    path: Path, columns: Columns = _USUAL_COLUMNS, on_progress: Callable[[int], None] | None = None
) -> Iterator[str]:
    """Yields the texts alone, from a file that needs no label column."""
    return map(itemgetter(0), read_rows(path, Request(columns, False, on_progress)))


def text_fields(path: Path, columns: Columns = _USUAL_COLUMNS) -> tuple[str, ...]:
    """Returns the columns or paths that `read_examples` takes the text from, in order and as the file spells them.

    JSON is read to its end, since any row may be the first to have a part of the text.
    """
    request = Request(columns, labelled=True)
    if _has_columns(path):
        for _ in read_rows(path, request):
            if request.account.text_columns:
                break
    return tuple(request.account.text_columns)


def read_rows(path: Path, request: Request) -> Examples:
    """Yields the text, the label and the fields of each row that is wanted. A row without a label has ""."""
    with errors_naming(path):
        readers = _EXAMPLE_READERS if request.labelled else _READERS
        reader = read_folder if is_folder(path) else readers.get(format_suffix(path))
        if reader is None:
            raise DataError(
                f"unknown kind of file, expected a folder or a name ending in {', '.join(readers)} (each may add .gz); "
                "export it as CSV or JSON Lines, or rename it if it is one"
            )
        rows = reader(path, request)
        if request.columns.others and not _has_columns(path):
            rows = _selected(rows, request)
        if request.labelled:
            rows = _relabelled(rows, request)
        first = next(rows, None)
        if first is None and (request.account.unwanted or request.account.mapped):
            option = "--map-label" if request.account.mapped else "--where"
            raise DataError(
                f"{option} leaves none of its rows; `hdstream read --field-column NAME` shows a column's values"
            )
        if first is None:
            raise DataError("has no rows, expected at least one; check that the export finished")
        yield first
        yield from rows


def _has_columns(path: Path) -> bool:
    return format_suffix(path) in _COLUMN_READERS and not is_folder(path)


def _selected(rows: Examples, request: Request) -> Examples:
    """Applies the conditions to a file without columns. They may name the label, and a mail's own fields."""
    seen, others = {"label": None}, request.columns.others
    for text, label, fields in rows:
        seen |= dict.fromkeys(fields)
        own = {name: [each] if isinstance(each, str) else each for name, each in {**fields, "label": label}.items()}
        if request.select({name: own.get(name.lower(), []) for name in others}) is not None:
            yield text, label, fields
    if missing := [name for name in others if name.lower() not in seen]:
        raise unknown_column(missing[0], list(seen))


def _relabelled(rows: Examples, request: Request) -> Examples:
    """Maps the labels, and counts the rows that have none."""
    account = request.account
    mapping = {folded(old): (old, new) for old, new in request.columns.label_map}
    for row in rows:
        if mapping and (change := mapping.get(folded(row[1]))):
            old, new = change
            account.mapped[old] += 1
            if new:
                yield row[0], new, row[2]
        else:
            account.unlabelled += not row[1]
            yield row
