from base64 import b64encode
from email.header import Header
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdstream.formats.cleaning import strip_html
from hdstream.formats.mail.message import read_mail, read_report
from hdstream.formats.quotes import strip_quotes
from hdstream.formats.records.reader import RecordReader


def text_of(mail):
    (text,), problems = RecordReader("email", []).read([mail])
    assert not problems
    return text


def multipart(kind, *parts, boundary=b"b"):
    head = b'Content-Type: multipart/%s;\n boundary="%s"\n\nPreamble' % (kind, boundary)
    return head + b"".join(b"\n--%s\n%s" % (boundary, part) for part in parts) + b"\n--%s--\nEpilogue" % boundary


@pytest.mark.parametrize("transfer", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize(("charset", "words"), [("utf-8", "请求 é"), ("koi8-r", "Привет"), ("iso-2022-jp", "返金")])
def test_a_mail_is_its_subject_and_body_without_attachments(transfer, charset, words):
    mail, subject = EmailMessage(), " ".join(["Re:", *[words] * 12])
    mail.set_content(f"{words}\nThanks", charset=charset, cte=transfer)
    mail.add_alternative(f"<p>{words}</p><p>Thanks</p>", subtype="html")
    mail.add_attachment("A log", filename="log.txt")
    raw = f"Subject: {Header(subject, charset).encode()}\n".encode() + bytes(mail)
    assert text_of(raw) == text_of(raw.replace(b"\n", b"\r\n")) == f"{subject}\n{words}\nThanks"


HTML = b"Content-Type: text/html\n\n"
ARMOUR = b"-----BEGIN PGP MESSAGE-----\n\nhQEMA1x\n-----END PGP MESSAGE-----"
MAILS = {
    "HTML only": (HTML + b"<style>p{}</style><p>Fish &amp; <b>ch</b>ips</p>Now", "Fish & chips\nNow"),
    "tags in plain text": (b"Subject: Hi\n\nUse <p> or <title>, not </b>", "Hi\nUse <p> or <title>, not </b>"),
    "decoy": (multipart(b"alternative", b"\n" + b"Lunch? " * 99, HTML + b"Pills"), "Pills"),
    "decoy last": (multipart(b"alternative", HTML + b"Pills", b"\nLunch?"), "Pills"),
    "blank page": (multipart(b"alternative", b"\nLunch?", HTML + b" "), "Lunch?"),
    "only an image": (multipart(b"alternative", b"\nLunch?", HTML + b'<img alt="Pills">'), "Pills"),
    "invitation": (multipart(b"alternative", b"\nLunch?", b"Content-Type: text/calendar\n\nBEGIN"), "Lunch?"),
    "unused related page": (multipart(b"related", HTML + b"Pills", HTML + b"Lunch?"), "Pills"),
    "named body": (multipart(b"mixed", *[b"Content-Type: text/plain; name=a.txt\n\nOne"] * 2), "One"),
    "broken-off header": (
        b"X-Scan: clean,\nscore 1\nSubject : Hi\nContent-Transfer-Encoding:\n BASE64 (x)\n\nWW8=",
        "Hi\nYo",
    ),
    "no blank line": (b"Subject: Hi\nDear all\nNote: this\n\nBye", "Hi\nDear all\nNote: this\n\nBye"),
    "padded lines": (b"Content-Transfer-Encoding: base64\n\nWW8=\nWW8=\nW\n___\nFooter", "YoYo"),
    "padded soft break": (b"Content-Transfer-Encoding: quoted-printable\n\nre= \nfund", "refund"),
    "flowed": (b"Content-Type: text/plain; format=flowed\n\n> a \n> b \nc \n d\n-- \ne", "> a b \nc d\n-- \ne"),
    "flowed words": (b"Content-Type: text/plain; Format=Flowed; DelSp=Yes\n\nre \nfund  \nme", "refund me"),
    "long subject": (b"Subject: " + b"\n =?utf-8?q?=D0=B4=D0=B0?=" * 200, "да" * 200),
    "continued boundary": (b'Content-Type: multipart/mixed; boundary*0="a"; boundary*1=b\n\n--ab\n\nHi\n--ab--', "Hi"),
    "ciphertext among words": (b"\nThe log:\n" + ARMOUR + b"\nThanks", "The log:\n\nThanks"),
    **{
        name: (f"Content-Type: text/plain; charset={name}\n\n{words}".encode(codec), words)
        for name, codec, words in [
            ("Shift_JIS", "cp932", "②髙"),
            ("x-sjis", "cp932", "返品"),
            ("Windows-31J", "cp932", "返品"),
            ("x-gbk", "gbk", "退货"),
            ("GB2312", "gbk", "退貨"),
            ("ks_c_5601-1987", "cp949", "똠"),
            ("us-ascii", "cp1252", "€5"),
        ]
    },
    "charset in the page": (HTML + '<meta charset="koi8-r">Привет'.encode("koi8-r"), "Привет"),
    "wider charset": (b"Subject: \xc3\xa9\nContent-Type: text/plain; charset=latin1\n\n\x805", "é\n€5"),
    "unknown charset": (b"Content-Type: text/plain; charset=base64\n\nHi \xff", "Hi \ufffd"),
    "raw subject": ("Subject: Åsa =?utf-8?q?=C3?=\n =?utf-8?q?=A9?= x".encode(), "Åsa é x"),
    "stub": (multipart(b"alternative", b"\nUse HTML", HTML + b"The whole of the offer"), "The whole of the offer"),
    "inner boundary": (multipart(b"mixed", multipart(b"mixed", b"\nOne", boundary=b"b2"), b"\nTwo"), "One\nTwo"),
    "forwarded": (multipart(b"mixed", b"\nSee", b"Content-Type: message/rfc822\n\nTo: a\n\nThis"), "See\nThis"),
    "no parts": (b"Content-Type: multipart/mixed; boundary=b\n\nHello", "Hello"),
    "only an attachment": (multipart(b"mixed", b"Content-Type: application/pdf\n\n%PDF"), ""),
    "no headers": (b"Just words\n", "Just words"),
    "envelope line": (b"From me Mon Jan 1\nSUBJECT: Hi\n\nNote: this", "Hi\nNote: this"),
    "many parts": (multipart(b"mixed", *[b"\nx"] * 150), "\n".join("x" * 100)),
}


@pytest.mark.parametrize("name", MAILS)
def test_untidy_mail_is_readable(name):
    mail, text = MAILS[name]
    assert text_of(mail) == text


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"", b"Content-Type: message/rfc822\n\n"),
        (b"", b"Content-Type: multipart/mixed; boundary=b\n\n--b\n"),
        (b"Subject: ", b"=?a?q?"),
        (b'Content-Type: text/plain; a="', b";"),
        (b"Content-Type: text/plain; charset=punycode\n\n", b"a9"),
        (b"", b"Subject: a\n"),
        (b"To: a\n", b"stray\nTo: a\n"),
        (b"From: ", b"a@"),
        (b"Content-Type: text/plain;", b"a"),
        (b"\n", b"://a"),
        (b"\n", b"www.a."),
        (b"Content-Type: text/plain; format=flowed\n\n", b"a \n"),
        (b"Content-Transfer-Encoding: base64\n\n", b"a="),
    ],
)
def test_hostile_mail_is_quick(start, piece):
    assert len(text_of(start + piece * (1_000_000 // len(piece)))) < 2_000_000


SPAM = b"From: Lotto <Win@Lotto.example>\nSubject: You won\n\nClaim it at http://www.lotto.example/a"
REPORT = b"From: bo@example.org\nSubject: Junk\n"


@pytest.mark.parametrize(
    "part",
    [
        b"Content-Type: message/rfc822\n\n" + SPAM,
        b"Content-Type: message/rfc822\nContent-Disposition: attachment\n\n" + SPAM,
        b"Content-Type: application/octet-stream; name=a.EML\nContent-Transfer-Encoding: base64\n\n"
        + b64encode(SPAM.replace(b"\n", b"\r\n")),
    ],
)
def test_an_enclosed_mail_is_read_and_is_all_that_a_report_stands_for(part):
    report = REPORT + multipart(b"mixed", b"\nPlease block", part)
    assert text_of(report) == f"Junk\nPlease block\n{text_of(SPAM)}"
    assert read_report(report) == read_report(SPAM) == [read_mail(SPAM)]


def test_a_bounce_is_no_report():
    bounce = multipart(b"report", b"\nNo such user", b"Content-Type: message/rfc822\n\n" + SPAM)
    assert read_report(bounce)[0].text.startswith("No such user")


def test_a_mail_brings_its_fields_but_no_other_filters_verdict():
    head = b"""Received: from relay.example.net (relay [192.0.2.7])\n\tby mx.example.org
Received: by local; Tue
X-Spam-Flag: YES
From: "bank@bank.example" <Bo@Phish.example>
Reply-To: pay@other.example (Pay)
List-Id: Offers <offers.example.com>
"""
    page = HTML + b'<a href="https://bank.example@evil.example/x">Log in</a><p hidden>' + b"word " * 9
    decoy = b"\nShall we have lunch together tomorrow, maybe around noon?"
    attached = b"Content-Type: application/zip\nContent-Disposition: attachment; filename*=utf-8''R%C3%A9f.ZIP\n\nPK"
    mail = head + multipart(b"mixed", multipart(b"alternative", decoy, page, boundary=b"c"), attached)
    assert read_mail(mail).text == "Log in"
    assert read_mail(mail).fields == {
        "from": "bo@phish.example",
        "from_domain": "phish.example",
        "reply_to": "pay@other.example",
        "reply_to_domain": "other.example",
        "list": "offers.example.com",
        "relays": ["relay.example.net", "192.0.2.7"],
        "link_domains": ["evil.example"],
        "attachment_types": ["application/zip"],
        "attachment_names": ["réf.zip"],
        "hidden_text": "true",
        "parts_disagree": "true",
    }


@pytest.mark.parametrize(
    "mail",
    [
        b"\n" + ARMOUR + b"\n-- \nA list's footer",
        multipart(b"encrypted", b"Content-Type: application/pgp-encrypted\n\nVersion: 1", b"\n" + ARMOUR),
        b"Content-Type: application/pkcs7-mime; smime-type=enveloped-data\n\nMIAG",
    ],
)
def test_an_encrypted_mail_is_not_decided_by_its_subject(model, mail):
    assert model.classify([text_of(b"Subject: I was charged twice\n" + mail)]).reasons == ["empty"]


PIECES = [
    *(
        b"Subject: ",
        b"=?utf-8?b?",
        b"=?\xff?q?",
        b"?=",
        b"\n",
        b"\r",
        b"\n--b\n",
        b"<p>",
        b"<script>",
        b"&#xD800;",
        b">",
    ),
    *(
        b"Content-Type: ",
        b"text/html",
        b"multipart/mixed; boundary=b",
        b"; charset",
        b"*0",
        b"*",
        b"=",
        b"utf-16",
        b"'",
    ),
    *(
        b"Content-Transfer-Encoding: base64\n",
        b"Content-Transfer-Encoding: quoted\n",
        b"From: ",
        b"@",
        b"; name*=",
        b"%",
    ),
    *(HTML, b"<style>", b"</style>", b"<td ", b"<table>", b"</b>", b"<b style=", b'"', b"{", b"}", b"<!--", b"color:"),
]


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=30).map(b"".join))
def test_any_bytes_give_a_text(raw):
    assert len(text_of(raw).encode()) <= 4 * len(raw)
    assert read_report(raw)
    text = raw.decode(errors="surrogateescape")
    strip_html(text)
    assert strip_quotes(text) or not text
