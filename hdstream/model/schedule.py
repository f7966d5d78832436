"""The order in which a fit from scratch takes its examples, and the random numbers behind all learning."""

import numpy as np
from numpy.typing import NDArray

from hdstream.model.compiled import Hashes, Integers
from hdstream.model.rule import COUNT, LEARN, OBSERVE

_PASSES = 4
_MAX_REPEATS = 8
_HELD_OUT_EVERY = 6
_MAX_HELD_OUT = 4096


def random_numbers(first: int, count: int) -> Hashes:
    """Numbers `first` onwards of the SplitMix64 sequence from seed 0. NumPy's generators may change between releases."""
    values = np.arange(first + 1, first + count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def fit_steps(classes: Integers) -> Integers:
    """Steps of (example, class, actions). Some examples join late, so that they can first be observed unlearned."""
    drawn = 0

    def shuffled(examples: Integers) -> Integers:
        nonlocal drawn
        drawn += len(examples)
        return examples[np.argsort(random_numbers(drawn, len(examples)))]  # the numbers are distinct

    def steps(examples: Integers, actions: int) -> Integers:
        return np.stack([examples, classes[examples], np.full(len(examples), actions)], axis=1)

    def learning_pass(examples: Integers) -> Integers:
        return steps(shuffled(np.repeat(examples, repeats[examples])), LEARN)

    sizes = np.bincount(classes)[classes]
    # Small classes come up more often, or the large ones would bundle them out.
    repeats = np.clip(np.sqrt(sizes.sum() / len(sizes) / sizes).astype(np.int64), 1, _MAX_REPEATS)
    everything = shuffled(np.arange(len(classes)))
    late = _held_out(classes[everything])
    kept, held_out = everything[~late], everything[late]
    return np.concatenate(
        [
            steps(kept, COUNT),
            *(learning_pass(kept) for _ in range(_PASSES - 1)),
            steps(held_out, OBSERVE),
            steps(held_out, COUNT),
            learning_pass(held_out),
            learning_pass(np.concatenate([everything, held_out])),
        ]
    )


def _held_out(classes: Integers) -> NDArray[np.bool_]:
    """Every few examples of each class, so that no class is left with much less than it had."""
    order = np.argsort(classes, kind="stable")
    place_in_class = np.empty(len(classes), np.int64)
    place_in_class[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    every = max(_HELD_OUT_EVERY, len(classes) // _MAX_HELD_OUT + 1)
    held: NDArray[np.bool_] = place_in_class % every == every - 1
    return held
