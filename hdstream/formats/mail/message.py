"""Turns a raw MIME message into text and fields. Any bytes give a text, since real mail breaks every rule."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import NamedTuple

from hdstream.formats.html.visible import read_page
from hdstream.formats.mail import bodies
from hdstream.formats.mail.fields import distinct, link_domains, sender_fields
from hdstream.formats.mail.headers import Headers, header_text, parameters, split
from hdstream.formats.quotes import forwarded

MAX_NESTING = 10

_TYPE = re.compile(r"""[\s"']*+([\w.+-]{1,80}/[\w.+-]{1,80})""", re.ASCII)
_ENCLOSED_TYPES = ("message/rfc822", "message/global")
_PGP_START, _PGP_END = "-----BEGIN PGP MESSAGE-----", "-----END PGP MESSAGE-----"
_WORD = re.compile(r"[^\W\d_]{4,}")
_COMPARED_CHARACTERS, _FEWEST_COMPARED_WORDS = 200, 5
_FEWEST_HIDDEN_BYTES = 20


class Mail(NamedTuple):
    """A mail as its recipient sees it."""

    text: str  # the subject, a line break and the body; empty if the mail is encrypted
    fields: dict[str, str | list[str]]
    enclosed: list["Mail"]  # the mails that were attached to it, whose texts are part of its own


class _Part(NamedTuple):
    kind: str
    parameters: dict[str, str]
    headers: Headers
    body: bytes


def read_mail(raw: bytes) -> Mail:
    return _Reader(iter(range(bodies.MAX_PARTS))).mail(raw, 0)


def read_report(raw: bytes) -> list[Mail]:
    """Returns the mails that a person reports by passing them on, or else the mail itself."""
    mail = read_mail(raw)
    if mail.enclosed:
        return mail.enclosed
    inline = forwarded(mail.text)
    return [Mail(inline, {"link_domains": link_domains(inline)}, []) if inline else mail]


class _Reader:
    """Reads one mail, and gathers what its parts say about it.

    Each inner part uses up one item of the `allowance`, which the mails enclosed in it share.
    """

    def __init__(self, allowance: Iterator[int]) -> None:
        self._allowance = allowance
        self._lists: dict[str, list[str]] = {}
        self._flags: dict[str, str] = {}
        self._links: list[str] = []
        self._enclosed: list[Mail] = []
        self._has_body = False

    def mail(self, raw: bytes, depth: int) -> Mail:
        if b"\r" in raw:
            raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        headers, received, body = split(raw.removeprefix(BOM_UTF8).lstrip(b"\n"))
        text = self._text(_part(headers, body), depth)
        if _PGP_START in text:
            text = self._without_ciphertext(text)
        fields = sender_fields(headers, received)
        if domains := link_domains("\n".join([*self._links, text])):
            fields["link_domains"] = domains
        for name, values in self._lists.items():
            fields[name] = distinct(values)
        fields |= self._flags
        # A subject alone must not decide for a message that cannot be read, and an empty text goes to review.
        text = "" if "encrypted" in self._flags else _joined([header_text(headers.get("subject", "")), text])
        return Mail(text, fields, self._enclosed)

    def _text(self, part: _Part, depth: int) -> str:
        """Returns the text of one part and those inside it."""
        kind, disposition = part.kind, part.headers.get("content-disposition", "")
        if depth > MAX_NESTING:
            return ""
        if kind == "multipart/encrypted" or (kind.endswith("pkcs7-mime") and not self._has_body):
            self._flags["encrypted"] = "true"
            return ""
        if kind.startswith("multipart/") and (parts := self._inner_parts(part)):
            return self._multipart_text(part, parts, depth + 1)
        name = (disposition and parameters(disposition).get("filename")) or part.parameters.get("name", "")
        name, disposition = name and header_text(name).lower(), disposition.lstrip().lower()
        if kind in _ENCLOSED_TYPES or name.endswith(".eml"):
            self._enclosed.append(_Reader(self._allowance).mail(_content(part), depth + 1))
            self._note_attachment(kind, name)
            return self._enclosed[-1].text
        is_attached = disposition.startswith("attachment") or (name and self._has_body and not disposition)
        if is_attached or not kind.startswith(("text/plain", "text/html", "multipart/")):
            self._note_attachment(kind, name)
            return ""
        text = self._page_text(part) if kind == "text/html" else bodies.plain_text_of(_content(part), part.parameters)
        self._has_body |= bool(text)
        return text

    def _inner_parts(self, part: _Part) -> list[_Part]:
        usual = "message/rfc822" if part.kind == "multipart/digest" else "text/plain"
        raws = zip(bodies.parts_of(part.body, part.parameters.get("boundary", "")), self._allowance, strict=False)
        return [_part(headers, body, usual) for headers, _, body in (split(raw) for raw, _ in raws)]

    def _multipart_text(self, whole: _Part, parts: list[_Part], depth: int) -> str:
        if whole.kind == "multipart/alternative":
            return self._alternative_text(parts, depth)
        texts: list[str] = []
        for part in parts:
            if whole.kind == "multipart/related" and any(texts):  # the rest are what the first page refers to
                self._note_attachment(part.kind, header_text(part.parameters.get("name", "")).lower())
            else:
                texts.append(self._text(part, depth))
        if whole.kind == "multipart/report" and whole.parameters.get("report-type", "").lower() != "feedback-report":
            self._enclosed.clear()  # a bounce is about its own delivery, and reports no mail
        return _joined(texts)

    def _alternative_text(self, parts: list[_Part], depth: int) -> str:
        """Returns the alternative that a mail program shows: the last with HTML, or else the last with plain text."""
        filled = [part for part in parts if part.body and not part.body.isspace()]
        plain = [part for part in filled if part.kind == "text/plain"]
        rich = [part for part in filled if part.kind.startswith(("text/html", "multipart/"))]
        if not (rich or plain):
            return ""
        text = self._text((rich or plain)[-1], depth)
        if rich and plain and _disagrees(plain[-1], text):
            self._flags["parts_disagree"] = "true"
        return text

    def _page_text(self, part: _Part) -> str:
        page = read_page(bodies.markup_of(_content(part), part.parameters.get("charset", "")))
        self._links.append(page.links)
        if page.hidden_bytes >= _FEWEST_HIDDEN_BYTES:
            self._flags["hidden_text"] = "true"
        return page.text

    def _note_attachment(self, kind: str, name: str) -> None:
        self._lists.setdefault("attachment_types", []).append(kind)
        if name:
            self._lists.setdefault("attachment_names", []).append(name)

    def _without_ciphertext(self, text: str) -> str:
        before, *blocks = text.split(_PGP_START)
        if not before.strip():
            self._flags["encrypted"] = "true"
        return "".join([before, *(block.partition(_PGP_END)[2] for block in blocks)]).strip()


def _part(headers: Headers, body: bytes, usual_kind: str = "text/plain") -> _Part:
    declared = headers.get("content-type", "")
    kind = _TYPE.match(declared)
    return _Part(kind[1].lower() if kind else usual_kind, parameters(declared), headers, body)


def _content(part: _Part) -> bytes:
    return bodies.transfer_decoded(part.body, part.headers.get("content-transfer-encoding", ""))


def _disagrees(plain: _Part, shown: str) -> bool:
    """Tells whether most of the words that open the plain part are missing from the text that shows."""
    opening = bodies.plain_text_of(
        _content(plain._replace(body=plain.body[: 4 * _COMPARED_CHARACTERS])), plain.parameters
    )
    found = [word in shown for word in _WORD.findall(opening, 0, _COMPARED_CHARACTERS)]
    return len(found) >= _FEWEST_COMPARED_WORDS and 3 * sum(found) < len(found)


def _joined(texts: list[str]) -> str:
    return "\n".join(filter(None, texts))
