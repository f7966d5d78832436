"""Takes markup and quoted replies out of a text, in time linear in its length."""

import re

from hdstream.formats.html.visible import read_page
from hdstream.formats.quotes import strip_quotes

_BLOCKS = (
    "address|article|aside|blockquote|body|br|caption|center|dd|div|dl|dt|fieldset|figcaption|figure|footer|form|"
    "h[1-6]|head|header|hr|html|li|main|nav|ol|option|p|pre|section|table|td|th|tr|ul"
)
_KNOWN = f"{_BLOCKS}|a|b|code|em|font|i|img|script|small|span|strong|style|sub|sup|title|u"
# `List<a>` and `send your <address>` are prose: a tag is evidence if it closes, has an attribute or never closes.
_EVIDENCE = re.compile(rf"<(?:/(?:{_KNOWN})>|(?:{_KNOWN})\s++[\w:-]++\s*+=|(?:br|hr|p|li|html)\s*+/?>)", re.IGNORECASE)
_BLOCK = re.compile(rf"<(?:{_BLOCKS})[\s/>]", re.IGNORECASE)


def clean(text: str, *, html: bool, quotes: bool) -> str:
    """Returns the text without its markup if `html` is set, and without quoted replies if `quotes` is set."""
    text = strip_html(text) if html else text
    return strip_quotes(text) if quotes else text


def strip_html(text: str) -> str:
    """Returns what a browser would show of the text if it is HTML, and any other text unchanged.

    A text with only inline tags, such as a link, has no other way to break its lines, so it keeps them.
    """
    if "<" in text and _EVIDENCE.search(text):
        return read_page(text, keep_lines=not _BLOCK.search(text)).text
    return text
