"""The model as users hold it: one state, shared safely between threads."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Self, TypeVar

from hdstream.errors import ConfigError, DataError
from hdstream.model import file
from hdstream.model.classes import Classes, check_label
from hdstream.model.decisions import Decisions, Thresholds, choose, decide
from hdstream.model.devices import Device, DeviceName
from hdstream.model.locks import ReadWriteLock
from hdstream.model.memory import DEFAULT_CAP_BYTES, Memory, Source
from hdstream.model.prototypes import Prototypes
from hdstream.model.state import Feedback, OnProgress, Outcome, State, training_examples

LESSONS_PER_TURN = 128  # classifying waits for no more than this many

_MIN_MEMORY_BYTES = 1 << 16
_USUAL_THRESHOLDS = Thresholds()

_Item = TypeVar("_Item")


class Model:
    """A text classifier that learns one example at a time. Any thread may classify while another teaches."""

    def __init__(
        self, *, labels: Iterable[str] = (), device: DeviceName = "auto", memory_bytes: int = DEFAULT_CAP_BYTES
    ) -> None:
        if memory_bytes < _MIN_MEMORY_BYTES:
            raise ConfigError(f"memory_bytes is {memory_bytes:,}, expected at least {_MIN_MEMORY_BYTES:,}")
        classes = Classes().adding(_listed(labels, "labels"))
        self.state = State(classes, Memory(memory_bytes), Prototypes(len(classes.names)))
        self.version = 0  # in a router, the journal offset that the state has reached
        self._device = Device(device)
        self._lock = ReadWriteLock()
        self._teacher = threading.RLock()  # held to change the state, or to read all of it without holding up others
        self._checksum: str | None = None

    @property
    def labels(self) -> list[str]:
        return list(self.state.classes.current)

    @property
    def checksum(self) -> str:
        """The SHA-256 of everything that the model holds."""
        with self._teacher:
            if self._checksum is None:
                self._checksum = file.pack(self.state)[1]
            return self._checksum

    def fit(self, texts: Iterable[str], labels: Iterable[str], *, on_progress: OnProgress | None = None) -> Self:
        """Forgets everything, and learns these examples in several passes."""
        texts, labels = _paired(texts, labels)
        declared = [] if len(self.state.memory) else self.labels
        classes = Classes().adding([*declared, *sorted(set(labels))])
        examples, empty = training_examples(texts, labels, classes)
        if not examples:
            raise DataError("there is nothing to learn: no text holds a letter or a digit")
        _warn_of_empty(empty)
        with self._teacher:
            state = State.fitted(classes, examples, self.state.memory.cap_bytes, len(examples), on_progress)
            self.adopt(state, self.version)
        return self

    def learn(self, texts: Iterable[str], labels: Iterable[str]) -> Self:
        """Adds examples, in order. A new label becomes a class, and the same text follows its latest label."""
        texts, labels = _paired(texts, labels)
        source, empty = Source(), 0
        with self._teacher:
            self.state.check_can_learn()
            self.state.classes.check_accepts(labels)
            for start in range(0, len(texts), LESSONS_PER_TURN):
                turn = slice(start, start + LESSONS_PER_TURN)
                feedback = [Feedback(*pair, source, True) for pair in zip(texts[turn], labels[turn], strict=True)]
                with self.changing(self.version) as state:
                    empty += state.teach(feedback).count(Outcome.EMPTY_TEXT)
        _warn_of_empty(empty)
        return self

    def predict(self, texts: Iterable[str]) -> list[str | None]:
        """The best label of each text, however unsure. It is None only while the model has no examples."""
        texts = _listed(texts, "texts")
        with self._lock:
            class_ids, _ = choose(self.state, *self._device.rank(self.state, texts, False))
            return self.state.classes.name_each(class_ids.tolist())

    def classify(
        self, texts: Iterable[str], thresholds: Thresholds = _USUAL_THRESHOLDS, *, scores: bool = False
    ) -> Decisions:
        """Labels, confidences and reasons to abstain, all from one version of the model."""
        texts = _listed(texts, "texts")
        with self._lock:
            return decide(self.state, *self._device.rank(self.state, texts, scores), thresholds, self.version, scores)

    def save(self, path: str | PathLike[str], *, with_texts: bool = True) -> None:
        """Writes the model file. Without its texts, a model can classify but no longer learn."""
        file.write(Path(path), self.to_bytes(with_texts=with_texts))

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: DeviceName = "auto") -> Self:
        model = cls(device=device)
        model.adopt_bytes(file.read(Path(path)), str(path), 0)
        return model

    # The rest is for the router's journal.

    def to_bytes(self, *, with_texts: bool = True) -> bytes:
        with self._teacher:
            data, checksum = file.pack(self.state, with_texts)
            if with_texts:
                self._checksum = checksum
            return data

    def adopt_bytes(self, data: bytes, name: str, version: int) -> None:
        state, checksum = file.unpack(data, name)
        with self._teacher:
            self.adopt(state, version)
            self._checksum = checksum

    def adopt(self, state: State, version: int) -> None:
        with self.changing(version):
            self.state = state

    @contextmanager
    def changing(self, version: int) -> Iterator[State]:
        """Holds classifying back while the state is changed, so keep it short."""
        with self._teacher, self._lock.writing():
            self._checksum = None
            yield self.state
            self.version = version


def _listed(items: Iterable[_Item], name: str) -> list[_Item]:
    if isinstance(items, str | bytes):
        raise DataError(f"{name} is a single {type(items).__name__}, expected a list; write [{name[:-1]}]")
    return items if isinstance(items, list) else list(items)


def _paired(texts: Iterable[str], labels: Iterable[str]) -> tuple[list[str], list[str]]:
    """Checks everything before anything is learned."""
    texts, labels = _listed(texts, "texts"), _listed(labels, "labels")
    if len(texts) != len(labels):
        raise DataError(f"there are {len(texts):,} texts and {len(labels):,} labels, expected one label for each text")
    for name, items in (("text", texts), ("label", labels)):
        for kind in set(map(type, items)):
            if not issubclass(kind, str):
                raise DataError(f"every {name} must be a str, found {kind.__name__}")
    plain = {label: check_label(label) for label in set(labels)}
    return texts, [plain[label] for label in labels]


def _warn_of_empty(count: int) -> None:
    if count:
        warnings.warn(f"{count:,} of the texts held no letter or digit, and taught nothing", stacklevel=3)
