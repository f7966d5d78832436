"""What the benchmarks share: their arguments, the corpora, and interleaved timing."""

import argparse
import gzip
import json
import os
import time
import warnings
from functools import cache
from pathlib import Path

CORPORA = [
    "banking77",
    "clinc150",
    "sms-spam",
    "spamassassin",
    "it-tickets",
    "mr",
    "thucnews-zh",
    "langid",
    "20newsgroups",
]


def run(description, parts, **options):
    """Runs the parts named on the command line, or all. Each gets the parsed arguments."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with CORPUS/train.jsonl.gz and CORPUS/test.jsonl.gz")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(part.__name__ for part in parts)}")
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    for name, default in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, type=type(default))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*taught nothing")
    by_name = {part.__name__: part for part in parts}
    for name in arguments.parts or by_name:
        print(f"\n## {name}", flush=True)
        by_name[name](arguments)


@cache
def load(data, corpus, split):
    with gzip.open(data / corpus / f"{split}.jsonl.gz") as lines:
        rows = [json.loads(line) for line in lines]
    return [row["text"] for row in rows], [row.get("label") for row in rows]


def train_and_test(data, corpus):
    return *load(data, corpus, "train"), *load(data, corpus, "test")


def accuracy(predicted, labels):
    return 100 * sum(guess == label for guess, label in zip(predicted, labels, strict=True)) / len(labels)


def first_of_each(texts, labels, count):
    taken = {}
    for text, label in zip(texts, labels, strict=True):
        taken.setdefault(label, []).append(text)
    return tuple(zip(*[(text, label) for label, own in taken.items() for text in own[:count]], strict=True))


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def race(contenders, rounds=5, warm_up=lambda name: None):
    """The best time of each. They take turns, so that a slow moment hits all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, work in contenders.items():
            warm_up(name)
            best[name] = min(best[name], timed(work)[0])
    return best


def use_cores(count):
    """For this thread, and the threads and processes that it starts."""
    os.sched_setaffinity(0, _CORES[:count])


def row(*cells):
    def shown(cell):
        return (
            (f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}" if abs(cell) < 10 else f"{cell:.2f}")
            if isinstance(cell, float)
            else str(cell)
        )

    print("| " + " | ".join(map(shown, cells)) + " |", flush=True)


_CORES = sorted(os.sched_getaffinity(0))
