"""A file on disk as blocks of whole lines, so that the work done once a row stays small."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from hdstream.errors import DataError

MAX_ROW_CHARACTERS = 16_000_000
_BLOCK_CHARACTERS = 1 << 16
_SAVE_AS_UTF8 = "save it as UTF-8 (in Excel: 'CSV UTF-8') or, if it is gzipped, end its name in .gz"


def read_blocks(path: Path, gzipped: bool, on_progress: Callable[[int], None] | None) -> Iterator[str]:
    """Every line break comes out as "\\n", so a file saved on Windows gives the same texts."""
    try:
        disk = path.open("rb")
    except OSError as error:
        raise DataError(f"cannot be opened ({error.strerror}); give the path of a readable file") from None
    with disk, io.TextIOWrapper(gzip.GzipFile(fileobj=disk) if gzipped else disk, encoding="utf-8-sig") as file:
        line = 1
        while block := _read_block(file, line):
            if on_progress and disk.seekable():
                on_progress(disk.tell())
            yield block
            line += block.count("\n")


def row_too_long(line: int) -> DataError:
    return DataError(
        f"line {line}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters; "
        "shorten it, close any open quote, and write one example a row (not one JSON array)"
    )


def _read_block(file: io.TextIOBase, line: int) -> str:
    try:
        block = file.read(_BLOCK_CHARACTERS) + file.readline(MAX_ROW_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise DataError(f"is not UTF-8 text (byte {byte:#04x}, at or after line {line}); {_SAVE_AS_UTF8}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(
            "is named .gz but is cut short, damaged or not gzip; copy it again or, if it is plain text, drop the .gz"
        ) from None
    except OSError as error:
        raise DataError(f"cannot be read ({error.strerror}); check the disk and try again") from None
    # UTF-16 with no byte-order mark decodes without an error, into a NUL beside each letter.
    if line == 1 and "\0" in block[:2]:
        raise DataError(f"is not UTF-8 text (it starts with a NUL, as UTF-16 does); {_SAVE_AS_UTF8}")
    before, _, last = block.removesuffix("\n").rpartition("\n")
    if len(last) > MAX_ROW_CHARACTERS:
        raise row_too_long(line + block.count("\n", 0, len(before) + 1))
    return block
