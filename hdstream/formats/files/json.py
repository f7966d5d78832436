"""Reads texts and labels from JSON Lines, and from one JSON array of objects."""

import re
from collections.abc import Iterable, Iterator
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import msgspec

from hdstream.errors import DataError
from hdstream.formats.documents import decode_json
from hdstream.formats.files.blocks import joined_blocks, numbered_lines, read_blocks
from hdstream.formats.files.json_rows import examples_in
from hdstream.formats.files.request import Examples, Request

MAX_ARRAY_CHARACTERS = 256_000_000

# ServiceNow, Zendesk and Jira put the array in an object, after at most a few plain values such as a count.
_WRAPPER = re.compile(
    r'\{(?:\s*+"(?!text|label)\w++"\s*+:\s*+(?:"[^"]*+"|[\w.]++)\s*+,)*+\s*+"(records|results?|tickets|issues)"\s*+:\s*+\[\s*+\{'
)


def read_json_lines(path: Path, request: Request) -> Examples:
    return examples_in(_line_objects(read_blocks(path, request.on_progress)), request, "line")


def read_json(path: Path, request: Request) -> Examples:
    """Returns the examples of a .json file, which may hold one array of objects, perhaps wrapped, or JSON Lines."""
    # Spark, pandas and BigQuery write JSON Lines under the name .json.
    start = next(read_blocks(path, None, whole_lines=False), "").lstrip()
    wrapper = None if "\n{" in start else _WRAPPER.match(start)
    if not (wrapper or start.startswith("[")):
        return read_json_lines(path, request)
    blocks = read_blocks(path, request.on_progress, whole_lines=False)
    source = joined_blocks(blocks, MAX_ARRAY_CHARACTERS, "convert it to JSON Lines, which has none, with: jq -c '.[]'")
    return examples_in(_array_objects(source, wrapper and wrapper[1]), request, "item")


def _line_objects(blocks: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, source in numbered_lines(blocks):
        try:
            yield line, _object(decode_json(source))
        except (ValueError, RecursionError) as error:
            if source.strip():
                raise _malformed(source, error, line) from None


def _array_objects(source: str, key: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    place = ""
    try:
        for number, item in enumerate(decode_json(source)[key] if key else _items(source), 1):
            place = f"item {number}: "
            yield number, _object(item)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f'{place}{_cause(error)}; expected one array of objects such as [{{"text": "...", "label": "..."}}]; '
            "correct it or export it again"
        ) from None


def _items(source: str) -> Iterable[object]:
    """Returns an array's items. If it is standard JSON, they are decoded one at a time, which takes far less memory."""
    try:
        return (decode_json(bytes(item)) for item in msgspec.json.decode(source, type=list[msgspec.Raw]))
    except msgspec.DecodeError:
        items: list[object] = decode_json(source)
        return items


def _object(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError("found a value that is no object")
    return document


def _cause(error: Exception) -> str:
    if isinstance(error, JSONDecodeError):
        return f"the JSON is malformed at character {error.pos + 1:,}"
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _malformed(source: str, error: Exception, line: int) -> DataError:
    if source.lstrip().startswith("["):
        return DataError(
            f"line {line}: found a JSON array, expected JSON Lines (one object a line); end its name in .json"
        )
    return DataError(
        f'line {line}: {_cause(error)}; expected one whole object a line, such as {{"text": "...", "label": "..."}}; '
        "correct the line or, if objects span several lines, convert the file with: jq -c ."
    )
