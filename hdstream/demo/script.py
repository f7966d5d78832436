"""Plays the demo: streams messages, answers some with feedback, and scores the model on messages never taught."""

import asyncio
import random
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from hdstream.errors import DataError
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.settings import Settings
from hdstream.stream.config import Config
from hdstream.stream.feedback.client import send_feedback
from hdstream.stream.kafka.mock import MockBroker, MockCluster
from hdstream.stream.kafka.outgoing import Record
from hdstream.stream.kafka.writer import AtLeastOnceWriter
from hdstream.stream.plugin.router import Router
from hdstream.stream.plugin.standalone import StandaloneApp
from hdstream.stream.progress import Job, Progress
from hdstream.stream.routing.results import RoutedBatch, RoutedRecord
from hdstream.stream.shutdown import Shutdown

_ROUNDS = 20
_MAX_STREAMED, _MAX_UNSEEN = 12_000, 1000
_MAX_CHARACTERS = 4096  # what the encoder reads
_BYTES_IN_FLIGHT = 1_000_000  # the embedded broker drops what is beyond 5 MiB in a partition
_PATIENCE_SECONDS = 60

Labelled = list[tuple[str, str]]


@dataclass
class Scene:
    """All that the demo has to show."""

    unseen: int
    accuracies: list[float] = field(default_factory=list)
    topics: Counter[str] = field(default_factory=Counter)
    recent: deque[tuple[RoutedRecord, str]] = field(default_factory=lambda: deque(maxlen=8))  # with the true label
    corrected: int = 0
    reviewed: int = 0
    seeded: int = 0


class Demo:
    def __init__(self, examples: Labelled, seconds: float) -> None:
        self._seconds = seconds
        self._seeds, self._streamed, self._unseen = _split(examples)
        self.scene = Scene(len(self._unseen))
        self._delivered: list[RoutedRecord] = []

    async def play(self, show: Callable[[], None]) -> None:
        broker = MockBroker()
        config = Config.from_dict(
            {
                "name": "demo",
                "labels": [label for _, label in self._seeds],
                "kafka": {"brokers": broker.address},
                "input": {"topics": ["demo.messages"]},
                "web": {"port": 0},
            }
        )
        self._names, self._cluster = config.names(), MockCluster(config)
        self._writer = AtLeastOnceWriter(self._cluster, Shutdown(), Progress(Job.ROUTING))
        app = StandaloneApp("demo")
        self._router = Router(app, config, MockCluster)
        self._router.on_routed(self._on_routed)
        async with app.running():
            playing = asyncio.create_task(self._rounds(show))
            playing.add_done_callback(lambda _: app.ending.set())
            await app.ending.wait()
            if playing.done():
                playing.result()
            playing.cancel()

    async def _rounds(self, show: Callable[[], None]) -> None:
        await self._until(lambda: self._router.is_ready)
        await self._teach([{"text": text, "label": label} for text, label in self._seeds])
        self.scene.seeded = len(self._seeds)
        await self._score()
        started, rounds = time.monotonic(), min(_ROUNDS, len(self._streamed))
        for number in range(rounds):
            lessons = []
            for record, truth in await self._route(self._streamed[number::rounds]):
                self.scene.topics[record.topic] += 1
                self.scene.recent.append((record, truth))
                if record.reason or record.label != truth:
                    lessons.append({"id": record.id, "label": truth, "by": "demo"})
                    self.scene.reviewed += bool(record.reason)
                    self.scene.corrected += not record.reason
            await self._teach(lessons)
            await self._score()
            show()
            await asyncio.sleep(started + self._seconds * (number + 1) / rounds - time.monotonic())

    async def _score(self) -> None:
        right = sum(record.label == truth for record, truth in await self._route(self._unseen))
        self.scene.accuracies.append(right / len(self._unseen))

    async def _route(self, examples: Labelled) -> list[tuple[RoutedRecord, str]]:
        self._delivered, sent = [], 0
        while sent < len(examples):
            part: list[Record] = []
            size = 0
            while sent < len(examples) and size < _BYTES_IN_FLIGHT:
                value = examples[sent][0].encode()
                part.append((self._names.inputs[0], value, b"%d" % sent, 0, []))
                size, sent = size + len(value), sent + 1
            await asyncio.to_thread(self._writer.write, part)
            await self._until(partial(self._has_delivered, sent))
        return [(record, examples[int(record.key or 0)][1]) for record in self._delivered]

    async def _teach(self, lessons: list[dict[str, str]]) -> None:
        await asyncio.to_thread(send_feedback, self._cluster, self._names, lessons, _PATIENCE_SECONDS)

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not condition():
                await asyncio.sleep(0.005)

    def _has_delivered(self, count: int) -> bool:
        return len(self._delivered) >= count

    def _on_routed(self, batch: RoutedBatch) -> None:
        self._delivered += batch


def _split(examples: Labelled) -> tuple[Labelled, Labelled, Labelled]:
    """Returns one example of each label to start from, the stream, and a quarter that is scored but never taught."""
    random.Random(0).shuffle(examples)
    keys = Encoder(Settings()).keys([text for text, _ in examples])
    pairs = zip(keys, examples, strict=True)
    distinct = {key: (text[:_MAX_CHARACTERS], label) for key, (text, label) in pairs if key}.values()
    seeds = {label: (text, label) for text, label in distinct}
    rest = [example for example in distinct if example != seeds[example[1]]]
    if len(seeds) < 2 or len(rest) < 4:
        raise DataError(
            f"the demo needs at least 2 labels and 4 more distinct texts than labels; "
            f"found {len(seeds)} and {len(distinct)}"
        )
    unseen = min(len(rest) // 4, _MAX_UNSEEN)
    return list(seeds.values()), rest[unseen : unseen + _MAX_STREAMED], rest[:unseen]
