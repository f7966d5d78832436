"""Decodes JSON and MessagePack as programs really write them, so that only a field that is read can spoil a record."""

import codecs
import json
from typing import Any

import msgpack
import msgspec

MARK_BAD_BYTES = "hdstream-mark"  # the name of an error handler, which puts a mark that `checked` finds

_MARK = "\udfff\udfff\ud800"
_UNCHECKED_BYTES = 2048
_LONGEST_INTEGER = 100

_strict_json = msgspec.json.Decoder().decode


def decode_json(value: bytes | str) -> Any:
    """Returns a document, or raises ValueError or RecursionError.

    Beyond the standard, it takes what JavaScript, Python and .NET write: half a surrogate pair, NaN and Infinity,
    numbers of any size, raw control characters, a byte-order mark, UTF-16, and a buffer's trailing NULs.
    """
    try:
        return _strict_json(value)
    except (msgspec.DecodeError, ValueError):
        source = value if isinstance(value, str) else value.decode(json.detect_encoding(value), MARK_BAD_BYTES)
        return _lenient_json(source.removeprefix("\ufeff").rstrip("\0"))


def decode_msgpack(value: bytes) -> Any:
    """Returns a document whose maps have only their keys of text, or raises ValueError."""
    _check_whole(value)
    return msgpack.unpackb(
        value,
        strict_map_key=False,
        object_pairs_hook=_map,
        unicode_errors=MARK_BAD_BYTES,
        timestamp=1,
        ext_hook=_extension,
    )


def decode_usual_msgpack(value: bytes) -> Any:
    """Does what `decode_msgpack` does, faster, but raises ValueError for anything unusual."""
    if len(value) > _UNCHECKED_BYTES:
        _check_whole(value)
    return msgpack.unpackb(value)


def checked(text: str) -> str:
    """Returns a decoded string without halves of surrogate pairs. Raises ValueError if its bytes were not text."""
    if text.isascii():
        return text
    if _MARK in text:
        raise ValueError("a text is not UTF-8")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")


def _mark(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeDecodeError)
    try:
        return codecs.lookup_error("surrogatepass")(error)
    except UnicodeDecodeError:
        return _MARK, error.end


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else digits


def _check_whole(value: bytes) -> None:
    """Skips through a value first. Unpacking makes room for all that nested arrays claim, before it sees them fail."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(value) + 1)
    unpacker.feed(value)
    try:
        unpacker.skip()
    except msgpack.OutOfData:
        raise ValueError("the value is cut short") from None


def _map(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Python 2 and some other packers write every string, and so every key, as bytes."""
    keyed = ((key.decode(errors="replace") if isinstance(key, bytes) else key, value) for key, value in pairs)
    return {str(key): value for key, value in keyed if isinstance(key, str | int)}


def _extension(code: int, data: bytes) -> object:
    """JavaScript's packers write `undefined` as an extension of one zero byte."""
    return None if (code, data) == (0, b"\0") else object()


_lenient_json = json.JSONDecoder(strict=False, parse_int=_integer).decode
codecs.register_error(MARK_BAD_BYTES, _mark)
