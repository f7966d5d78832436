"""Decides the order of learning: passes for a fit from scratch, and rehearsals for single lessons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdstream.jit import Floats, Integers
from hdstream.model.kernels.random import random_numbers
from hdstream.model.learning.arow import BUNDLE, COUNT, LEARN, OBSERVE, target_scores
from hdstream.model.learning.examples import Example
from hdstream.model.settings import Rule

_REHEARSALS = 8
# A class of a few examples among large ones grabs at their texts, until enough of those have been rehearsed.
_NEWCOMER_REHEARSALS, _NEWCOMER_SIZE, _NEWCOMER_CROWDING = 48, 32, 2
_MAX_REPEATS = 8
_HELD_OUT_EVERY = 6
_MAX_HELD_OUT = 4096


class Steps(NamedTuple):
    """The steps for `Prototypes.train` to take, in order."""

    table: Integers  # a row of (example, class, actions) for each step
    targets: Floats  # each step's target score or, for plain bundling, its weight


class LessonSchedule:
    """Gathers the steps for a run of lessons, so that one call of the kernel can take them.

    Each lesson's rehearsals are drawn by its number, counted from `first_lesson`, so batching does not change them.
    """

    def __init__(self, rule: Rule, first_lesson: int, most_lessons: int) -> None:
        self._plain = rule == "bundle"
        numbers = random_numbers(first_lesson * _NEWCOMER_REHEARSALS, most_lessons * _NEWCOMER_REHEARSALS)
        self._draws = iter(numbers.reshape(-1, _NEWCOMER_REHEARSALS) >> np.uint64(34))
        self._clear()

    def __bool__(self) -> bool:
        return bool(self._examples)

    def add_lesson(self, example: Example, earlier: Example | None, observe: bool, crowding: float) -> None:
        """Adds the step that learns the example's latest lesson.

        `earlier` is the example as it was before that lesson, or None for a new text. With `observe`, a new text is
        first ranked for calibration. `crowding` is the mean class size over the size of the example's class.
        """
        actions = BUNDLE if self._plain else LEARN
        if earlier is None:
            actions |= COUNT
            if observe:
                actions |= OBSERVE
                self._sampled.append(example.lessons[-1].source.sampled)
        elif self._plain:
            self._add(earlier, BUNDLE, -1)
        self._add(example, actions, 1 if self._plain else crowding)

    def add_rehearsals(self, members: list[tuple[int, list[Example]]], mean_size: float, taught_size: int) -> None:
        """Adds the steps that learn some remembered examples again after a lesson.

        Each draws a class first, so that a flood of lessons about one cannot wash out the others. `members` pairs each
        class id with its examples, and `taught_size` is the size of the class that was just taught.
        """
        newcomer = taught_size <= _NEWCOMER_SIZE and mean_size > _NEWCOMER_CROWDING * taught_size
        count = 0 if self._plain else _NEWCOMER_REHEARSALS if newcomer else _REHEARSALS
        classes = len(members)
        for draw in next(self._draws)[:count].tolist():
            class_id, examples = members[draw % classes]
            self._examples.append(examples[draw // classes % len(examples)])
            self._classes.append(class_id)
            self._amounts.append(mean_size / len(examples))
        self._actions += [LEARN] * count

    def take(self) -> tuple[list[Example], Steps, NDArray[np.bool_]]:
        """Empties the schedule, and returns what it held.

        The parts are the examples, their steps, and for each step that observes whether it is of a fair sample.
        """
        table = np.stack([np.arange(len(self._examples)), self._classes, self._actions], axis=1)
        targets = np.array(self._amounts, np.float32) if self._plain else target_scores(np.array(self._amounts))
        taken = self._examples, Steps(table, targets), np.array(self._sampled, np.bool_)
        self._clear()
        return taken

    def _add(self, example: Example, actions: int, amount: float) -> None:
        self._examples.append(example)
        self._classes.append(example.class_id)
        self._actions.append(actions)
        self._amounts.append(amount)

    def _clear(self) -> None:
        self._examples: list[Example] = []
        self._classes: list[int] = []
        self._actions: list[int] = []
        self._amounts: list[float] = []  # the crowding of the class or, for plain bundling, the weight
        self._sampled: list[bool] = []


def fit_steps(classes: Integers, rule: Rule, passes: int) -> Steps:
    """Returns the steps that fit examples of these class ids from scratch.

    Some examples join late, so that they can first be observed unlearned.
    """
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
    if rule == "bundle":
        early, final = [steps(kept, BUNDLE)], [steps(held_out, BUNDLE)]
    else:
        early = [learning_pass(kept) for _ in range(passes - 1)]
        final = [learning_pass(held_out), learning_pass(np.concatenate([everything, held_out]))]
    table = np.concatenate([steps(kept, COUNT), *early, steps(held_out, OBSERVE), steps(held_out, COUNT), *final])
    crowding = len(classes) / len(np.unique(classes)) / sizes
    return Steps(table, np.ones(len(table), np.float32) if rule == "bundle" else target_scores(crowding)[table[:, 0]])


def archive_steps(examples: Sequence[Example], rule: Rule) -> Steps:
    """Returns the steps that learn a few evicted examples, in the order in which they were taught."""
    rows = sorted((example.serial, place, example.class_id) for place, example in enumerate(examples))
    passes = [COUNT | BUNDLE] if rule == "bundle" else [COUNT | LEARN, LEARN, LEARN]
    table = np.array([(place, class_id, actions) for actions in passes for _, place, class_id in rows])
    ones = np.ones(len(table))
    return Steps(table, ones.astype(np.float32) if rule == "bundle" else target_scores(ones))


def _held_out(classes: Integers) -> NDArray[np.bool_]:
    """Marks the examples to hold out: every few of each class, so that no class is left with much less than it had."""
    order = np.argsort(classes, kind="stable")
    place_in_class = np.empty(len(classes), np.int64)
    place_in_class[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    every = max(_HELD_OUT_EVERY, len(classes) // _MAX_HELD_OUT + 1)
    held: NDArray[np.bool_] = place_in_class % every == every - 1
    return held
