"""The default model, on the texts and lessons that hurt users of similar tools."""

import hashlib
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdstream import HdstreamError, Model, Thresholds
from hdstream.model.encoding.characters import character_table
from hdstream.model.learning import prototypes

BILLING = "I was charged twice on my credit card, please send a corrected invoice"


def accuracy(model, texts, labels):
    return np.mean(np.array(model.predict(texts)) == labels)


@pytest.mark.parametrize(
    "spelling",
    [
        BILLING + "\n",
        BILLING + "\r\n",
        BILLING.replace(", ", ",\r\n\r\n"),
        "\ufeff  " + BILLING.upper(),
        BILLING.replace("ar", "a\u2062r").replace("in", "i\u200bn"),
        "\u200b" * 10_000 + BILLING,
        BILLING.translate({point: point + 0xFEE0 for point in range(0x21, 0x7F)}),
        BILLING + "\ud83d",
    ],
)
def test_another_spelling_gets_the_same_decision(model, spelling):
    assert model.classify([spelling]).confidences == model.classify([BILLING]).confidences


def test_composed_and_decomposed_accents_are_one_text():
    model = Model().learn(["caf\u00e9 \u30ac\u30b9", "cafe\u0301 \uff76\uff9e\uff7d"], ["first", "second"])
    assert model.predict(["CAF\u00c9 \u30ac\u30b9"]) == ["second"]


def test_texts_with_nothing_to_go_on_get_a_reason(model):
    texts = ["", " \n", "?!...", "zzqx vvk", "1234567890", "Volcanoes erupt when magma rises"]
    decisions = model.classify(texts)
    assert decisions.reasons == ["empty"] * 3 + ["unfamiliar"] * 3
    assert max(decisions.confidences) < 0.6


def test_a_text_between_two_classes_is_ambiguous():
    model = Model().fit([f"{word} {n}" for word in ("invoice", "parcel") for n in range(5)], ["a"] * 5 + ["b"] * 5)
    assert model.classify(["an invoice parcel"]).reasons == ["ambiguous"]


def test_a_training_text_keeps_its_commonest_label_with_a_finite_confidence():
    model = Model().fit(["thanks"] * 3 + ["win money"], ["ham", "ham", "spam", "spam"])
    decisions = model.classify(["Thanks"])
    assert (decisions.labels, decisions.confidences, decisions.reasons) == (["ham"], [1], [None])


def test_a_class_outnumbered_100_to_1_is_still_found(tickets):
    rng = random.Random(0)
    ham = [text for text, label in zip(*tickets[:2], strict=True) if label != "spam"]
    spam = [text for text, label in zip(*tickets[:2], strict=True) if label == "spam"][:30]
    many = [f"{rng.choice(ham)} {rng.choice(ham)}" for _ in range(3000 - len(ham))] + ham
    model = Model().fit(many + spam, ["ham"] * 3000 + ["spam"] * 30)
    found, is_spam = np.array(model.predict(tickets[2])) == "spam", np.array(tickets[3]) == "spam"
    assert found[is_spam].mean() > 0.7
    assert found[~is_spam].mean() < 0.02


@pytest.mark.parametrize("first_letter", [0x0E01, 0x3042, 0x4E00], ids=["Thai", "kana", "ideographs"])
def test_text_without_spaces_is_level_with_a_character_svm(tickets, first_letter):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def unspaced(text):
        if first_letter == 0x4E00:  # two ideographs a word
            digests = [hashlib.sha256(word.strip(".,?!").encode()).digest() for word in text.lower().split()]
            return "".join(chr(first_letter + 4 * byte + at) for each in digests for at, byte in enumerate(each[:2]))
        return text.lower().translate({ord("a") + n: first_letter + n for n in range(26)} | {ord(" "): None})

    train, test = ([unspaced(text) for text in texts] for texts in tickets[::2])
    svm = make_pipeline(TfidfVectorizer(analyzer="char", ngram_range=(2, 5), sublinear_tf=True), LinearSVC())
    assert (
        accuracy(Model().fit(train, tickets[1]), test, tickets[3])
        > svm.fit(train, tickets[1]).score(test, tickets[3]) - 0.02
    )


def test_spam_padded_with_ordinary_words_does_not_hurt_ham(model, tickets):
    rng, before = random.Random(0), accuracy(model, *tickets[2:])
    words = " ".join(text for text, label in zip(*tickets[:2], strict=True) if label != "spam").split()
    model.learn([f"cheap pills {' '.join(rng.choices(words, k=2000))}" for _ in range(20)], ["spam"] * 20)
    assert accuracy(model, *tickets[2:]) >= before - 0.01


def test_a_text_follows_its_latest_correction(model):
    assert model.classify([BILLING]).confidences[0] > 0.9
    assert model.learn([BILLING], ["spam"]).predict([BILLING.lower()]) == ["spam"]
    assert model.learn([BILLING, "refund please"], ["account", "returns"]).predict([BILLING, "refund please"]) == [
        "account",
        "returns",
    ]


def test_texts_that_new_settings_cannot_tell_apart_are_retrained_as_one_with_the_latest_label():
    old = Model().learn(["<b>pay the bill</b>", "where is it", "<i>pay the bill</i>"], ["a", "b", "c"])
    new = old.retrained(strip_html=True)
    assert (new.summary().examples, new.labels) == ({"b": 1, "c": 1}, ["a", "b", "c"])
    assert new.remembers(["PAY the bill", "pay"]) == [True, False]
    assert old.summary().examples == {"a": 1, "b": 1, "c": 1}


def test_lessons_sorted_by_class_teach_as_well(tickets):
    labels, texts = zip(*sorted(zip(tickets[1], tickets[0], strict=True)), strict=True)
    assert accuracy(Model().learn(texts, labels), *tickets[2:]) > 0.9


def test_a_new_class_of_ten_is_found_and_the_old_ones_hold(tickets):
    def only(part, new):
        return zip(*[pair for pair in zip(*part, strict=True) if (pair[1] == "returns") == new], strict=True)

    model = Model().fit(*only(tickets[:2], False))
    before = accuracy(model, *only(tickets[2:], False))
    model.learn(*(column[:10] for column in only(tickets[:2], True)))
    assert accuracy(model, *only(tickets[2:], True)) > 0.65
    assert accuracy(model, *only(tickets[2:], False)) > before - 0.02


def test_feedback_of_mistakes_alone_does_not_sink_confidence(tickets):
    rng = random.Random(0)
    model = Model().fit(*tickets[:2])
    before = np.mean(model.classify(tickets[2]).confidences)
    for number in range(300):
        text = f"topic{number // 2} subject{number // 2} case{number}"
        model.learn([text], [rng.choice([label for label in model.labels if label != model.predict([text])[0]])])
    assert np.mean(model.classify(tickets[2]).confidences) > before - 0.05


def test_thresholds_apply_overall_by_label_or_by_precision(model, tickets):
    def abstaining(**thresholds):
        decisions = model.classify(tickets[2], Thresholds(**thresholds))
        return [
            label for label, reason in zip(decisions.labels, decisions.reasons, strict=True) if reason == "ambiguous"
        ]

    assert not abstaining(min_confidence=0)
    assert set(abstaining(min_confidence=0, per_label={"spam": 1})) == {"spam"}
    assert len(abstaining(target_precision=0.99)) > len(abstaining(target_precision=0.7))


def test_a_chosen_share_of_the_least_familiar_texts_is_set_aside(model, tickets):
    reasons = model.classify(tickets[2], Thresholds(unfamiliar_share=0.3)).reasons
    assert 0.1 < reasons.count("unfamiliar") / len(reasons) < 0.4


def test_memory_and_dimension_stay_within_their_bounds(tickets, monkeypatch, tmp_path):
    monkeypatch.setattr(prototypes, "MAX_CELLS", 8 * 5000)
    whole = Model(memory_bytes=100_000).learn(*tickets[:2])
    single = Model(memory_bytes=100_000)
    for text, label in zip(*tickets[:2], strict=True):
        single.learn([text], [label])
    assert whole.checksum == single.checksum
    assert whole._shared.state.memory.used_bytes <= 100_000
    assert whole._shared.state.stages[0].prototypes.row_count <= 5000
    assert accuracy(whole, *tickets[2:]) > 0.85
    whole.learn([f"text {n}" for n in range(20)], [f"label {n}" for n in range(20)]).save(tmp_path / "folded.hds")
    assert Model.load(tmp_path / "folded.hds").predict(tickets[2]) == whole.predict(tickets[2])


def test_each_batch_sees_one_state_while_another_thread_teaches(model):
    teacher = threading.Thread(target=lambda: [model.learn([BILLING], [label]) for label in ["spam", "account"] * 300])
    teacher.start()
    while teacher.is_alive():
        assert len(set(model.predict([BILLING] * 3000))) == 1
    teacher.join()


def test_html_and_quotes_are_stripped_alike_wherever_a_text_enters(tickets, tmp_path):
    Model(strip_html=True, strip_quotes=True).fit([f"<p>{text}</p>" for text in tickets[0]], tickets[1]).save(
        tmp_path / "m.hds"
    )
    model = Model.load(tmp_path / "m.hds")
    dressed = [f"<div><b>{BILLING}</b><style>spam</style></div>", f"{BILLING}\n> win a free prize now"]
    assert model.classify(dressed).confidences == model.classify([BILLING]).confidences * 2
    assert model.learn(dressed[:1], ["spam"]).predict(dressed[1:]) == ["spam"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.text(st.characters(), max_size=30).map(lambda text: text * random.Random(text).choice([1, 400])), max_size=4
    )
)
def test_any_text_can_be_learned_and_classified(texts):
    model = Model(word_ngrams=[1, 2, 3, 4], char_ngrams=[2, 3, 4, 5], stemmer="english").learn(["a", "b"], ["a", "b"])
    learnable = [text for text, reason in zip(texts, model.classify(texts).reasons, strict=True) if reason != "empty"]
    decisions = model.learn(learnable, ["c"] * len(learnable)).classify([*texts, "\ufdfa\u3316" * 3000, "!a" * 5000])
    assert all(0 <= confidence <= 1 for confidence in decisions.confidences)
    assert set(model.predict(learnable)) <= {"c"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict("one text"), "expected a list"),
        (lambda model: model.predict(["a", None]), "found NoneType"),
        (lambda model: model.learn(["a", "b"], ["x"]), "2 texts and 1 labels"),
        (lambda model: model.learn(["a", "b"], ["x", " "]), "blank"),
        (lambda model: model.learn(["a", "b"], ["x", ["y"]]), "found list"),
        (lambda model: model.learn(["a"], ["x" * 1001]), "limit is 1,000"),
        (lambda model: model.learn(["a"] * 5000, map(str, range(5000))), "4,096 labels"),
        (lambda model: model.fit(["?"], ["x"]), "nothing to learn"),
        (lambda _: Model(algebr="map"), "did you mean 'algebra'"),
        (lambda _: Model(word_ngrams=[9]), "word_ngrams"),
        (lambda _: Model(stemmer="klingon"), "choose from"),
        (lambda _: Model(device="tpu"), "expected 'auto'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(model, call, message):
    before = model.to_bytes()
    with pytest.raises(HdstreamError, match=message):
        call(model)
    assert model.to_bytes() == before


@pytest.mark.parametrize(("fold", "expected"), [(False, "dd571a74a064bc97"), (True, "28e01f3d33afde8c")])
def test_a_character_table_never_changes(fold, expected):
    digest = hashlib.sha256(b"".join(part.astype("<u4").tobytes() for part in character_table(fold)))
    assert digest.hexdigest()[:16] == expected


def test_the_default_path_imports_no_torch(model_file):
    code = (
        f"import hdstream, sys; hdstream.Model.load({str(model_file)!r}).predict(['a']); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_a_loaded_model_keeps_its_declared_labels_through_a_new_fit(tickets):
    first = Model(labels={"gifts": "wrapping paper and ribbons", "spam": None}).fit(*tickets[:2])
    refitted = Model.from_bytes(first.to_bytes()).fit(["pay the bill"], ["billing"])
    assert refitted.labels == ["gifts", "spam", "billing"]
    assert refitted.predict(["ribbons"]) == ["gifts"]


def test_a_label_whose_accents_are_encoded_in_two_ways_is_one_label():
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    model = Model().fit(["one", "two", "three"], [composed, decomposed, "tea"]).learn(["four"], [decomposed])
    assert model.summary().examples == {composed: 3, "tea": 1}
