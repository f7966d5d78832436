"""Accuracy and calibration on the test splits, with default settings unless a part says otherwise."""

import random
from statistics import mean

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.common import accuracy, first_of_each, load, row, run, train_and_test
from benchmarks.word_order import word_order_corpus
from hdstream import Model, Thresholds

ALGEBRAS = ["block", "map", "bsc", "hrr", "fhrr"]


def calibration_error(decisions, labels):
    """Expected calibration error, over 15 equal bins."""
    confidences, right = decisions.confidence_array, np.array(decisions.labels) == labels
    bins = np.minimum(confidences * 15, 14).astype(int)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(labels))


def corpora(arguments):
    row("corpus", "accuracy", "routed", "right of routed", "calibration error", "the same after `learn` alone")
    scores = []
    for corpus in arguments.corpora:
        texts, labels, questions, answers = train_and_test(arguments.data, corpus)
        decisions = Model().fit(texts, labels).classify(questions)
        routed, right = decisions.reason_codes == 0, np.array(decisions.labels) == answers
        scores.append(100 * right.mean())
        errors = [
            calibration_error(each, answers) for each in (decisions, Model().learn(texts, labels).classify(questions))
        ]
        row(corpus, scores[-1], 100 * routed.mean(), 100 * right[routed].mean(), *errors)
    row("mean", mean(scores))


def online(arguments):
    texts, labels, questions, answers = train_and_test(arguments.data, "banking77")
    by_class = sorted(zip(texts, labels, strict=True), key=lambda pair: pair[1])
    row(
        "banking77 through `learn`, sorted by class",
        accuracy(Model().learn(*zip(*by_class, strict=True)).predict(questions), answers),
    )

    def only(pairs, chosen):
        return tuple(zip(*[pair for pair in zip(*pairs, strict=True) if pair[1] in chosen], strict=True))

    recalls, losses = [], []
    for seed in range(10):
        new = set(random.Random(seed).sample(sorted(set(labels)), 7))
        old_test, new_test = only((questions, answers), set(labels) - new), only((questions, answers), new)
        model = Model().fit(*only((texts, labels), set(labels) - new))
        before = accuracy(model.predict(old_test[0]), old_test[1])
        model.learn(*first_of_each(*only((texts, labels), new), 10))
        recalls.append(accuracy(model.predict(new_test[0]), new_test[1]))
        losses.append(before - accuracy(model.predict(old_test[0]), old_test[1]))
    row(
        "recall of 7 new classes of 10 examples: mean, least, most of 10 draws",
        mean(recalls),
        min(recalls),
        max(recalls),
    )
    row("points lost on the other classes", mean(losses), min(losses), max(losses))


def abstention(arguments):
    texts, labels, questions, answers = train_and_test(arguments.data, "banking77")
    decisions = Model().fit(texts, labels).classify(questions, Thresholds(target_precision=0.98))
    routed, right = decisions.reason_codes == 0, np.array(decisions.labels) == answers
    row("banking77 at target_precision 0.98: precision, routed", 100 * right[routed].mean(), 100 * routed.mean())

    texts, labels, questions, _ = train_and_test(arguments.data, "clinc150")
    model, strangers = Model().fit(texts, labels), load(arguments.data, "clinc150", "oos")[0]

    def abstained(some, thresholds):
        return 100 * (model.classify(some, thresholds).reason_codes != 0).mean()

    def at_a_tenth(make):
        return make(max(each for each in np.linspace(0, 1, 401) if abstained(questions, make(each)) <= 10))

    by_confidence, by_familiarity = (
        at_a_tenth(Thresholds),
        at_a_tenth(lambda share: Thresholds(0, unfamiliar_share=share)),
    )
    for thresholds in (Thresholds(), by_confidence, by_familiarity):
        row(
            f"clinc150 at {thresholds}: abstained in scope, out of scope",
            abstained(questions, thresholds),
            abstained(strangers, thresholds),
        )


def algebras(arguments):
    row("algebra", "banking77 accuracy", "word order macro F1")
    texts, labels, questions, answers = train_and_test(arguments.data, "banking77")
    pairs = list(zip(*word_order_corpus(0), strict=True))
    random.Random(0).shuffle(pairs)
    held_out, kept = zip(*pairs[: len(pairs) // 5], strict=True), zip(*pairs[len(pairs) // 5 :], strict=True)
    (runs, orders), kept = held_out, list(kept)
    for algebra in ALGEBRAS:
        f1 = f1_score(orders, Model(algebra=algebra).fit(*kept).predict(runs), average="macro")
        row(algebra, accuracy(Model(algebra=algebra).fit(texts, labels).predict(questions), answers), f1)


if __name__ == "__main__":
    run(__doc__, [corpora, online, abstention, algebras])
