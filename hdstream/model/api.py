"""Holds `Model`, the classifier as users call it from Python."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from hdstream.jit import Floats
from hdstream.model import serialization
from hdstream.model.backends.device import Device, DeviceName
from hdstream.model.inference.cascade import escalation_threshold
from hdstream.model.inference.decisions import Decisions, Thresholds
from hdstream.model.inference.explanations import Explanation
from hdstream.model.labels import Classes
from hdstream.model.learning import dataset
from hdstream.model.learning.examples import Example, Provenance
from hdstream.model.learning.state import OnProgress, Outcome, ProposedLesson, State
from hdstream.model.settings import Settings
from hdstream.model.shared import LESSONS_PER_TURN, USUAL_THRESHOLDS, SharedState


class Summary(NamedTuple):
    """What a model holds, in numbers.

    Attributes:
        examples: How many examples the model remembers of each label that has any.
        evicted: How many examples it has learned from and then dropped, to stay within `memory_bytes`.
        escalation_threshold: The confidence below which a text reaches the embedder, or None without a cascade.
    """

    examples: dict[str, int]
    evicted: int
    escalation_threshold: float | None


class Model:
    """A text classifier that learns one example at a time.

    Threads may share a model and call any method. Each call sees one state, even while another thread teaches.

    Args:
        labels: Labels to declare in advance. A mapping from labels to descriptions also seeds each label with its
            name and its description as first examples.
        device: Where texts are classified: "auto", "cpu" or "cuda".
        **settings: Any of the fields of `Settings`, such as `word_ngrams` or `embedder`.

    Raises:
        ConfigError: A setting is unknown or out of range, or the device or the embedder cannot be used.
    """

    def __init__(
        self, *, labels: Iterable[str] | Mapping[str, str | None] = (), device: DeviceName = "auto", **settings: Any
    ) -> None:
        chosen, scorer = Settings.of(settings), Device(device)
        classes = Classes().adding(dataset.listed(labels, "labels"))
        self._shared = SharedState(scorer, State.fitted(chosen, scorer.pin_embedder(chosen), classes))
        descriptions = dict(labels) if isinstance(labels, Mapping) else {}
        self._shared.state.declared = dict.fromkeys(classes.current) | {
            label: description or "" for label, description in descriptions.items()
        }
        if dataset.seed_rows(descriptions)[0]:
            self.fit([], [])

    @property
    def settings(self) -> Settings:
        """The settings that the model was made with."""
        return self._shared.state.settings

    @property
    def labels(self) -> list[str]:
        """The labels in use, in the order of the columns of `Decisions.scores`."""
        return list(self._shared.state.classes.current)

    @property
    def checksum(self) -> str:
        """The SHA-256 of everything that the model holds, in hexadecimal."""
        return self._shared.checksum

    def fit(self, texts: Iterable[str], labels: Iterable[str], *, on_progress: OnProgress | None = None) -> Self:
        """Forgets all but the declared labels, and learns these examples in several passes.

        Args:
            texts: The training texts. A text that comes several times takes its commonest label.
            labels: One label for each text.
            on_progress: A function that is called now and then with the work done and the work in all.

        Returns:
            The model itself.

        Raises:
            DataError: A text or label is not a string, their numbers differ, or no text holds a letter or a digit.
        """
        with self._shared.excluding_writers():
            state = self._shared.state
            names = {label: state.classes.current_name(label) for label in state.declared}
            declared = {name: state.declared[label] for label, name in names.items() if name}
            texts, labels = dataset.paired(texts, labels, declared)
            classes = Classes().adding([*declared, *sorted(set(labels))])
            seeded = dict.fromkeys(dataset.names_worth_seeding(labels) if state.embedder_spec else ())
            described = {label: description for label, description in declared.items() if description is not None}
            seed_texts, seed_labels = dataset.seed_rows(seeded | described)
            cleaned = state.encoder.clean(texts)
            examples = dataset.distinct_examples(
                state.encoder.identify([*seed_texts, *cleaned]), seed_labels + labels, classes
            )
            self._fit_examples(classes, examples, on_progress)
        return self

    def learn(self, texts: Iterable[str], labels: Iterable[str]) -> Self:
        """Adds examples one at a time, in order, to what the model already knows.

        Args:
            texts: The texts to learn. A text that was taught before follows its latest label.
            labels: One label for each text. A new label becomes a class.

        Returns:
            The model itself.

        Raises:
            DataError: A text or label is unusable, or the model was saved without its texts. Nothing is learned then.
        """
        texts, labels = dataset.paired(texts, labels, self._shared.state.classes.known)
        shared, source, empty = self._shared, Provenance(), 0
        with shared.excluding_writers():
            shared.state.check_can_learn()
            shared.state.classes.check_accepts(labels)
            for start in range(0, len(texts), LESSONS_PER_TURN):
                turn = slice(start, start + LESSONS_PER_TURN)
                rows = zip(*shared.prepare(texts[turn]), labels[turn], strict=True)
                lessons = [ProposedLesson(text, embedding, label, source, True) for text, embedding, label in rows]
                with shared.changing() as state:
                    empty += state.teach(lessons).count(Outcome.EMPTY_TEXT)
        dataset.warn_of_empty(empty)
        return self

    def retrained(self, *, on_progress: OnProgress | None = None, **settings: Any) -> Self:
        """Fits a new model to the examples that this one remembers. This model does not change.

        The new model keeps the labels with their former names, and each lesson with its source, so that an undo still
        works. It keeps the settings too, except that one which an earlier release lacked gets today's default.

        Args:
            on_progress: A function that is called now and then with the work done and the work in all.
            **settings: The settings to change.

        Returns:
            The new model.

        Raises:
            DataError: This model has no examples, or was saved without its texts.
        """
        with self._shared.excluding_writers():
            old = self._shared.state
            old.check_can_learn()
            classes, examples = old.classes, list(old.memory)
        kept = old.settings.to_keep()
        if old.embedder_spec:  # a folder's name was stored as typed, and the pin has its full path
            kept["embedder"] = old.embedder_spec.source
        model = type(self)(device=self._shared.device.name, **kept | settings)
        model._shared.state.declared = old.declared
        model._fit_examples(classes, dataset.reread(examples, old.settings, model.settings), on_progress)
        return model

    def predict(self, texts: Iterable[str]) -> list[str | None]:
        """Finds the best label of each text, however unsure the model is.

        Args:
            texts: The texts to label. A large batch is much faster for each text than a single one.

        Returns:
            One label for each text. The labels are None only while the model has no examples.
        """
        return self._shared.predict(dataset.listed(texts, "texts"))

    def classify(
        self, texts: Iterable[str], thresholds: Thresholds = USUAL_THRESHOLDS, *, scores: bool = False
    ) -> Decisions:
        """Finds each text's best label, the chance that it is right, and any reason to abstain.

        Args:
            texts: The texts to classify.
            thresholds: How sure the model must be not to abstain.
            scores: Whether to keep every label's score as `Decisions.scores`.

        Returns:
            The decisions, by column, all made with one state of the model.
        """
        return self._shared.classify(dataset.listed(texts, "texts"), thresholds, scores)

    def explain(
        self, text: str, thresholds: Thresholds = USUAL_THRESHOLDS, *, labels: int = 3, neighbours: int = 3
    ) -> Explanation:
        """Says why a text gets its label.

        Args:
            text: The text to explain.
            thresholds: How sure the model must be not to abstain.
            labels: How many of the top labels to give evidence for.
            neighbours: How many of the nearest taught examples to list.

        Returns:
            The decision, the phrases that spoke for and against each top label, and the nearest examples.
        """
        return self._shared.explain(text, thresholds, labels, neighbours)

    def remembers(self, texts: Iterable[str]) -> list[bool]:
        """Tells which texts were taught, and so follow their lesson and not the scores.

        Args:
            texts: The texts to look for. Case, spacing, invisible characters and what the model folds do not matter.

        Returns:
            For each text, whether the model remembers it as an example.
        """
        state = self._shared.state
        keys = state.encoder.keys(dataset.listed(texts, "texts"))
        with self._shared.excluding_writers():
            return [key in state.memory.by_key for key in keys]

    def current_label(self, label: str) -> str | None:
        """Finds what a label is called today, after any rename or merge in a router.

        Args:
            label: A label in use, or a former one.

        Returns:
            The label in use, or None for a label that is unknown or retired.
        """
        return self._shared.state.classes.current_name(label)

    def summary(self) -> Summary:
        """Counts what the model holds.

        Returns:
            The numbers of remembered and evicted examples, and the cascade's threshold.
        """
        with self._shared.excluding_writers():
            state = self._shared.state
            names, by_class = state.classes.names, state.memory.by_class
            examples = {names[class_id]: len(by_class[class_id]) for class_id in state.candidates.tolist()}
            return Summary(examples, state.evicted, escalation_threshold(state) if len(state.stages) > 1 else None)

    def similarities(self, texts: Iterable[str] = ()) -> Floats:
        """Measures how alike the labels' prototypes and some texts are.

        Args:
            texts: The texts to compare with the prototypes and with each other.

        Returns:
            A square array of cosines. Its first rows are the labels of `summary().examples`, and the texts follow.
        """
        from hdstream.model.inference.geometry import cosines

        with self._shared.excluding_writers():
            return cosines(self._shared.state, self._shared.device, dataset.listed(texts, "texts"))

    def save(self, path: str | PathLike[str], *, with_texts: bool = True) -> None:
        """Writes the model file in one step, readable by its owner alone.

        Args:
            path: The file to write or replace.
            with_texts: Whether to keep the taught texts. Without them, the model decides alike but cannot learn.

        Raises:
            ModelFileError: The file cannot be written. A file that was there is left as it was.
        """
        serialization.write(Path(path), self.to_bytes(with_texts=with_texts))

    def to_bytes(self, *, with_texts: bool = True) -> bytes:
        """Packs the model as `save` does, without writing a file.

        Args:
            with_texts: Whether to keep the taught texts.

        Returns:
            The bytes of a model file.
        """
        return self._shared.to_bytes(with_texts)

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, device: DeviceName = "auto", embedder: str | PathLike[str] | None = None
    ) -> Self:
        """Reads a model file of this or any earlier release.

        Args:
            path: The model file.
            device: Where texts are classified: "auto", "cpu" or "cuda".
            embedder: A copy of the embedder that the model pins, for a machine that keeps it in another place.

        Returns:
            The model, with its embedder loaded.

        Raises:
            ModelFileError: The file is missing, damaged or from a later release.
            ConfigError: The device cannot be used, or the embedder is missing or is another one.
        """
        model = cls.from_bytes(serialization.read(Path(path)), name=str(path), device=device, embedder=embedder)
        model._shared.check_embedder(model._shared.state)
        return model

    @classmethod
    def from_bytes(
        cls,
        data: bytes,
        *,
        name: str = "the model",
        device: DeviceName = "auto",
        embedder: str | PathLike[str] | None = None,
    ) -> Self:
        """Unpacks what `to_bytes` returned. Unlike `load`, it loads the embedder only when a text needs it.

        Args:
            data: The bytes of a model file.
            name: What error messages call those bytes.
            device: Where texts are classified: "auto", "cpu" or "cuda".
            embedder: A copy of the embedder that the model pins.

        Returns:
            The model.

        Raises:
            ModelFileError: The bytes are damaged or from a later release.
        """
        model = cls(device="cpu")
        scorer = Device(device, None if embedder is None else str(embedder))
        model._shared = SharedState(scorer, *serialization.unpack(data, name))
        return model

    def _fit_examples(self, classes: Classes, examples: Sequence[Example], on_progress: OnProgress | None) -> None:
        settings, embedder_spec = self.settings, self._shared.state.embedder_spec
        if embedder_spec:  # embedding takes most of the time
            report = on_progress and partial(_report_part, on_progress, 0, 90)
            embeddings = self._shared.device.embed(embedder_spec, [each.text.decode() for each in examples], report)
            examples = [replace(each, embedding=row.tobytes()) for each, row in zip(examples, embeddings, strict=True)]
            on_progress = on_progress and partial(_report_part, on_progress, 90, 100)
        state = State.fitted(settings, embedder_spec, classes, examples, len(examples), on_progress)
        state.declared = self._shared.state.declared
        self._shared.replace(state)


def _report_part(on_progress: OnProgress, first: int, last: int, done: int, total: int) -> None:
    on_progress(first + (last - first) * done // total, 100)
