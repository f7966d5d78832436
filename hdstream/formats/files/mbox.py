"""Reads mail on disk: an mbox, labelled by its name, or one message in an .eml file."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from io import TextIOWrapper
from itertools import chain, pairwise
from pathlib import Path

from hdstream.errors import DataError
from hdstream.formats.files.blocks import opened
from hdstream.formats.files.request import Examples, Request

MAX_MAIL_BYTES = 64 << 20

_BOM = BOM_UTF8.decode("latin-1")
# Thunderbird only marks a mail that was deleted or moved, such as spam that has left the inbox.
_DELETED, _STATUS_BYTES = re.compile(rb"^X-Mozilla-Status: [0-9a-f]{3}[89a-f]$", re.IGNORECASE | re.MULTILINE), 300
_ESCAPED_FROM = re.compile(r">+From ")
_DATED_ENVELOPE = re.compile(
    r'From (?:\S*+|"[^"]*+"\S*+|\S++ at \S++) ++[A-Z][a-z]{2} [A-Z][a-z]{2} ++\d\d?\b(?:\s*+$| \d)'
)
_ENVELOPE = re.compile(r"From (?:\s*+$|-\s|MAILER-DAEMON|\S*@|\S++ .*\d\d:\d\d)")
_MAIL_HEADER = re.compile(
    r"(?:return-path|received|delivered-to|from|to|subject|date|message-id|mime-version|(?:x|content)-[\w-]++):",
    re.IGNORECASE,
)


def read_mbox(path: Path, request: Request) -> Examples:
    label = Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem.strip()
    if not label and request.labelled:
        raise DataError("has a blank name, expected the label, as in spam.mbox; rename it")
    # Latin-1 hands each byte through unchanged, while the wrapper finds line ends of every kind.
    with opened(path, request.on_progress) as (stream, report), TextIOWrapper(stream, "latin-1") as file:
        for mail in _mails(iter(partial(file.readline, MAX_MAIL_BYTES + 1), "")):
            report()
            if not _DELETED.search(mail, 0, _STATUS_BYTES):
                yield from _examples(bytes(mail), label, request)


def read_eml(path: Path, request: Request) -> Examples:
    if request.labelled:
        raise DataError("is one mail, which has no label; put it in a folder for its label and name the folder above")
    with opened(path, None) as (stream, _):
        mail = stream.read(MAX_MAIL_BYTES + 1)
    if len(mail) > MAX_MAIL_BYTES:
        raise _too_large()
    yield from _examples(mail, "", request)


def _mails(lines: Iterator[str]) -> Iterator[bytearray]:
    """Splits an mbox at its envelope lines. Not every program escapes a line of a body that starts with "From "."""
    mail: bytearray | None = None
    for line, following in pairwise(chain(lines, [""])):
        if line.startswith(("From ", _BOM + "From ")) and (
            mail is None or _is_envelope(line.removeprefix(_BOM), following)
        ):
            if mail is not None:
                yield mail
            mail = bytearray()
        elif mail is not None:
            mail += (line[1:] if _ESCAPED_FROM.match(line) else line).encode("latin-1")
            if len(mail) > MAX_MAIL_BYTES:
                raise _too_large()
        elif line.removeprefix(_BOM).strip():
            raise DataError("does not start with a 'From ' line, as an mbox does; if it is one mail, name it .eml")
    if mail is not None:
        yield mail


def _is_envelope(line: str, following: str) -> bool:
    return bool(_DATED_ENVELOPE.match(line) or (_ENVELOPE.match(line) and _MAIL_HEADER.match(following)))


def _examples(raw: bytes, label: str, request: Request) -> Examples:
    from hdstream.formats.mail.message import read_mail, read_report

    mails = read_report(raw) if request.columns.mails_are_reports else [read_mail(raw)]
    return ((mail.text, label, mail.fields) for mail in mails)


def _too_large() -> DataError:
    return DataError(f"holds a mail over the limit of {MAX_MAIL_BYTES:,} bytes; remove that mail or its attachments")
