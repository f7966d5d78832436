"""Reading mail, records and disguised text: what it costs, and what folding does to accuracy."""

import gzip
import json
import random
import string
import unicodedata
from collections import deque

import msgpack

from benchmarks.common import accuracy, load, race, row, run, timed, train_and_test
from hdstream import Model
from hdstream.formats.html import elements
from hdstream.formats.mail.message import read_mail
from hdstream.formats.records.reader import RecordReader

SMALL_CAPITALS = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ"
CYRILLIC = str.maketrans("aceijopsxyABCEHIJKMOPSTXY", "асеіјорѕхуАВСЕНІЈКМОРЅТХУ")
ACCENTS = "\u0300\u0301\u0302\u0303\u0306\u0308\u030c\u0327"


def in_cyrillic(text, chance):
    return text.translate(CYRILLIC)


def partly_in_cyrillic(text, chance):
    return "".join(each.translate(CYRILLIC) if chance.random() < 0.5 else each for each in text)


def in_small_capitals(text, chance):
    return text.translate(str.maketrans(string.ascii_letters, 2 * SMALL_CAPITALS))


def with_accents(text, chance):
    marked = (each + chance.choice(ACCENTS) if each in "aeiouycnAEIOU" else each for each in text)
    return unicodedata.normalize("NFC", "".join(marked))


def disguises(arguments):
    texts, labels, test_texts, test_labels = train_and_test(arguments.data, "sms-spam")
    spam = [text for text, label in zip(test_texts, test_labels, strict=True) if label == "spam"]
    models = [Model(fold=fold).fit(texts, labels) for fold in (True, False)]
    row("spam caught, %", "with folding", "without")
    for disguise in (None, in_cyrillic, partly_in_cyrillic, in_small_capitals, with_accents):
        chance = random.Random(0)
        written = [disguise(text, chance) for text in spam] if disguise else spam
        caught = [accuracy(model.predict(written), ["spam"] * len(spam)) for model in models]
        row(disguise.__name__ if disguise else "plain", *caught)


def folding(arguments):
    """Today's defaults, against a model that neither folds nor redacts."""
    row("corpus", "accuracy", "without", "predict, µs", "without")
    for corpus in arguments.corpora:
        texts, labels, test_texts, test_labels = train_and_test(arguments.data, corpus)
        models = [Model().fit(texts, labels), Model(fold=False, redact=[]).fit(texts, labels)]
        seconds = race({model: lambda model=model, texts=test_texts: model.predict(texts) for model in models}, 15)
        scores = [accuracy(model.predict(test_texts), test_labels) for model in models]
        row(corpus, *scores, *(seconds[model] / len(test_texts) * 1e6 for model in models))


def mail(arguments):
    """A worker remembers the HTML tags that it has met. No round profits from the tags of the mails that it times."""

    def cost(mails, earlier, rounds):
        seconds = []
        for _ in range(rounds):
            elements._remembered.cache_clear()
            deque(map(read_mail, earlier), 0)
            seconds.append(timed(lambda: deque(map(read_mail, mails), 0))[0])
        return min(seconds) / len(mails) * 1e6

    with gzip.open(arguments.data / "mail/spamassassin.jsonl.gz") as lines:
        stream = [json.loads(line)["raw"].encode("latin-1") for line in lines]
    varied = [path.read_bytes() for path in sorted(arguments.data.glob("mail/*/*.eml"))]
    texts = {read_mail(each).text for each in varied}
    others = [each for each in stream if read_mail(each).text not in texts]
    row("mails", "µs each, with fields")
    row(f"{len(varied)} varied ones, as a worker's first", cost(varied, [], 100))
    row("the same, after the others", cost(varied, others, 20))
    row(f"all {len(stream)}", cost(stream, [], 5))


def records(arguments):
    row("corpus", "JSON, µs", "MessagePack, µs")
    for corpus in ("banking77", "spamassassin"):
        documents = [{"id": at, "text": text} for at, text in enumerate(load(arguments.data, corpus, "test")[0])]
        values = {
            "json": [json.dumps(each).encode() for each in documents],
            "msgpack": list(map(msgpack.packb, documents)),
        }
        readers = {name: RecordReader(name, ["text"]) for name in values}
        seconds = race({name: lambda r=readers[name], v=values[name]: r.read(v) for name in values}, 100)
        row(corpus, *(seconds[name] / len(documents) * 1e6 for name in values))


if __name__ == "__main__":
    run(__doc__, [disguises, folding, mail, records])
