"""Texts and labels from JSON Lines."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from hdstream.errors import DataError
from hdstream.formats.columns import (
    Columns,
    blank_label,
    find_label,
    find_text,
    fold,
    require_named_text,
    show,
    text_matches,
)

_REMEMBERED_LAYOUTS = 256
_JSON_TYPES = {float: "a decimal number", list: "an array", dict: "an object"}


def read_json_lines(blocks: Iterator[str], columns: Columns, labelled: bool) -> Iterator[tuple[str, str]]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    layouts = _Layouts(columns, labelled)
    known = layouts.known
    label = ""
    lines = chain.from_iterable(block.removesuffix("\n").split("\n") for block in blocks)
    for line, source in enumerate(lines, 1):
        try:
            row = decode(source)
        except (msgspec.DecodeError, RecursionError) as error:
            if not source.strip():
                continue
            raise _malformed(source, error, line) from None
        keys = tuple(row)
        text_keys, label_key = known.get(keys) or layouts.learn(keys, line)
        if len(text_keys) > 1 or type(text := row[text_keys[0]]) is not str:
            text = _joined(row, text_keys, line)
        if labelled:
            label = row[label_key]
            label = label.strip() if type(label) is str else _spelling(label, label_key, line)
            if not label:
                raise blank_label(label_key, line)
        yield text, label
    if layouts.text_keys:
        require_named_text(sorted(layouts.text_keys), columns, line)


class _Layouts:
    """The text keys and the label key for each set of keys: rows may leave keys out or spell them differently."""

    def __init__(self, columns: Columns, labelled: bool) -> None:
        self.known: dict[tuple[str, ...], tuple[list[str], str]] = {}
        self.text_keys: set[str] = set()
        self._label_keys: set[str] = set()
        self._columns = columns
        self._labelled = labelled

    def learn(self, keys: tuple[str, ...], line: int) -> tuple[list[str], str]:
        text_keys = find_text(keys, self._columns, line)
        label_key = find_label(keys, self._columns, line) if self._labelled else ""
        self.text_keys.update(map(fold, text_keys))
        self._label_keys.add(fold(label_key))
        # A row that lacks 'label' or 'text' must not fall back on its 'category' or 'subject'.
        if len(self._label_keys) > 1:
            raise _mixed_keys(self._label_keys, "label", line)
        if len(text_matches(list(self.text_keys), self._columns)) < len(self.text_keys):
            raise _mixed_keys(self.text_keys, "text", line)
        if len(self.known) == _REMEMBERED_LAYOUTS:
            self.known.clear()
        self.known[keys] = text_keys, label_key
        return text_keys, label_key


def _joined(row: dict[str, Any], keys: list[str], line: int) -> str:
    return "\n".join(filter(None, [_spelling(row[key], key, line) for key in keys]))


def _spelling(value: object, key: str, line: int) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return msgspec.json.encode(value).decode()
    raise DataError(
        f"line {line}: {show([key])} holds {_JSON_TYPES[type(value)]}, expected a string, an integer or a boolean; "
        "write it as one string"
    )


def _mixed_keys(keys: set[str], role: str, line: int) -> DataError:
    return DataError(
        f"line {line}: this row and earlier ones keep the {role} under different keys ({show(sorted(keys))}); "
        f"use the same key in every row, or choose with --{role}-column"
    )


def _malformed(source: str, error: Exception, line: int) -> DataError:
    if source.lstrip().startswith("["):
        return DataError(
            f"line {line}: found a JSON array, expected JSON Lines (one object a line); convert it with: jq -c '.[]'"
        )
    cause = "the JSON is nested too deeply" if isinstance(error, RecursionError) else error
    return DataError(
        f'line {line}: {cause}; expected one whole object a line, such as {{"text": "...", "label": "..."}}; '
        "correct the line or, if objects span several lines, convert the file with: jq -c ."
    )
