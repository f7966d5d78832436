import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdstream.formats.cleaning import clean
from hdstream.formats.quotes import forwarded, strip_quotes

ATTRIBUTIONS = [
    "Desk <desk@example.com> ezt írta (időpont: 2026. máj. 5., K, 9:15):",
    "Wiadomość napisana przez Desk <desk@example.com> w dniu 05.05.2026, o godz. 09:15:",
    "On Tue, 5 May 2026 at 09:15, Desk <desk@example.com> wrote:",
    "On Tue, May 5, 2026 at 9:15 AM The Desk <\ndesk@example.com> wrote:",
    "On Tue, May 5, 2026 at 9:15 AM The Desk <desk@example.com>\nwrote:",
    "Am 05.05.2026 um 09:15 schrieb Desk <desk@example.com>:",
    "Desk <desk@example.com> schrieb am Di., 5. Mai 2026, 09:15:",
    "Le mar. 5 mai 2026 à 09:15, Desk <desk@example.com> a écrit\u00a0:",
    "El mar, 5 may 2026 a las 9:15, Desk (<desk@example.com>) escribió:",
    "Em ter., 5 de mai. de 2026 às 09:15, Desk <desk@example.com> escreveu:",
    "Il giorno mar 5 mag 2026 alle ore 09:15 Desk <desk@example.com> ha scritto:",
    "Op 5 mei 2026 om 09:15 heeft Desk <desk@example.com> het volgende geschreven:",
    "Den tis 5 maj 2026 kl 09:15 skrev Desk <desk@example.com>:",
    "wt., 5 maj 2026 o 09:15 Desk <desk@example.com> napisał(a):",
    "ti 5.5.2026 klo 9.15 Desk (desk@example.com) kirjoitti:",
    "вт, 5 мая 2026 г. в 09:15, Desk <desk@example.com>:",
]
HEADERS = [
    f"{sender}: Desk <desk@example.com>\n{sent}: 5 May 2026 09:15\n{to}: Bo\n{subject}: Late"
    for sender, sent, to, subject in map(
        str.split,
        [
            "From Sent To Subject",
            "From Date To Subject",
            "Von Gesendet An Betreff",
            "De Envoyé À Objet",
            "De Enviado Para Asunto",
            "Da Inviato A Oggetto",
            "Van Verzonden Aan Onderwerp",
            "Från Skickat Till Ämne",
            "Od Wysłano Do Temat",
            "От Отправлено Кому Тема",
        ],
    )
]
REPLIES = [
    *(f"Thanks\n\n{line}\n\n> Old\n>> Older" for line in ATTRIBUTIONS),
    *(f"{line}\n> Old\n\nThanks" for line in ATTRIBUTIONS),
    *(f"Thanks\r\n\r\n{line}\r\nOld" for line in ATTRIBUTIONS),
    *(f"Thanks\n\n{block}\n\nOld" for block in HEADERS),
    "Thanks\n\n> Old\n>> Older\n",
    "----- Original Message -----\nFrom: Ann\n\n> Old\n\nThanks",
    f"{HEADERS[0]}\n\n> Old\n\nThanks",
    "Thanks\n----- Original Message -----\nOld",
    "Thanks\n-----Message d'origine-----\nOld",
    "Thanks\n________________________________\nFrom: Ann\nSent: Monday\nTo: Bo\n\nOld",
    "Thanks\n\n*From:* Desk\n[mailto:desk@example.com]\n*Sent:* Monday\n*To:* Bo\n*Subject:* Late\n\nOld",
    '<div>Thanks</div><div class="gmail_quote"><div>On Tue, 5 May 2026 at 09:15, Desk &lt;<a href="x">'
    'desk@example.com</a>&gt; wrote:<br></div><blockquote class="gmail_quote"><p>Old</p>Older</blockquote></div>',
    '<blockquote type="cite"><div>On 5 May 2026, at 09:15, Desk wrote:</div><div>Old</div></blockquote>Thanks',
    "<div>On 5 May 2026, at 09:15, Desk wrote:</div><blockquote>Old</blockquote><div>Thanks</div>",
    "<p>Thanks</p><hr><div><b>De :</b> Desk\n&lt;desk@example.com&gt;<br><b>Envoyé :</b> mardi\n5 mai"
    "<br><b>À :</b> Bo<br><b>Objet :</b> Late</div><p>Old</p>",
]


@pytest.mark.parametrize("reply", REPLIES)
def test_a_reply_loses_what_it_quotes(reply):
    assert clean(reply, html=True, quotes=True) == "Thanks"
    assert clean(reply, html=False, quotes=False) == reply


FORWARDS = [
    f"Late\n{HEADERS[0]}\n\nIt never came",
    f"Late (fwd)\nFor you\n\n{HEADERS[0]}\n\nIt never came",
    *(
        f"{prefix}: Late\nFor you\n\n{HEADERS[0]}\n\nIt never came"
        for prefix in ("FW", "[EXT] Fwd", "EXTERNAL: FW", "***SPAM*** FW: RE", "WG", "TR", "RV")
    ),
    f"For you\n\n---------- Forwarded message ---------\n{HEADERS[1]}\n\nIt never came",
    f"Für dich\n\n-------- Weitergeleitete Nachricht --------\n{HEADERS[2]}\n\nIt never came",
    "For you\n\nBegin forwarded message:\n\n> " + f"{HEADERS[1]}\n\nIt never came".replace("\n", "\n> "),
    "For you\n\n> " + f"Begin forwarded message:\n\n{HEADERS[1]}\n\nIt never came".replace("\n", "\n> "),
]


@pytest.mark.parametrize("text", FORWARDS)
def test_a_forward_stays_whole_and_a_report_is_what_it_forwards(text):
    assert strip_quotes(text) == text
    assert forwarded(text) == "Late\nIt never came"


@pytest.mark.parametrize(
    "text",
    [
        "> All quote\n",
        "RE: Late\n-----Original Message-----\nWhich order?\nOrder 17",
        f"Hi\n{ATTRIBUTIONS[0]}\n| Which order?\n\nOrder 17",
        "Look\n\nDate: 9 June\nFrom: bo@example.org\nTo: Al\nSubject: Late\n\nIt never came",
        "Hi\nOn the form I wrote:\nrefund\n",
        "Hi\nOn 3 May your agent wrote:\nWe will refund you.\nNothing came.",
        "My ticket\nFrom: Oslo\nDate: 9 June\nTo: Rome\nThe seat was taken.",
        "My parcel\nVon: Ulm\nGesendet: 9. Juni\nAn: Bern\nEs ist weg.",
        "New message from the form\nFrom: bo@example.org\nDate: 9 June\nSubject: Late\n\nIt never came",
        "The limit\n>50 seats fail\nand\n>>> import seats\nraises",
        "I ran this:\n> npm install\n> error EACCES\nWhy?",
        f"RE: Late\nMy comments in red.\n\n{HEADERS[0]}\n\nWhich order? Order 17",
        f"RE: Late\nZie mijn antwoorden hieronder.\n\n{HEADERS[0]}\n\nWhich order? Order 17",
        f"RE: Late\nSee my answers below.\n\n{HEADERS[0]}\n\nWhich order? Order 17",
    ],
)
def test_a_senders_own_words_stay(text):
    assert strip_quotes(text) == text
    assert forwarded(text) is None


def test_a_report_leaves_out_the_reporters_words_whatever_its_subject():
    apple = "Begin forwarded message:\n\n> " + f"{HEADERS[1]}\n\nWin".replace("\n", "\n> ")
    assert forwarded(f"Spam?\nIs it?\n{HEADERS[0]}\n\nWin") == forwarded(f"Spam?\n{apple}\n\nBo") == "Late\nWin"
    assert strip_quotes(f"RE: FW: Late\nThanks\n\n{HEADERS[0]}\n\nOld") == "RE: FW: Late\nThanks"


def test_only_a_citation_in_html_is_a_quote():
    page = "<p>It says:</p><blockquote>Card declined</blockquote>"
    assert clean(page, html=True, quotes=True) == "It says:\nCard declined"


OWN_LINES = st.sampled_from(
    ["Hello", "On 3 May 2026 I paid", "From: Oslo", "Date: 9 June", "I wrote:", "2 items", "--", ""]
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(OWN_LINES, max_size=5), st.sampled_from(ATTRIBUTIONS), st.lists(OWN_LINES, max_size=5))
def test_the_words_around_a_quote_stay(above, attribution, below):
    kept = strip_quotes("\n".join(["Re: Late", *above, attribution, "> Old", *below]))
    assert kept.split() == " ".join(["Re: Late", *above, *below]).split()


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "piece", [" ", "\n", "-", "On 1\n", "On 1 wrote:\n>", "On 1 wrote:\n\n", "From:\n", ">1\n", "[a]", "see in "]
)
def test_a_hostile_text_is_quick(piece):
    text = "wrote: > " + piece * (300_000 // len(piece)) + f"\n{HEADERS[0]}"
    assert strip_quotes(text)
    assert forwarded(f"Fwd: Late\n{text}") == "Late"
