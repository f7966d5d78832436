"""Takes texts, labels and fields from decoded JSON objects, by the same rules that records are read by."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hdstream.errors import ConfigError, DataError
from hdstream.formats.documents import checked
from hdstream.formats.files.columns import (
    find_label,
    find_text,
    fold,
    label_matches,
    places_of,
    require_named_text,
    show,
    text_matches,
    unknown_column,
)
from hdstream.formats.files.request import NO_FIELDS, Examples, Fields, Request
from hdstream.formats.paths import UNAVAILABLE, NotTextError, Step, parse_path, path_to_key, text_at, texts_at

_REMEMBERED_LAYOUTS = 256
_JSON_TYPES = {float: "a decimal number", list: "an array", dict: "an object"}


def examples_in(rows: Iterator[tuple[int, dict[str, Any]]], request: Request, unit: str) -> Examples:
    """Yields the example in each numbered object. Messages call an object by `unit`, such as "line"."""
    layouts = _Layouts(request)
    known, paths, has_others = layouts.known, _nested_paths(request), bool(request.columns.others)
    fields: Fields | None = NO_FIELDS
    for number, row in rows:
        try:
            if paths:
                row = row | layouts.reach(row, paths)
            if has_others:
                fields = request.select(layouts.others(row))
            if fields is None:
                continue
            keys = tuple(row)
            text_keys, label_key = known.get(keys) or layouts.learn(keys, f"{unit} {number}")
            text = row[text_keys[0]]
            if len(text_keys) > 1 or type(text) is not str or not text.isascii() or text == UNAVAILABLE:
                text = text_at(row, [(key,) for key in text_keys]) or ""
        except (NotTextError, RecursionError):
            raise DataError(
                f"{unit} {number}: a column holds an object or nested arrays, expected a string, an array of them or "
                "rich text; name the field inside it by its path, as in --text-column 'comments[*].body'"
            ) from None
        label = row[label_key] if label_key else ""
        label = checked(label).strip() if type(label) is str else _spelling(label, label_key, f"{unit} {number}")
        yield text, label, fields
    layouts.finish()


def _nested_paths(request: Request) -> dict[str, tuple[Step, ...]]:
    """Returns the steps of each column that the user named by a field path and not by a plain key."""
    paths, columns = {}, request.columns
    for name in filter(None, (*columns.text, *columns.others, columns.label if request.labelled else None)):
        # A name such as 'Body [html]' is no path, but may well be a key.
        with suppress(ConfigError):
            if (steps := parse_path(name)) != (name,):
                paths[name] = steps
    return paths


class _Layouts:
    """Finds the text keys and the label key for each set of keys: rows may leave keys out or spell them differently."""

    def __init__(self, request: Request) -> None:
        self.known: dict[tuple[str, ...], tuple[list[str], str]] = {}
        self._request, self._columns = request, request.columns
        self._text_keys: dict[str, str] = {}
        self._label_key = ""
        self._beside_label: set[str] = set()  # other usual names of a label, in rows that had the label's key
        self._reached: set[str] = set()
        self._unseen = dict.fromkeys(request.columns.others)
        self._keys: list[str] = []  # those of the latest row that was looked into
        self._place = ""

    def reach(self, row: dict[str, Any], paths: dict[str, tuple[Step, ...]]) -> dict[str, Any]:
        """Returns what each path leads to in the row, as if the path were a key."""
        found = {name: texts for name, steps in paths.items() if (texts := texts_at(row, steps)) is not None}
        self._reached.update(found)
        return {name: texts if len(texts) > 1 else "".join(texts) for name, texts in found.items()}

    def others(self, row: dict[str, Any]) -> dict[str, list[str]]:
        """Returns the values of the columns that fields and conditions name."""
        values, self._keys = {}, list(row)
        for name in self._columns.others:
            keys = [name] if name in row else [self._keys[at] for at in places_of(self._keys, name)]
            values[name] = (texts_at(row, keys[:1]) or []) if keys else []
            if keys:
                self._unseen.pop(name, None)
        return values

    def learn(self, keys: tuple[str, ...], place: str) -> tuple[list[str], str]:
        """Returns the text keys and the label key, or "", of a row with these keys, and remembers them in `known`."""
        self._keys, self._place = list(keys), place
        text_keys = [keys[at] for at in find_text(keys, self._columns, place)]
        self._text_keys = {fold(key): key for key in text_keys} | self._text_keys
        # A row that lacks 'text' must not fall back on its 'subject'.
        if len(text_matches(list(self._text_keys), self._columns)) < len(self._text_keys):
            raise _mixed_keys(set(self._text_keys), "text", place)
        if len(self.known) == _REMEMBERED_LAYOUTS:
            self.known.clear()
        self.known[keys] = text_keys, self._find_label(keys, place)
        return self.known[keys]

    def finish(self) -> None:
        """Checks what only the whole file can tell, and fills in the account."""
        if self._keys and self._unseen:
            raise unknown_column(next(iter(self._unseen)), self._keys)
        if self._text_keys:
            names, account = list(self._text_keys.values()), self._request.account
            require_named_text(names, self._columns, self._place)
            if self._request.labelled and not self._label_key:
                find_label(self._keys, self._columns, self._place)
            keys = [names[part[0]] for part in text_matches(names, self._columns)]
            account.text_columns = [key if key in self._reached else path_to_key(key) for key in keys]
            account.label_column = self._label_key

    def _find_label(self, keys: tuple[str, ...], place: str) -> str:
        if not (self._request.labelled and label_matches(keys, self._columns)):
            return ""
        key = keys[find_label(keys, self._columns, place)[0]]
        self._label_key = self._label_key or key
        if fold(key) == fold(self._label_key):
            self._beside_label.update(each for each in keys if label_matches([each], self._columns))
            return key
        if key in self._beside_label:  # a row that lacks 'label' must not fall back on its 'category'
            return ""
        raise _mixed_keys({fold(key), fold(self._label_key)}, "label", place)


def _spelling(label: object, key: str, place: str) -> str:
    """Returns the text of a label that is an integer, a boolean or null. Raises DataError for any other type."""
    if label is None or isinstance(label, int):
        return text_at(label, [()]) or ""
    if label != label or label == []:  # pandas writes NaN for a missing value
        return ""
    raise DataError(
        f"{place}: {show([key])} holds {_JSON_TYPES[type(label)]}, expected a string, an integer or a boolean; "
        "write it as one string, or name the one inside it by its path"
    )


def _mixed_keys(keys: set[str], role: str, place: str) -> DataError:
    return DataError(
        f"{place}: this row and earlier ones keep the {role} under different keys ({show(sorted(keys))}); "
        f"use the same key in every row, or choose with --{role}-column"
    )
