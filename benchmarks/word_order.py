"""A corpus that only word order can classify. `python benchmarks/word_order.py [SEED]` writes it as JSON Lines."""

import json
import random
import sys
from itertools import product

WORDS, RUN_LENGTH = 995, 15


def word_order_corpus(seed: int) -> tuple[list[str], list[str]]:
    """Runs of made-up words: from each word on in a fixed circular order, the same reversed, and as many at random."""
    chance = random.Random(seed)
    syllables = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvz", "aeiou")]
    words = chance.sample(["".join(each) for each in product(syllables, repeat=3)], WORDS)
    rows = []
    for start in range(WORDS):
        run = [words[(start + step) % WORDS] for step in range(RUN_LENGTH)]
        rows += [(run, "ordered"), (run[::-1], "reversed"), (chance.sample(words, RUN_LENGTH), "random")]
    chance.shuffle(rows)
    return [" ".join(run) for run, _ in rows], [label for _, label in rows]


def main() -> None:
    for text, label in zip(*word_order_corpus(int(sys.argv[1]) if sys.argv[1:] else 0), strict=True):
        print(json.dumps({"text": text, "label": label}))


if __name__ == "__main__":
    main()
