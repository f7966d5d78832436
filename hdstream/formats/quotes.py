"""Tells a sender's own words, and what they forward, from the history that their mail program quotes.

When in doubt, text stays. The libraries for this job cut at any `From:` line, and so lose forwards and travel details.
"""

import re
from itertools import dropwhile
from typing import NamedTuple

from hdstream.formats import quote_words as words

_LONGEST_LINE = 400  # a longer one is no header or attribution
_HEADER_LINES, _NEARBY_LINES = 16, 6

_HEADER = re.compile(
    rf"[\s*]*+(?:(?P<sender>{words.FROM})|(?P<sent>{words.SENT})|(?P<date>{words.DATE})|(?P<to>{words.TO})|"
    rf"(?P<subject>{words.SUBJECT})|(?P<other>b?cc|reply-to|importance))[\s*]*+:[\s*]*+",
    re.IGNORECASE,
)
_RULE = re.compile(r"\s*+(?:_{10,}+|-{10,}+)\s*+")
_ORIGINAL = re.compile(rf"\s*+-{{2,}}+ ?(?:{words.ORIGINAL_MESSAGE}) ?--", re.IGNORECASE)
_FORWARD = re.compile(
    rf"[\s>]*+(?:-{{2,}}+ ?(?:{words.FORWARDED_MESSAGE})\b|(?:{words.FORWARDED_MESSAGE})\s?:\s*+$)", re.IGNORECASE
)
# A gateway may put a tag before a subject's prefix. Of several prefixes, the first tells what the mail is.
_PREFIX = re.compile(
    rf"\s*+(?:.{{0,60}}?(?<!\w)(?=\w\w))??(?:(?P<reply>{words.REPLY_PREFIX})|(?P<forward>{words.FORWARD_PREFIX}))\s?:|"
    r"(?P<suffix>.{0,200}\(fwd\))",
    re.IGNORECASE,
)
_REPLY_SUBJECT = re.compile(rf"(?:{words.REPLY_PREFIX})\s?:.*", re.IGNORECASE)
_POINTS_BELOW = re.compile(rf"\b(?:{words.POINTING_BELOW})\b", re.IGNORECASE)
_QUOTED = re.compile(r"[ \t]*+>")
_NOT_QUOTED = re.compile(r"[ \t]*+>(?:[=\d]|>> )")  # ">50 users", and Python's prompt

_WROTE = re.compile(rf"\b(?:{words.WROTE})", re.IGNORECASE)
_OPENING = re.compile(
    rf"\s*+(?:(?:{words.ATTRIBUTION_OPENER}) .{{0,30}}\d|(?:\w{{2,4}}[.,]{{0,2}} )?\d)", re.IGNORECASE
)
_NAME_FIRST = re.compile(rf"\s*+(?:[^\s.!?]++\s){{1,5}}(?:<[^<>]++>\s)?(?:{words.WROTE})", re.IGNORECASE)
_YEAR = re.compile(r"\b(?:19|20)\d\d\b|\b\d\d?[./]\d\d?[./]\d\d\b")
_TIME = re.compile(r"\b\d\d?[:.h]\d\d\b")


class _Headers(NamedTuple):
    """An earlier message's headers, as a mail program writes them into the text."""

    subject: str
    end: int  # the line after them


def strip_quotes(text: str) -> str:
    """Returns the text without the earlier messages that it quotes.

    A forward stays whole, and so does a text that is nothing but a quote.
    """
    if not (">" in text or ":" in text or "--" in text) or _kind_of(text) == "forward":
        return text
    lines, row = text.split("\n"), 0
    own: list[str] = []
    while row < len(lines):
        if _FORWARD.match(lines[row]):
            own += lines[row:]
            break
        attribution_end, headers_end = _after_attribution(lines, row), _after_headers(lines, row, own)
        below = max(attribution_end, headers_end)
        end = _after_quote(lines, below, is_attributed=below > row)
        if end > below and (below > row or not _introduces_paste(own)):
            row = end
        elif headers_end > row or (attribution_end > row and _starts_unmarked_history(lines, row, below)):
            above = "\n".join(own).strip()
            if _POINTS_BELOW.search(above) or _REPLY_SUBJECT.fullmatch(above):  # the answer is somewhere in the history
                own += lines[row:]
            break
        else:
            end = max(_after_marked_lines(lines, row), row + 1)
            own += lines[row:end]
            row = end
    return text if len(own) == len(lines) else "\n".join(own).strip() or text


def forwarded(text: str) -> str | None:
    """Returns the subject and the body of the mail that a mail's text forwards, or None if it forwards none."""
    lines = text.split("\n")
    marker = next((row for row, line in enumerate(lines) if _FORWARD.match(line)), None)
    kind = _kind_of(text)
    if marker is None and kind == "reply":
        return None
    is_announced = marker is not None or kind == "forward"
    lines = list(dropwhile(lambda line: not line.strip(), lines[(marker or 0) + 1 :]))
    if quoted := _after_marked_lines(lines, 0):
        lines = [line.lstrip().removeprefix(">").removeprefix(" ") for line in lines[:quoted]]
    headers = next(
        filter(None, (_headers_at(lines, row, is_announced=is_announced) for row in range(len(lines)))), None
    )
    return headers and "\n".join([headers.subject, "\n".join(lines[headers.end :]).strip()]).strip()


def _kind_of(text: str) -> str | None:
    """Returns "reply" or "forward" if the text starts with the subject of one."""
    found = _PREFIX.match(text)
    return found and ("reply" if found["reply"] else "forward")


def _introduces_paste(own: list[str]) -> bool:
    """Tells whether the sender's last words are such as "I ran this:", which makes the marked lines theirs."""
    last = own[-1].strip() if own else ""
    return last.endswith(":") and not (_WROTE.search(last) or _YEAR.search(last) or "@" in last or _kind_of(last))


def _after_attribution(lines: list[str], row: int) -> int:
    """Returns the line after an "On ... wrote:" that starts at this one and may be wrapped, or else `row`."""
    for end in range(row + 1, min(row + 3, len(lines)) + 1):
        last = lines[end - 1].strip()
        if not last or len(last) > _LONGEST_LINE or _QUOTED.match(lines[row]):
            break
        if (
            end > row + 1 and _YEAR.search(last) and (_OPENING.match(last) or _YEAR.search(lines[row]))
        ):  # then the attribution starts there
            break
        if last.endswith(":"):
            said = " ".join(lines[row:end])
            if _OPENING.match(said) and (end == row + 1 or (_YEAR.search(lines[row]) and _TIME.search(said))):
                return end if _WROTE.search(said) or (last.endswith(">:") and "@" in said) else row
            is_whole = end == row + 1 or _WROTE.search(lines[row])
            return end if is_whole and _NAME_FIRST.match(said) and ("@" in said or _YEAR.search(said)) else row
    return row


def _after_marked_lines(lines: list[str], row: int) -> int:
    while row < len(lines) and _QUOTED.match(lines[row]):
        row += 1
    return row


def _after_quote(lines: list[str], row: int, *, is_attributed: bool) -> int:
    """Returns the line after a quote marked with ">" that starts at this one, or else `row`."""
    first = row
    while is_attributed and first < len(lines) and not lines[first].strip():
        first += 1
    end = _after_marked_lines(lines, first)
    if end == first or (not is_attributed and all(map(_NOT_QUOTED.match, lines[first:end]))):
        return row
    if not is_attributed and any(map(_FORWARD.match, lines[first : first + 3])):
        return row
    return end


def _starts_unmarked_history(lines: list[str], row: int, below: int) -> bool:
    """Tells whether all below an attribution is the earlier message. A marked quote may have answers in it."""
    said, nearby = " ".join(lines[row:below]), [line.strip() for line in lines[below : below + _NEARBY_LINES]]
    if not ("@" in said or (_YEAR.search(said) and _TIME.search(said))):
        return False
    return next(filter(None, nearby), "")[:1].isalpha() and not any(map(_QUOTED.match, nearby))


def _after_headers(lines: list[str], row: int, own: list[str]) -> int:
    """Returns the line after the headers of an earlier message that start at this one, or else `row`."""
    is_announced = bool(_ORIGINAL.match(lines[row]))
    has_rule = is_announced or bool(_RULE.fullmatch(lines[row]))
    headers = _headers_at(lines, row + has_rule, is_announced=has_rule)
    if headers is None:
        end = row + is_announced
        while is_announced and end < len(lines) and _HEADER.match(lines[end]):
            end += 1
        return end
    if headers.subject and len(own) < _HEADER_LINES:
        above = "\n".join(own).strip()
        if "\n" not in above and above.endswith(headers.subject):  # only the mail's own subject, so it was passed on
            return row
    return headers.end


def _headers_at(lines: list[str], row: int, *, is_announced: bool) -> _Headers | None:
    """Returns the headers that start at this line. Fewer will do if a rule has announced them."""
    if row >= len(lines) or not _HEADER.match(lines[row]):
        return None
    found: dict[str | None, str] = {}
    end = row
    for at in range(row, min(row + _HEADER_LINES, len(lines))):
        if header := _HEADER.match(lines[at]):
            if header.lastgroup in found and header.lastgroup != "other":
                break
            found[header.lastgroup], end = lines[at][header.end() :].strip(), at + 1
        elif at - end >= 2 or (not lines[at].strip() and "subject" in found):
            break
    if "sender" not in found or not found.keys() & {"sent", "date"}:
        return None
    if is_announced:
        is_complete = bool(found.keys() & {"to", "subject"}) and ("sent" in found or "subject" in found)
    else:
        is_addressed = "sent" in found or ("to" in found and "@" in found["sender"])
        is_pasted = next(iter(found)) != "sender" or (row > 0 and _HEADER.match(lines[row - 1]))  # in another order
        is_complete = "subject" in found and is_addressed and not is_pasted
    return _Headers(found.get("subject", ""), end) if is_complete else None
