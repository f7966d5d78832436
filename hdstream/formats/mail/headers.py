"""Splits a mail or a part of one into its headers and its body, however the headers are broken."""

import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.utils import decode_params
from urllib.parse import unquote_to_bytes

import webencodings

MAX_HEADER_CHARACTERS = 10_000  # the standard library takes quadratic time over encoded words
MAX_HEADERS = 200

Headers = dict[str, str]  # by name in lower case; the values are the header's bytes as Latin-1

_NAME = r"[!-9;-~]++[ \t]*+:"
_FIRST_LINE = re.compile(rf"{_NAME}|>?From ".encode())
_STRAY_LINE = re.compile(rf"\n(?![ \t]|{_NAME})".encode())
_NEEDED = re.compile(
    r"\n(subject|from|re(?:ceived|ply-to)|list-id|content-(?:type|disposition|transfer-encoding))[ \t]*+:"
    r"(.*+(?:\n[ \t].*+)*+)",
    re.IGNORECASE | re.ASCII,
)
_USUAL = re.compile(
    rb"\n(?:subject|from|to|date|received|message-id|mime-version|content-[a-z-]++)[ \t]*+:", re.IGNORECASE
)
_WORD = r"=\?[^?\s]++\?[bBqQ]\?[^?]*+\?="
_ENCODED_WORDS = re.compile(rf"{_WORD}(?:\s*+{_WORD})*+")
_PARAMETER = re.compile(r'[;\s]([\w*-]++)\s*+=\s*+(?:"((?:[^"\\]++|\\.)*+)"?|([^;\s]*+))')


def split(raw: bytes) -> tuple[Headers, list[str], bytes]:
    """Returns the first of each header that is needed, all the `Received` headers, and the raw body."""
    if not _FIRST_LINE.match(raw):
        return {}, [], raw.removeprefix(b"\n")
    end = _next_stray_line(raw, 0)
    if not raw.startswith(b"\n\n", end):
        # A line that is no header starts the body, unless it is a header's broken-off end, with more headers after it.
        blank = raw.find(b"\n\n", end)
        later = _USUAL.finditer(raw, end, len(raw) if blank < 0 else blank)
        end = _next_stray_line(raw, max((usual.start() for usual in later), default=end))
    block, body_start = "\n" + raw[:end].decode("latin-1"), end + 1 + raw.startswith(b"\n\n", end)
    headers, relays = {}, []
    for name, value in reversed(_NEEDED.findall(block)[:MAX_HEADERS]):
        if (name := name.lower()) == "received":
            relays.append(value[:MAX_HEADER_CHARACTERS])
        else:
            headers[name] = value[:MAX_HEADER_CHARACTERS]
    return headers, relays, raw[body_start:]


def header_text(value: str) -> str:
    """Returns a header as one line of text. Its bytes outside encoded words are UTF-8."""
    if not value.isascii():
        value = decoded(value.encode("latin-1"), "utf-8")
    if "=?" in value:
        value = _ENCODED_WORDS.sub(_decoded_words, value)
    return " ".join(value.split())


def parameters(value: str) -> dict[str, str]:
    """Returns the parameters of a header such as Content-Type, by name in lower case, in the header's own Latin-1."""
    if "=" not in value:
        return {}
    found = {name.lower(): quoted or bare for name, quoted, bare in reversed(_PARAMETER.findall(value))}
    if "*" in value:  # RFC 2231 continues a value over several parameters, and gives it a charset
        with suppress(TypeError, ValueError):  # under clashing or absurd numbers
            for name, joined in decode_params([("", ""), *found.items()])[1:]:
                if isinstance(joined, tuple):
                    content = unquote_to_bytes(joined[2].strip('"').encode("latin-1"))
                    found[name] = decoded(content, joined[0] or "").encode().decode("latin-1")
                else:
                    found[name] = joined.strip('"')
    return found


def decoded(content: bytes, charset: str) -> str:
    """Returns the bytes as a browser reads them under that charset's name. An unknown name stands for UTF-8."""
    text: str = webencodings.decode(content, webencodings.lookup(charset) or webencodings.UTF8)[0]
    return text


def _next_stray_line(raw: bytes, start: int) -> int:
    """Returns where the line break is before the next line that is blank or no header, or else the mail's length."""
    stray = _STRAY_LINE.search(raw, start)
    return stray.start() if stray else len(raw)


def _decoded_words(words: re.Match[str]) -> str:
    with suppress(HeaderParseError, UnicodeError):
        return "".join(
            word if isinstance(word, str) else decoded(word, (charset or "").partition("*")[0])
            for word, charset in decode_header(words[0])
        )
    return words[0]
