"""Reads texts and labels from fastText's training lines: `__label__billing I was charged twice`."""

import re
from pathlib import Path

from hdstream.errors import DataError
from hdstream.formats.files.blocks import numbered_lines, read_blocks
from hdstream.formats.files.request import NO_FIELDS, Examples, Request

_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")


def read_fasttext(path: Path, request: Request) -> Examples:
    for line, source in numbered_lines(read_blocks(path, request.on_progress)):
        if not source.strip():
            continue
        pieces = _LABEL.split(source)
        labels = set(pieces[1::2])
        if len(labels) != 1 or "" in labels:
            raise DataError(
                f"line {line}: found {len(labels - {''})} labels, expected one, as in '__label__billing Refund me'; "
                "give each line one label or, if the file is a table, end its name in .csv"
            )
        yield "".join(pieces[::2]).strip(), labels.pop(), NO_FIELDS
