"""Turns the values of Kafka records into text, a batch at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal

import msgspec

from hdstream.formats.documents import decode_json, decode_msgpack, decode_usual_msgpack
from hdstream.formats.paths import UNAVAILABLE, NotTextError, Step, parse_path, text_at
from hdstream.formats.records.framing import FramedDecoder, SchemaSource, SchemaUnavailableError, UnknownSchemaError

__all__ = [
    "NO_TEXT_FIELD",
    "PROBLEMS",
    "UNDECODABLE",
    "UNKNOWN_SCHEMA",
    "RecordFormat",
    "RecordReader",
    "SchemaSource",
    "SchemaUnavailableError",
]

RecordFormat = Literal["text", "json", "msgpack", "email", "avro", "protobuf", "json-schema"]

UNDECODABLE = "undecodable"
NO_TEXT_FIELD = "no-text-field"
UNKNOWN_SCHEMA = "unknown-schema"
PROBLEMS = (UNDECODABLE, NO_TEXT_FIELD, UNKNOWN_SCHEMA)

_UNREADABLE = (msgspec.DecodeError, ValueError, TypeError, RecursionError)
_VALUES_PER_SKIM = 256  # values are skimmed in groups, and one odd value sends its whole group the slow way
_DECODERS = {"json": decode_json, "msgpack": decode_msgpack}


class RecordReader:
    """Reads the text out of record values of one format.

    `paths` are the fields that hold the text, which the formats "text" and "email" do not use. `schemas` is needed only
    for the formats of a schema registry.
    """

    def __init__(self, record_format: RecordFormat, paths: Sequence[str], schemas: SchemaSource | None = None) -> None:
        self._paths = [parse_path(path) for path in paths]
        self._skim: Callable[[Sequence[bytes]], list[str]] | None = None
        self._read_one: Callable[[bytes], str] = self._read_document
        if record_format == "text":
            self._skim, self._read_one = _decode_all, bytes.decode
        elif record_format == "email":
            from hdstream.formats.mail.message import read_mail

            self._read_one = lambda value: read_mail(value).text
            self._read_one(b"Content-Type: text/html\n\n")  # compiles the kernels now, and not in the middle of a batch
        elif record_format in _DECODERS:
            self._decode: Callable[[bytes], object] = _DECODERS[record_format]
            self._skim = _field_skimmer(record_format, self._paths)
        else:
            self._decode = FramedDecoder(record_format, schemas).decode

    def read(self, values: Sequence[bytes]) -> tuple[list[str], dict[int, str]]:
        """Returns each value's text and, keyed by row, which of PROBLEMS some values have. Their text is empty.

        Raises `SchemaUnavailableError` while the registry gives no answer; the same values can then be read again.
        """
        texts: list[str] = []
        problems = {}
        for start in range(0, len(values), _VALUES_PER_SKIM):
            texts += self._skimmed(values[start : start + _VALUES_PER_SKIM])
        if not all(texts):
            for row in [row for row, text in enumerate(texts) if not text]:
                value, texts[row] = values[row], ""
                try:
                    # Skimming overlooks faults in other fields. Done again alone, it keeps neighbours from mattering.
                    texts[row] = self._skimmed([value])[0] or self._read_one(value)
                except NotTextError:
                    problems[row] = NO_TEXT_FIELD
                except UnknownSchemaError:
                    problems[row] = UNKNOWN_SCHEMA
                except _UNREADABLE:
                    problems[row] = UNDECODABLE
        return texts, problems

    def _skimmed(self, values: Sequence[bytes]) -> list[str]:
        """Returns the texts by the fast way, if the values are as usual. An empty text needs a closer look."""
        if self._skim:
            with suppress(*_UNREADABLE):
                return self._skim(values)
        return [""] * len(values)

    def _read_document(self, value: bytes) -> str:
        text = text_at(self._decode(value), self._paths)
        if text is None:
            raise NotTextError
        return text


def _decode_all(values: Sequence[bytes]) -> list[str]:
    return list(map(bytes.decode, values))


def _field_skimmer(record_format: str, paths: list[tuple[Step, ...]]) -> Callable[[Sequence[bytes]], list[str]] | None:
    """Returns a function that reads strings under plain keys without building the rest of each record.

    Returns None for other kinds of path.
    """
    keys = list(dict.fromkeys(step for steps in paths for step in steps if isinstance(step, str)))
    plain = all(
        isinstance(step, str) and step.isprintable() and not {*step} & {*'\\"'} for steps in paths for step in steps
    )
    if not (paths and plain) or any(steps[:end] in paths for steps in paths for end in range(len(steps))):
        return None
    names: dict[Any, str] = {key: f"field_{place}" for place, key in enumerate(keys)}

    def shape(below: list[tuple[Step, ...]]) -> Any:
        fields = []
        for key in dict.fromkeys(str(steps[0]) for steps in below):
            inner = [steps[1:] for steps in below if steps[0] == key and steps[1:]]
            if inner:
                kind = default = shape(inner)
            else:
                kind, default = str | None, str
            fields.append((names[key], kind, msgspec.field(default_factory=default, name=key)))
        return msgspec.defstruct("Fields", fields, gc=False)

    record = shape(paths)
    decode = msgspec.json.Decoder(record).decode
    getters = [attrgetter(".".join(names[key] for key in steps)) for steps in paths]

    def skim(values: Sequence[bytes]) -> list[str]:
        if record_format == "json":
            records = list(map(decode, values))
        else:
            records = msgspec.convert(list(map(decode_usual_msgpack, values)), list[record])  # type: ignore[valid-type]
        columns = [list(map(getter, records)) for getter in getters]
        for column in columns:
            if UNAVAILABLE in column:
                column[:] = ["" if text == UNAVAILABLE else text for text in column]
        if len(columns) == 1:
            return columns[0]  # a null is as false as an empty text, and `read` replaces both
        if not all(map(all, columns)):
            return ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]
        return list(map("\n".join, zip(*columns, strict=True)))

    return skim
