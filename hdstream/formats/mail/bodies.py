"""Undoes a mail body's packing for transport: multiparts, transfer encodings, charsets and soft line breaks."""

import binascii
import re
import string

from hdstream.formats.mail.headers import decoded

MAX_PARTS = 100

_DECLARATION_BYTES = 4096
_META_CHARSET = re.compile(rb"""<meta[^<>]{0,200}?charset\s*+=["'\s]*+([\w-]++)""", re.IGNORECASE)
_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_FOOTER = re.compile(rb"\n[-_]{2}")  # a mailing list appends its own, whatever the encoding
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++\n")


def parts_of(body: bytes, boundary: str) -> list[bytes]:
    """Returns the first `MAX_PARTS` parts of a multipart body."""
    if not boundary:
        return []
    delimiter = b"\n--" + boundary.rstrip().encode("latin-1")
    parts: list[list[bytes]] = []
    for piece in (b"\n" + body).split(delimiter, 10 * MAX_PARTS)[1:]:
        rest_of_line, _, content = piece.partition(b"\n")
        if rest_of_line.rstrip() == b"--":
            break
        if not rest_of_line.strip():
            parts.append([content])
        elif parts:  # the boundary of an inner part may start with this one
            parts[-1].append(piece)
    return [delimiter.join(pieces) for pieces in parts[:MAX_PARTS]]


def transfer_decoded(body: bytes, encoding: str) -> bytes:
    """Returns the content of a body. `encoding` is its Content-Transfer-Encoding header, as it is."""
    encoding = encoding.lower().lstrip(" \t\n\"'")
    if encoding.startswith("quoted"):
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=\n", body))
    if not encoding.startswith("base64"):
        return body
    # Some senders pad every line, and a mail that was cut short may end in the middle of a group.
    runs = _FOOTER.split(body, 1)[0].translate(None, _NOT_BASE64).split(b"=")
    return b"".join([binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs if run])


def markup_of(content: bytes, charset: str) -> str:
    """Returns an HTML part as a string, in the charset that the part declares, or else the page."""
    if not charset and (declared := _META_CHARSET.search(content, 0, _DECLARATION_BYTES)):
        charset = declared[1].decode().lower().replace("utf-16", "utf-8")  # the page could not say so in UTF-16
    return decoded(content, charset)


def plain_text_of(content: bytes, parameters: dict[str, str]) -> str:
    text = decoded(content, parameters.get("charset", ""))
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if parameters.get("format", "").lower() == "flowed" and " \n" in text:
        text = _unflowed(text, parameters.get("delsp", "").lower() == "yes")
    return text.strip()


def _unflowed(text: str, deletes_spaces: bool) -> str:
    """Joins each line that ends in a space to the next one of its depth of quoting, as RFC 3676 says."""
    pieces: list[str] = []
    flowing_depth = None
    for line in text.split("\n"):
        content = line.lstrip(">")
        depth, content = len(line) - len(content), content.removeprefix(" ")
        if depth != flowing_depth:
            pieces.append(f"\n{line[:depth]} " if depth else "\n")
        flowing_depth = depth if content.endswith(" ") and content != "-- " else None
        pieces.append(content[:-1] if deletes_spaces and flowing_depth is not None else content)
    return "".join(pieces)
