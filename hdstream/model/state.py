"""The model as a deterministic state machine: equal states that take the same lessons stay equal, bit for bit.

`teach` changes a state in place. Whatever takes lessons away builds a new state from memory instead, so the old one
can go on classifying until the new one is whole.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from hdstream.errors import DataError
from hdstream.model.calibration import Calibration
from hdstream.model.classes import MAX_CLASSES, Classes
from hdstream.model.compiled import Codes
from hdstream.model.encoder import EMPTY_KEY, encode, to_utf8
from hdstream.model.memory import MAX_LESSONS, Example, Lesson, Memory, Source
from hdstream.model.prototypes import Prototypes
from hdstream.model.rule import COUNT, LEARN, OBSERVE, RULE_VERSION, target_scores
from hdstream.model.schedule import Plan, fit_steps

TRAINING = Source(by="training", sampled=True)

OnProgress = Callable[[int, int], None]  # steps done, steps in all


class Outcome(StrEnum):
    APPLIED = "applied"
    DUPLICATE = "duplicate"
    EMPTY_TEXT = "empty-text"
    UNKNOWN_LABEL = "unknown-label"
    RETIRED_LABEL = "retired-label"
    TOO_MANY_LABELS = "too-many-labels"


class Feedback(NamedTuple):
    text: str
    label: str
    source: Source
    may_add_label: bool


@dataclass
class State:
    classes: Classes
    memory: Memory
    prototypes: Prototypes
    calibration: Calibration = field(default_factory=Calibration)
    lesson_count: int = 0
    evicted: int = 0  # examples that the prototypes know and the memory no longer holds
    has_texts: bool = True
    rule_version: int = RULE_VERSION

    def __post_init__(self) -> None:
        self._list_candidates()

    def check_can_learn(self) -> None:
        if not self.has_texts:
            raise DataError("this model was saved without its texts, so it can only classify")
        if self.rule_version != RULE_VERSION:
            raise DataError(
                f"this model learns by rule {self.rule_version} and this release knows rule {RULE_VERSION}, "
                "so it can only classify; upgrade hdstream"
            )

    def set_classes(self, classes: Classes) -> None:
        self.prototypes.make_room(len(classes.names))
        self.classes = classes

    def teach(self, feedback: Sequence[Feedback]) -> list[Outcome]:
        """Learns each lesson and rehearses after it. The result does not depend on how lessons are batched."""
        self.check_can_learn()
        plan = Plan(self.lesson_count, len(feedback))
        sampled: list[bool] = []
        identities = identify([item.text for item in feedback])
        outcomes = [
            self._take(item, *identity, plan, sampled) for item, identity in zip(feedback, identities, strict=True)
        ]
        self._carry_out(plan, sampled)
        return outcomes

    def _take(self, feedback: Feedback, key: int, text: bytes, plan: Plan, sampled: list[bool]) -> Outcome:
        _, label, source, may_add_label = feedback
        if key == EMPTY_KEY:
            return Outcome.EMPTY_TEXT
        if label not in self.classes.known:
            if not may_add_label:
                return Outcome.UNKNOWN_LABEL
            if len(self.classes.names) == MAX_CLASSES:
                return Outcome.TOO_MANY_LABELS
            self._carry_out(plan, sampled)
            self.set_classes(self.classes.adding([label]))
        class_id = self.classes.known[label]
        if class_id is None:
            return Outcome.RETIRED_LABEL
        earlier = self.memory.by_key.get(key)
        lessons = earlier.lessons if earlier else ()
        if lessons and lessons[-1].class_id == class_id and lessons[-1].source.by == source.by:
            return Outcome.DUPLICATE

        lessons = (*lessons[:1], *lessons[1:][2 - MAX_LESSONS :], Lesson(class_id, source))
        self.memory.put(Example(key, self.lesson_count, text, lessons))
        self.lesson_count += 1
        self.evicted += self.memory.evict()

        mean_size, size = len(self.memory) / len(self.memory.by_class), len(self.memory.by_class[class_id])
        actions = LEARN if earlier else COUNT | LEARN
        if not earlier and len(self.candidates) > 1:
            actions |= OBSERVE
            sampled.append(source.sampled)
        plan.add_lesson(text, class_id, actions, mean_size / size)
        if self._members_version != self.memory.class_changes:
            self._carry_out(plan, sampled)
            self._list_candidates()
        plan.add_rehearsals(self._members, mean_size, size)
        return Outcome.APPLIED

    @classmethod
    def fitted(
        cls,
        classes: Classes,
        examples: Sequence[Example],
        cap_bytes: int,
        lesson_count: int,
        on_progress: OnProgress | None = None,
    ) -> "State":
        """A new state that knows these examples and nothing else."""
        state = cls(classes, Memory(cap_bytes, examples), Prototypes(len(classes.names)), lesson_count=lesson_count)
        if examples:
            state._fit(examples, on_progress)
        return state

    def _fit(self, examples: Sequence[Example], on_progress: OnProgress | None) -> None:
        vectors = encode([example.text for example in examples])
        classes = np.array([example.class_id for example in examples])
        steps = fit_steps(classes)
        targets = target_scores(len(examples) / len(self.candidates) / np.maximum(np.bincount(classes), 1))
        observed, done = [], 0
        for part in np.array_split(steps, min(100, 1 + len(steps) // 20_000)):
            observed.append(self.prototypes.train(vectors, part, targets[part[:, 1]], self.candidates))
            done += len(part)
            if on_progress:
                on_progress(done, len(steps))
        if len(self.candidates) > 1:
            held_out = steps[steps[:, 2] == OBSERVE, 0].tolist()
            sampled = np.array([examples[place].lessons[0].source.sampled for place in held_out], np.bool_)
            self.calibration = Calibration().observing(np.concatenate(observed), sampled)
        self.evicted = self.memory.evict()

    def _list_candidates(self) -> None:
        """A class without examples is never predicted, and has nothing to rehearse."""
        self._members = sorted(self.memory.by_class.items())
        self._members_version = self.memory.class_changes
        self.candidates: Codes = np.array([class_id for class_id, _ in self._members], np.uint32)

    def _carry_out(self, plan: Plan, sampled: list[bool]) -> None:
        if plan.texts:
            steps = np.stack([np.arange(len(plan.texts)), plan.classes, plan.actions], axis=1)
            targets = target_scores(np.array(plan.crowding))
            observed = self.prototypes.train(encode(plan.texts), steps, targets, self.candidates)
            self.calibration = self.calibration.observing(observed, np.array(sampled, np.bool_))
            plan.clear()
            sampled.clear()


def identify(texts: Sequence[str]) -> list[tuple[int, bytes]]:
    """Each text's key, and as much of it as the encoder reads."""
    identified: list[tuple[int, bytes]] = []
    for start in range(0, len(texts), 1024):
        data = to_utf8(texts[start : start + 1024])
        vectors = encode(data)
        cut = (text[:size] for text, size in zip(data, vectors.bytes_read.tolist(), strict=True))
        identified += zip(vectors.keys.tolist(), cut, strict=True)
    return identified


def training_examples(texts: Sequence[str], labels: Sequence[str], classes: Classes) -> tuple[list[Example], int]:
    """One example for each distinct text, with its most frequent label; and the number of empty texts left out."""
    lessons = {label: (Lesson(class_id, TRAINING),) for label, class_id in classes.current.items()}
    examples: dict[int, Example] = {}
    votes: dict[int, Counter[tuple[Lesson, ...]]] = {}
    empty = 0
    for (key, text), label in zip(identify(texts), labels, strict=True):
        if key == EMPTY_KEY:
            empty += 1
        elif key not in examples:
            examples[key] = Example(key, len(examples), text, lessons[label])
        else:
            earlier = examples[key]
            tally = votes.setdefault(key, Counter([earlier.lessons]))
            tally[lessons[label]] += 1
            if tally[lessons[label]] >= tally[earlier.lessons]:
                examples[key] = Example(key, earlier.serial, text, lessons[label])
    return list(examples.values()), empty
