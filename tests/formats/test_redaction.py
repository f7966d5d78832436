import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdstream import Model
from hdstream.formats.redaction import redact
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.settings import Settings

ALL = ("email", "phone", "card", "iban")
PERSONAL = {
    "email": ["bo.o'neil+shop@mail.example.org", "jörg@müller.example", "4111111111111111@example.org"],
    "card": [
        *("4111111111111111", "4111 1111 1111 1111", "5500-0000-0000-0004", "3782 822463 10005", "4222222222222"),
        *("4111\u00a01111\u00a01111\u00a01111", "４１１１１１１１１１１１１１１１", "4111.1111.1111.1111"),
    ],
    "iban": ["DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432", "nl91 abna 0417 1643 00"],
    "phone": [
        "+44 20 7946 0000",
        "(202) 555-0143",
        "020 7946 0000",
        "+12025550143",
        "01.99.00.12.34",
        "+49 (0)30 901820",
    ],
}


@pytest.mark.parametrize(("kind", "value"), [(kind, value) for kind, values in PERSONAL.items() for value in values])
@pytest.mark.parametrize("sentence", ["{}", "It is {}, thanks", "Use {} for 12 of them.", "号码{}。", "(mine:{})"])
def test_personal_data_becomes_a_placeholder(kind, value, sentence):
    text = sentence.format(value)
    assert redact(text, [kind]) == redact(text, ALL) == sentence.format(f"[{kind}]")
    assert redact(text, []) == text


def test_a_phone_number_is_found_after_a_date():
    assert redact("5.5.2026 09:15 020 7946 0000", ALL) == "5.5.2026 09:15 [phone]"


def test_a_card_is_found_among_other_numbers():
    assert redact("no 123 4111 1111 1111 1111 12/29 5500000000000004 1", ["card"]) == "no 123 [card] 12/29 [card] 1"
    assert redact("4111 1111\r\n1111 1111", ALL) == "[card]"
    assert redact("for 12 4111111111111111", ["card"]) == "for 12 [card]"


@pytest.mark.parametrize(
    "text",
    [
        "order 4111111111111112",
        "ratio 0.4111111111111111",
        "hash a4111111111111111f",
        "on 2026-05-05 09:15:00 or 05.05.2026",
        "host 192.168.10.254, version 10.2.1",
        "paid 1.250.000 or 12345.678 in 2019-2026",
        "ticket #1234567890 and INC0012345678 and 1234567",
        "DE89 is no account and neither is this",
        "@bo said so",
        "1 234 567,00 EUR, open 9.00-17.00",
    ],
)
def test_other_numbers_stay(text):
    assert redact(text, ALL) == text


PIECES = st.sampled_from([*(each for values in PERSONAL.values() for each in values), *" -.1a語", "word " * 3])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(PIECES, max_size=5).map("".join), max_size=4))
def test_the_fast_search_for_cards_misses_none(texts):
    assert Encoder(Settings()).clean(texts) == [redact(text, ["card"]) for text in texts]


@pytest.mark.timeout(30)
@pytest.mark.parametrize("piece", ["1", "1 ", "4111 ", "a", "a@", "a'", "(", "de89 ", "1.", "@a."])
def test_a_hostile_text_is_quick(piece):
    assert redact("@" + piece * (300_000 // len(piece)), ALL)


def test_a_new_model_neither_stores_nor_tells_apart_card_numbers(tickets):
    texts = [f"Charged twice on {card}" for card in PERSONAL["card"][:3]]
    model = Model().fit([*tickets[0], texts[0]], [*tickets[1], "billing"]).learn([texts[1] + " again"], ["billing"])
    assert b"4111" not in model.to_bytes()
    assert model.classify(texts).confidences == [1, 1, 1]
    assert "4111" not in repr(model.explain(texts[0]))

    kept = Model(redact=[]).fit([*tickets[0], texts[0]], [*tickets[1], "billing"])
    assert b"4111111111111111" in kept.retrained().to_bytes()
    assert b"4111111111111111" not in kept.retrained(redact=["card"]).to_bytes()
