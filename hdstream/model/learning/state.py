"""Holds the model as a deterministic state machine: equal states that take the same lessons stay equal, bit for bit.

`teach` changes a state in place. Whatever takes lessons away builds a new state from memory instead, so the old one
can go on classifying until the new one is whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from hdstream.errors import DataError
from hdstream.jit import Codes
from hdstream.model.encoding.embedder_spec import EmbedderSpec
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.encoding.hypervector import Encoded
from hdstream.model.encoding.ngrams import EMPTY_KEY
from hdstream.model.labels import Classes, looks_like_a_name
from hdstream.model.learning.archive import Archive
from hdstream.model.learning.arow import OBSERVE, RULE_VERSION
from hdstream.model.learning.calibration import Calibration
from hdstream.model.learning.eviction import evict
from hdstream.model.learning.examples import MAX_LESSONS, Example, ExampleStore, Lesson, Provenance
from hdstream.model.learning.prototypes import Prototypes
from hdstream.model.learning.schedule import LessonSchedule, fit_steps
from hdstream.model.settings import Settings

OnProgress = Callable[[int, int], None]  # is called with the work done so far and the total work


class Outcome(StrEnum):
    """What became of a proposed lesson. Only an applied one is learned."""

    APPLIED = "applied"
    DUPLICATE = "duplicate"  # the text's latest lesson already has this label and this teacher
    EMPTY_TEXT = "empty-text"
    BAD_LABEL = "bad-label"
    UNKNOWN_LABEL = "unknown-label"
    RETIRED_LABEL = "retired-label"
    TOO_MANY_LABELS = "too-many-labels"


class ProposedLesson(NamedTuple):
    """Feedback that is ready for `State.teach`, which may still refuse it."""

    text: str  # already passed through `Encoder.clean`
    embedding: bytes  # empty for a model without an embedder
    label: str
    source: Provenance
    may_add_label: bool  # whether an unknown label becomes a new class, instead of being refused
    # The most classes that feedback may have added. Without a limit, the label is taken exactly as it is.
    max_new_labels: int | None = None


@dataclass
class Stage:
    """One set of prototypes, with the calibration of their scores.

    A cascade has two stages: prototypes of n-grams alone, and prototypes that also know the embedding.
    """

    prototypes: Prototypes
    calibration: Calibration = field(default_factory=Calibration)


@dataclass
class State:
    """Everything that a model knows: its settings, classes, remembered examples and prototypes.

    A state has no lock of its own. `hdstream.model.shared.SharedState` guards it, so that many threads may classify, or
    one may change it. The methods that change it are `teach` and `set_classes`.

    `candidates` holds the ids of the classes that have examples, which are the only ones that can be predicted.
    """

    settings: Settings
    embedder_spec: EmbedderSpec | None
    classes: Classes
    memory: ExampleStore
    stages: list[Stage]
    archive: Archive
    lesson_count: int = 0
    unarchived: int = 0  # examples that release 0.1.0 evicted, which only the stages' prototypes know
    has_texts: bool = True
    rule_version: int = RULE_VERSION
    # The labels that outlast a new fit. One with a description, even an empty one, is also seeded with examples.
    declared: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.encoder = Encoder(self.settings)
        self._list_candidates()

    @classmethod
    def fitted(
        cls,
        settings: Settings,
        embedder_spec: EmbedderSpec | None,
        classes: Classes,
        examples: Sequence[Example] = (),
        lesson_count: int = 0,
        on_progress: OnProgress | None = None,
        archive: Archive | None = None,
    ) -> "State":
        """Returns a new state that knows these examples and that archive, and nothing else."""
        archive = archive or Archive(settings)
        stages = list(map(Stage, archive.starting_point(len(classes.names))))
        memory = ExampleStore(settings.memory_bytes, examples)
        state = cls(settings, embedder_spec, classes, memory, stages, archive, lesson_count)
        if examples:
            state._fit(examples, on_progress)
        return state

    @property
    def evicted(self) -> int:
        """How many examples the prototypes know and the memory no longer holds."""
        return self.archive.examples + self.unarchived

    @property
    def embedding_size(self) -> int:
        return self.embedder_spec.size if self.embedder_spec else 0

    def check_can_learn(self) -> None:
        """Raises DataError if the model was saved without its texts, or learns by another release's rule."""
        if not self.has_texts:
            raise DataError("this model was saved without its texts, so it can only classify")
        if self.rule_version != RULE_VERSION:
            raise DataError(
                f"this model learns by rule {self.rule_version} and this release knows rule {RULE_VERSION}, "
                "so it can only classify; upgrade hdstream"
            )

    def set_classes(self, classes: Classes) -> None:
        for stage in self.stages:
            stage.prototypes.make_room(len(classes.names))
        self.archive.make_room(len(classes.names))
        self.classes = classes

    def encode(self, examples: Sequence[Example]) -> Encoded:
        ngrams = self.encoder.ngrams([example.text for example in examples])
        embeddings = b"".join([example.embedding for example in examples]) if self.embedder_spec else b""
        return Encoded(ngrams, np.frombuffer(embeddings, np.int8).reshape(len(examples), self.embedding_size))

    def teach(self, feedback: Sequence[ProposedLesson]) -> list[Outcome]:
        """Learns each lesson, rehearses after it, and returns the outcome of each.

        The result does not depend on how the lessons are batched.
        """
        self.check_can_learn()
        schedule = LessonSchedule(self.settings.rule, self.lesson_count, len(feedback))
        identities = self.encoder.identify([item.text for item in feedback])
        outcomes = [self._take(item, *identity, schedule) for item, identity in zip(feedback, identities, strict=True)]
        self._carry_out(schedule)
        return outcomes

    def _take(self, feedback: ProposedLesson, key: int, text: bytes, schedule: LessonSchedule) -> Outcome:
        """Accepts or refuses one lesson. An accepted one is remembered at once, and its steps join the schedule."""
        embedding, source = feedback.embedding, feedback.source
        if key == EMPTY_KEY:
            return Outcome.EMPTY_TEXT
        label = feedback.label if feedback.max_new_labels is None else self.classes.spelling(feedback.label)
        if label not in self.classes.known:
            if isinstance(classes := self._with_new_label(feedback), Outcome):
                return classes
            self._carry_out(schedule)
            self.set_classes(classes)
        class_id = self.classes.known[label]
        if class_id is None:
            return Outcome.RETIRED_LABEL
        earlier = self.memory.by_key.get(key)
        lessons = earlier.lessons if earlier else ()
        if lessons and lessons[-1].class_id == class_id and lessons[-1].source.by == source.by:
            return Outcome.DUPLICATE

        merged_from = None if label in self.classes.current else self.classes.merged_class(label)
        lessons = (*lessons[:1], *lessons[1:][2 - MAX_LESSONS :], Lesson(class_id, source, merged_from))
        example = Example(key, self.lesson_count, text, lessons, embedding)
        self.memory.put(example)
        self.lesson_count += 1
        if self.memory.used_bytes > self.memory.cap_bytes:
            for flooder, leaving in evict(self.memory, self.archive.class_sizes(), example).items():
                self.archive.take(leaving, flooder, self.encode, len(self.classes.names), source.time_ms)

        mean_size, size = len(self.memory) / len(self.memory.by_class), len(self.memory.by_class[class_id])
        schedule.add_lesson(example, earlier, len(self.candidates) > 1, mean_size / size)
        if self._members_version != self.memory.class_changes:
            self._carry_out(schedule)
            self._list_candidates()
        schedule.add_rehearsals(self._members, mean_size, size)
        return Outcome.APPLIED

    def _with_new_label(self, feedback: ProposedLesson) -> Classes | Outcome:
        """Returns the classes with the lesson's label added, or why it may not be."""
        if not feedback.may_add_label:
            return Outcome.UNKNOWN_LABEL
        try:
            if feedback.max_new_labels is None:
                return self.classes.adding([feedback.label])
            if not looks_like_a_name(feedback.label):
                return Outcome.BAD_LABEL
            if len(self.classes.from_feedback) >= feedback.max_new_labels:
                return Outcome.TOO_MANY_LABELS
            return self.classes.adding_from_feedback(feedback.label)
        except DataError:
            return Outcome.TOO_MANY_LABELS

    def _carry_out(self, schedule: LessonSchedule) -> None:
        if schedule:
            examples, steps, sampled = schedule.take()
            encoded = self.encode(examples)
            for stage in self.stages:
                observed = stage.prototypes.train(encoded, *steps, self.settings.caution, self.candidates)
                stage.calibration = stage.calibration.observing(observed, sampled)

    def _fit(self, examples: Sequence[Example], on_progress: OnProgress | None) -> None:
        encoded, settings = self.encode(examples), self.settings
        table, targets = fit_steps(np.array([example.class_id for example in examples]), settings.rule, settings.passes)
        held_out = table[table[:, 2] == OBSERVE, 0].tolist()
        sampled = np.array([examples[place].lessons[0].source.sampled for place in held_out], np.bool_)
        size = max(4096, len(table) // 50)
        for number, stage in enumerate(self.stages):
            observed = []
            for start in range(0, len(table), size):
                part = slice(start, start + size)
                observed.append(
                    stage.prototypes.train(encoded, table[part], targets[part], settings.caution, self.candidates)
                )
                if on_progress:
                    on_progress(number * len(table) + min(part.stop, len(table)), len(self.stages) * len(table))
            if len(self.candidates) > 1:
                stage.calibration = Calibration().observing(np.concatenate(observed), sampled)
        if self.memory.used_bytes > self.memory.cap_bytes:
            for leaving in evict(self.memory, self.archive.class_sizes(), None).values():
                self.archive.fit(leaving, self.encode, len(self.classes.names))

    def _list_candidates(self) -> None:
        """Lists the classes that have examples. A class without any is never predicted, and has nothing to rehearse."""
        self._members = sorted(self.memory.by_class.items())
        self._members_version = self.memory.class_changes
        self.candidates: Codes = np.array([class_id for class_id, _ in self._members], np.uint32)
