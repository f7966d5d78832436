"""Read users' data files, JSON Lines or CSV, gzipped or not, one row at a time.

A row is never dropped or misread in silence: what cannot be read for certain raises `DataError`.
Texts may be private, so a message names the file and the line and never quotes a row.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path

from hdstream.errors import DataError
from hdstream.formats.blocks import read_blocks
from hdstream.formats.columns import Columns
from hdstream.formats.jsonlines import read_json_lines
from hdstream.formats.tables import read_table

__all__ = ["Columns", "is_data_file", "read_examples", "read_texts"]

_USUAL_COLUMNS = Columns()
_READERS: dict[str, Callable[[Iterator[str], Columns, bool], Iterator[tuple[str, str]]]] = {
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": partial(read_table, usual_separator=","),
    ".tsv": partial(read_table, usual_separator="\t"),
}


def is_data_file(path: Path) -> bool:
    """Whether the name ends in .jsonl, .ndjson, .csv or .tsv, with or without .gz, in any letter case."""
    return _format_suffix(path) in _READERS


def read_examples(
    path: Path, columns: Columns = _USUAL_COLUMNS, on_progress: Callable[[int], None] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield (text, label). Now and then `on_progress` gets the number of bytes read from disk so far."""
    return _read(path, columns, on_progress, labelled=True)


def read_texts(
    path: Path, columns: Columns = _USUAL_COLUMNS, on_progress: Callable[[int], None] | None = None
) -> Iterator[str]:
    """Yield the texts alone, from a file that needs no label column."""
    return map(itemgetter(0), _read(path, columns, on_progress, labelled=False))


def _format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read(
    path: Path, columns: Columns, on_progress: Callable[[int], None] | None, labelled: bool
) -> Iterator[tuple[str, str]]:
    try:
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a path that may not be read
            raise DataError("is a directory, expected a file; name one of the files in it")
        if not is_data_file(path):
            raise DataError(
                f"unknown kind of file, expected a name ending in {', '.join(_READERS)} (each may add .gz); "
                "export it as CSV or JSON Lines, or rename it if it is one"
            )
        blocks = read_blocks(path, path.suffix.lower() == ".gz", on_progress)
        rows = _READERS[_format_suffix(path)](blocks, columns, labelled)
        first = next(rows, None)
        if first is None:
            raise DataError("has no rows, expected at least one; check that the export finished")
        yield first
        yield from rows
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
