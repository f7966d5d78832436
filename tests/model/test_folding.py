import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdstream import Model
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.settings import Settings

ENCODER = Encoder(Settings())
PLAIN = "Hey, a copy of my invoice to BETH at 10 ASAP"


def spelt(text):
    return " ".join(ENCODER.tokens([text.encode()])[0])


@pytest.mark.parametrize(
    ("letters", "replacements"),
    [
        ("aceopxyiABEHMPST", "асеорхуіАВЕНМРЅТ"),
        ("aoviABEHPT", "αονιΑΒΕΗΡΤ"),
        ("acefhimnoptvyH", "ᴀᴄᴇꜰʜɪᴍɴᴏᴘᴛᴠʏʜ"),
        ("acefimnoptvy", "ᴀᴄᴇғɪᴍɴᴏᴘᴛᴠʏ"),
        ("aceinoty", "ăçěíñøŧÿ"),
        ("aceo", "𝐚ⓒ🅔ｏ"),
    ],
)
def test_a_disguised_text_is_its_plain_form(model, letters, replacements):
    disguised = PLAIN.translate(str.maketrans(letters, replacements))
    assert spelt(disguised) == spelt(unicodedata.normalize("NFD", disguised)) == spelt(PLAIN)
    assert model.classify([disguised]).confidences == model.classify([PLAIN]).confidences


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("İPTAL ISPARTA", "iptal ısparta"),
        ("ΠΑΡΑΓΓΕΛΙΑΣ", "παραγγελίας"),
        ("الطَّـــلَب إلى", "الطلب الى"),
        ("הַזְמָנָה", "הזמנה"),
        ("бecплaтнo для вас", "бесплатно для вас"),
        ("мои\u0306 ёж", "мой еж"),
        ("ok 👍🏽 ❤️", "ok 👍 ❤"),
    ],
)
def test_spellings_of_one_word_match(one, other):
    assert ENCODER.keys([one]) == ENCODER.keys([other])
    assert len(set(Encoder(Settings(fold=False)).keys([one, other]))) == 2


@pytest.mark.parametrize("text", ["сор и оса", "мой iphone и сор", "το και", "на pdfфайл", "हिंदी", "ที่นี่"])
def test_other_scripts_stay_themselves(text):
    assert spelt(text).replace(" ", "") == text.replace(" ", "")


def test_real_cyrillic_stays_beside_a_disguised_word():
    assert spelt("please pаy now, сор для") == "please pay now , сор для"
    assert ENCODER.keys(["が"]) != ENCODER.keys(["か"])


def test_emoji_can_be_learned():
    model = Model().fit(["🎉", "🎉 🥳", "lovely 🥳", "🤬", "🤬💢", "dreadful 💢"], [*"aaabbb"])
    assert model.predict(["🥳🥳", "💢"]) == ["a", "b"]
    assert model.classify(["🎉", "?!"]).reasons == [None, "empty"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("aoуоαοий\u0306\u0301 .1ж", max_size=12))
def test_composed_and_decomposed_texts_are_one(text):
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD")]
    assert spelt(forms[0]) == spelt(forms[1])
    assert "  " not in spelt(text)
