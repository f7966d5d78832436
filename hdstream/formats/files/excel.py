"""Reads texts and labels from the first sheet of an Excel workbook that has the columns."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from io import BytesIO
from itertools import tee
from pathlib import Path
from typing import Any

from hdstream.errors import DataError
from hdstream.formats.documents import checked
from hdstream.formats.files.blocks import errors_naming, opened
from hdstream.formats.files.columns import show
from hdstream.formats.files.header_row import Header, Row, choose_header, examples_below, possible_headers
from hdstream.formats.files.request import Examples, Request

# A workbook keeps all its strings in one table, which has to fit in memory.
MAX_UNPACKED_BYTES = 256_000_000
_MAX_PACKING_RATIO = 100
_HARMLESS_BYTES = 4_000_000
_MAX_ROWS = 1 << 20
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")  # a character that XML cannot hold
_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/"
_ERROR_VALUES = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


def read_workbook(path: Path, request: Request) -> Examples:
    with opened(path, request.on_progress) as (stream, report):
        packed = stream.read(MAX_UNPACKED_BYTES + 1)
        report()
    fallback = None
    for sheet in _sheets(packed):
        start, rows = tee(_rows(sheet))
        candidates = list(possible_headers(start, request.columns))
        del start  # or `tee` would keep every row
        examples = _examples(sheet.title, candidates, rows, request)
        if any(header.has_text and (header.has_label or not request.labelled) for header in candidates):
            return examples
        if candidates and (fallback is None or any(header.has_text for header in candidates)):
            fallback = examples
    # Reading a sheet that lacks the columns raises the error that lists those it has.
    return fallback or iter(())


def _examples(title: str, candidates: list[Header], rows: Iterator[Row], request: Request) -> Examples:
    with errors_naming(f"sheet {show([title])}"):
        header = choose_header(candidates, "row")
        below = ((number, _padded(cells, header)) for number, cells in rows if number > header.line)
        for text, label, fields in examples_below(header, below, request, "row", lambda *_: None):
            if label in _ERROR_VALUES:
                raise DataError(f"a label is the formula error {label}, expected a name; correct the formula")
            yield text, label, fields


def _padded(cells: list[str], header: Header) -> list[str]:
    return cells + [""] * (len(header.names) - len(cells))


def _sheets(packed: bytes) -> list[Any]:
    """Returns the workbook's visible sheets. Raises DataError if it is damaged or would unpack to too many bytes."""
    import openpyxl

    with _damage_reported():
        size = len(packed)
        if size <= MAX_UNPACKED_BYTES:
            size = sum(member.file_size for member in zipfile.ZipFile(BytesIO(packed)).infolist())
        if size > min(MAX_UNPACKED_BYTES, _HARMLESS_BYTES + _MAX_PACKING_RATIO * len(packed)):
            raise DataError(
                f"unpacks to {size:,} bytes or more, over the limit of {MAX_UNPACKED_BYTES:,} "
                f"or {_MAX_PACKING_RATIO} times its size; save the sheet as 'CSV UTF-8'"
            )
        if _is_strict(zipfile.ZipFile(BytesIO(packed))):
            raise DataError(
                "is a 'Strict Open XML Spreadsheet', which cannot be read; "
                "open it and save it as 'Excel Workbook (.xlsx)', or as 'CSV UTF-8'"
            )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no text
            book = openpyxl.load_workbook(BytesIO(packed), read_only=True, data_only=True, keep_links=False)
        return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _is_strict(archive: zipfile.ZipFile) -> bool:
    return any(_STRICT_NAMESPACE in archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))


def _rows(sheet: Any) -> Iterator[Row]:
    with _damage_reported():
        sheet.reset_dimensions()  # some writers state too small a size, which would drop rows
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > _MAX_ROWS:
                raise ValueError("more rows than a sheet can have")
            if values:
                yield number, [_as_typed(value) for value in values]


def _as_typed(value: object) -> str:
    """Returns a cell's value as a person would have typed it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"
    text = str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)
    if "_x" in text:
        text = checked(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text))
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception:  # openpyxl lets through whatever the zip, XML and cell parsers raise
        raise DataError(
            "is damaged, has a password or is not an .xlsx workbook; "
            "open it and save it as .xlsx without a password, or as 'CSV UTF-8'"
        ) from None
