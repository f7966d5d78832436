"""Plain text, one message a line. A line is handed on as soon as it is whole, so a pipe gets prompt answers."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path

from hdstream.errors import DataError
from hdstream.formats.blocks import MAX_ROW_CHARACTERS

_BLOCK_BYTES = 1 << 18


def read_line_file(path: Path, on_progress: Callable[[int], None]) -> Iterator[list[str]]:
    try:
        with path.open("rb") as disk:
            for lines in read_lines(gzip.GzipFile(fileobj=disk) if path.suffix.lower() == ".gz" else disk, str(path)):
                on_progress(disk.tell() if disk.seekable() else 0)
                yield lines
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(f"{path}: is named .gz but is cut short, damaged or not gzip") from None
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}); give the path of a readable file") from None


def read_lines(stream: BufferedIOBase, name: str) -> Iterator[list[str]]:
    pending, count = bytearray(), 0
    while True:
        block = stream.read1(_BLOCK_BYTES)
        end = block.rfind(b"\n")
        if len(pending) + (len(block) if end < 0 else block.find(b"\n")) > MAX_ROW_CHARACTERS:
            raise DataError(f"{name}: line {count + 1} is longer than the limit of {MAX_ROW_CHARACTERS:,} bytes")
        if end < 0 and block:
            pending += block
            continue
        if not (block or pending):
            return
        whole, pending = pending + block[: max(end, 0)], bytearray(block[end + 1 :])
        try:
            lines = whole.decode().split("\n")
        except UnicodeDecodeError as error:
            line = count + 1 + whole.count(b"\n", 0, error.start)
            raise DataError(f"{name}: line {line} is not UTF-8 text; save it as UTF-8") from None
        count += len(lines)
        yield lines
