"""The order of learning: passes for a fit from scratch, rehearsals for single lessons, and their random numbers."""

import numpy as np
from numpy.typing import NDArray

from hdstream.model.compiled import Hashes, Integers
from hdstream.model.memory import Example
from hdstream.model.rule import COUNT, LEARN, OBSERVE

_REHEARSALS = 8
# A class of a few examples among large ones grabs at their texts, until enough of those have been rehearsed.
_NEWCOMER_REHEARSALS, _NEWCOMER_SIZE, _NEWCOMER_CROWDING = 48, 32, 2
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


class Plan:
    """The steps for a run of lessons, gathered so that one call of the kernel can take them."""

    def __init__(self, first_lesson: int, most_lessons: int) -> None:
        numbers = random_numbers(first_lesson * _NEWCOMER_REHEARSALS, most_lessons * _NEWCOMER_REHEARSALS)
        self._draws = iter(numbers.reshape(-1, _NEWCOMER_REHEARSALS) >> np.uint64(34))
        self.clear()

    def clear(self) -> None:
        self.texts: list[bytes] = []
        self.classes: list[int] = []
        self.crowding: list[float] = []
        self.actions: list[int] = []

    def add_lesson(self, text: bytes, class_id: int, actions: int, crowding: float) -> None:
        self.texts.append(text)
        self.classes.append(class_id)
        self.crowding.append(crowding)
        self.actions.append(actions)

    def add_rehearsals(self, members: list[tuple[int, list[Example]]], mean_size: float, taught_size: int) -> None:
        """Draws a class first, so that a flood of lessons about one cannot wash out the others."""
        newcomer = taught_size <= _NEWCOMER_SIZE and mean_size > _NEWCOMER_CROWDING * taught_size
        count = _NEWCOMER_REHEARSALS if newcomer else _REHEARSALS
        classes = len(members)
        for draw in next(self._draws)[:count].tolist():
            class_id, examples = members[draw % classes]
            self.texts.append(examples[draw // classes % len(examples)].text)
            self.classes.append(class_id)
            self.crowding.append(mean_size / len(examples))
        self.actions += [LEARN] * count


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
