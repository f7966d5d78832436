"""The Python API and the command line beside their peers, on one core, with texts that no model has seen."""

import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks.common import accuracy, load, race, row, run, timed, train_and_test, use_cores
from benchmarks.peers import FastText, VowpalWabbit, river_learn, svm
from hdstream import Model

HDSTREAM = str(Path(sys.executable).with_name("hdstream"))
FASTTEXT_CLASSIFY = """
import json, sys
from benchmarks.peers import FastText
model = FastText(0).load(sys.argv[1], json.loads(sys.argv[3]))
with open(sys.argv[2]) as lines:
    while texts := lines.readlines(1 << 20):
        labels, confidences = model.classify(texts)
        names = {label: json.dumps(label) for label in set(labels)}
        pairs = zip(labels, confidences)
        rows = [f'{{"label": {names[a]}, "confidence": {b[0]:.3f}, "reason": null}}\\n' for a, b in pairs]
        sys.stdout.write("".join(rows))
"""


def predict(arguments):
    """Before each turn, a contender refills the caches on other texts, as a running service has."""
    use_cores(1)
    row("corpus", "hdstream /s", "fastText 10", "fastText 50", "Vowpal Wabbit", "times the fastest", "µs for one alone")
    ratios = []
    for corpus in arguments.corpora:
        texts, labels, questions, _ = train_and_test(arguments.data, corpus)
        ours = Model().fit(texts, labels)
        peers = [FastText(10, 1), FastText(50, 1), VowpalWabbit(labels)]  # more epochs would not change their speed
        models = [ours, *(peer.fit(texts, labels) for peer in peers)]
        seconds = list(
            race(
                {at: partial(model.predict, questions) for at, model in enumerate(models)},
                3,
                lambda at, models=models, texts=texts: models[at].predict(texts[:2000]),
            ).values()
        )
        alone = race({0: lambda ours=ours, some=questions[:1000]: [ours.predict([text]) for text in some]})[0]
        ratios.append(min(seconds[1:]) / seconds[0])
        row(corpus, *(len(questions) / each for each in seconds), ratios[-1], alone * 1e3)
    row("geometric mean", geometric_mean(ratios))


def threads(arguments):
    use_cores(2)
    for corpus in ("banking77", "it-tickets", "spamassassin"):
        texts, labels, questions, _ = train_and_test(arguments.data, corpus)
        model, batches = Model().fit(texts, labels), [questions] * 40
        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(2) as two:
            seconds = race({pool: lambda p=pool, m=model, b=batches: list(p.map(m.predict, b)) for pool in (one, two)})
        row(corpus, "two threads over one", seconds[one] / seconds[two])


def fit(arguments):
    """fastText gets 40 epochs of dimension 50, as it needs for its best accuracy."""
    use_cores(1)
    Model().fit(["load", "kernels"], ["a", "b"])
    row("corpus", "hdstream s", "accuracy", "fastText s", "accuracy", "SVM s", "accuracy")
    for corpus in arguments.corpora:
        texts, labels, questions, answers = train_and_test(arguments.data, corpus)
        cells = []
        for model in (Model(), FastText(50, 40), svm()):
            cells += [timed(partial(model.fit, texts, labels))[0], accuracy(model.predict(questions), answers)]
        row(corpus, *cells)


def learn(arguments):
    use_cores(1)
    row("corpus", "hdstream lessons/s", "River's naive Bayes", "ratio")
    for corpus in arguments.corpora:
        pair = [column[:4000] for column in load(arguments.data, corpus, "train")]
        seconds = race({"ours": lambda pair=pair: Model().learn(*pair), "river": partial(river_learn, *pair)}, 2)
        row(corpus, *(len(pair[0]) / each for each in seconds.values()), seconds["river"] / seconds["ours"])


def commands(arguments):
    use_cores(1)
    texts, labels, questions, _ = train_and_test(arguments.data, "banking77")
    with tempfile.TemporaryDirectory() as name:
        ours, theirs, lines = (f"{name}/{each}" for each in ("model.hds", "model.bin", "lines.txt"))
        Model().fit(texts, labels).save(ours)
        FastText(10).fit(texts, labels).save(theirs)
        Path(lines).write_text("".join(" ".join(questions[at % len(questions)].split()) + "\n" for at in range(10**6)))
        call = partial(subprocess.run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        peer = [sys.executable, "-c", FASTTEXT_CLASSIFY, theirs, lines, json.dumps(sorted(set(labels)))]
        contenders = {
            "--help": partial(call, [HDSTREAM, "--help"]),
            "classify, one text": partial(call, [HDSTREAM, "classify", ours], input=b"my card has not come"),
            "classify, a million lines": partial(call, [HDSTREAM, "classify", ours, lines]),
            "fastText (dimension 10), the same": partial(call, peer),
        }
        for command, seconds in race(contenders, 3).items():
            row(command, seconds, "s")


def _scaled(data, rows, length, classes):
    """Prints the seconds to fit and to predict, and the megabytes gained, in a process of its own."""

    def peak_megabytes():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    rng, (texts, labels) = random.Random(0), load(Path(data), "banking77", "train")
    picks = [rng.randrange(len(texts)) for _ in range(rows)]
    longer = [" ".join([texts[at], *rng.choices(texts, k=length - 1), str(number)]) for number, at in enumerate(picks)]
    finer = [f"{labels[at]}-{at % classes}" for at in picks]
    Model().fit(["load", "kernels"], ["a", "b"]).predict(["a"])
    before = peak_megabytes()
    seconds, model = timed(lambda: Model().fit(longer, finer))
    print(json.dumps([seconds, race({0: lambda: model.predict(longer)}, 3)[0], peak_megabytes() - before]))


def scaling(arguments):
    use_cores(1)
    row("banking77 resampled", "fit s", "predict s", "MB", "each over the first row's")
    cases = {
        "10,000 rows": (10_000, 1, 1),
        "rows × 10": (100_000, 1, 1),
        "length × 10": (10_000, 10, 1),
        "classes × 10": (10_000, 1, 10),
    }
    first = None
    for name, sizes in cases.items():
        code = f"from benchmarks.api_speed import _scaled; _scaled({str(arguments.data)!r}, *{sizes})"
        figures = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
        first = first or figures
        row(name, *figures, ", ".join(f"{now / then:.1f}" for now, then in zip(figures, first, strict=True)))


if __name__ == "__main__":
    run(__doc__, [predict, threads, fit, learn, commands, scaling])
