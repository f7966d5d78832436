"""Gives the text that a reader of an HTML page sees, in time and memory linear in the page's length."""

from typing import NamedTuple

import numpy as np

from hdstream.formats.html.css import StyleSheet
from hdstream.formats.html.elements import COLUMNS, KEEPS_LINES, elements_of, unescaped
from hdstream.formats.html.layout import lay_out
from hdstream.formats.html.scanner import END, KIND, SIGNATURE_END, START, STYLE_SHEET, scan

MAX_STYLE_BYTES = 200_000

_SIGNATURE_END = bytes([SIGNATURE_END])


class Page(NamedTuple):
    """What shows of a page."""

    text: str  # a line for each block
    links: str  # the address of each link, a line each
    hidden_bytes: int  # how much text is there and does not show


def read_page(markup: str, *, keep_lines: bool = False) -> Page:
    """Reads HTML. With `keep_lines`, a line break in the source is one in the text too."""
    source = markup.encode(errors="ignore")
    data = np.frombuffer(source, np.uint8)
    tokens, signatures = scan(data)
    names, sheet = signatures.tobytes().split(_SIGNATURE_END)[:-1], None
    if b"style" in names:  # its closing tag
        spans = tokens[tokens[:, KIND] == STYLE_SHEET][:, [START, END]].tolist()
        rules = b"".join([source[start:end] for start, end in spans])[:MAX_STYLE_BYTES]
        sheet = StyleSheet(rules.lower().decode(errors="ignore"))
    elements = np.frombuffer(elements_of(names, sheet), np.int64).reshape(-1, COLUMNS)
    text, links, hidden_bytes = lay_out(data, tokens, elements, KEEPS_LINES if keep_lines else 0)
    return Page(unescaped(text.tobytes().decode()), unescaped(links.tobytes().decode()), hidden_bytes)
