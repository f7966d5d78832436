"""Remembers the examples that the model was taught, within a byte cap.

An example is a normalised text, and its label is that of its latest lesson. Each class lists its examples in the
order in which they were last taught, which fixes rehearsal and eviction for every worker.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec
import numpy as np

from hdstream.jit import Hashes

MAX_LESSONS = 64  # an example with more lessons keeps its first one and its latest ones

DAY_MS = 86_400_000

_LESSON_BYTES = 400  # about what Python needs for one lesson, with its share of the indexes
_FILTER_MASK = (1 << 21) - 1
_serial = attrgetter("serial")


class Provenance(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A record of who gave a lesson, when, and where it came from."""

    by: str = ""
    time_ms: int = 0
    origin: str = ""  # topic:partition:offset of the feedback record
    record: str = ""  # the hdstream.id of the input record that the lesson was about
    sampled: bool = False  # whether the text was chosen without regard to whether the model was right


class Lesson(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One accepted piece of feedback: the class that a text was taught, and by whom."""

    class_id: int
    source: Provenance
    merged_from: int | None = None  # the class that it was meant for, so that a rollback of the merge can give it back


class Example(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A text with its lessons, oldest first. The latest lesson gives the example its class."""

    key: int  # the hash of the normalised text
    serial: int  # higher for an example that was taught more recently
    text: bytes
    lessons: tuple[Lesson, ...]
    embedding: bytes = b""  # quantised once, where the text entered, so that no worker's arithmetic matters

    @property
    def class_id(self) -> int:
        return self.lessons[-1].class_id

    @property
    def time_ms(self) -> int:
        """When the latest lesson was given, or 0 if it came from a file."""
        return self.lessons[-1].source.time_ms

    def is_recent(self, now_ms: int) -> bool:
        return self.time_ms > max(now_ms - DAY_MS, 0)


class ExampleStore:
    """A model's examples, indexed by key and by class. It may exceed `cap_bytes` until `eviction.evict` is called."""

    def __init__(self, cap_bytes: int, examples: Iterable[Example] = ()) -> None:
        self.cap_bytes = cap_bytes
        self.used_bytes = 0
        self.by_key: dict[int, Example] = {}  # in the order of their serials
        self.by_class: dict[int, list[Example]] = {}
        self.class_changes = 0  # how often a class has entered or left `by_class`
        self.class_bytes: defaultdict[int, int] = defaultdict(int)
        self._maybe_known = bytearray(_FILTER_MASK + 1)  # spares most texts a look-up in `by_key`
        self._filter = np.frombuffer(self._maybe_known, np.bool_)
        for example in examples:
            self.put(example)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.by_key.values())

    def __len__(self) -> int:
        return len(self.by_key)

    def put(self, example: Example) -> None:
        """Adds the newest example, in place of any with its key."""
        if example.key in self.by_key:
            self.remove(self.by_key[example.key])
        self.by_key[example.key] = example
        if example.class_id not in self.by_class:
            self.by_class[example.class_id] = []
            self.class_changes += 1
        self.by_class[example.class_id].append(example)
        self._maybe_known[example.key >> 1 & _FILTER_MASK] = True
        self._charge(example, 1)

    def recall(self, keys: Hashes) -> tuple[list[int], list[int]]:
        """Returns the rows of the batch whose texts were taught, and the class id that each was taught."""
        maybe = self._filter[keys.view(np.int64) >> 1 & _FILTER_MASK].nonzero()[0]
        rows, classes = [], []
        for row, example in zip(maybe.tolist(), map(self.by_key.get, keys[maybe].tolist()), strict=True):
            if example is not None:
                rows.append(row)
                classes.append(example.lessons[-1].class_id)
        return rows, classes

    def remove(self, example: Example) -> None:
        del self.by_key[example.key]
        members = self.by_class[example.class_id]
        del members[bisect_left(members, example.serial, key=_serial)]
        if not members:
            del self.by_class[example.class_id]
            self.class_changes += 1
        self._charge(example, -1)

    def _charge(self, example: Example, sign: int) -> None:
        size = sign * (len(example.text) + len(example.embedding) + _LESSON_BYTES * len(example.lessons))
        self.class_bytes[example.class_id] += size
        self.used_bytes += size
