"""Working through the review or audit topic, a record at a time. The place reached is a consumer group's offset."""

import time
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from hdstream.errors import ClusterError
from hdstream.stream import naming
from hdstream.stream.batches import Batch
from hdstream.stream.cluster import TIMEOUT_SECONDS
from hdstream.stream.console import Console
from hdstream.stream.outbox import Headers, Outbox, Record
from hdstream.stream.texts import TextReader
from hdstream.stream.topics import Topics

_TUNING = {"enable.partition.eof": True, "queued.min.messages": 100}


@dataclass
class Case:
    batch: Batch  # of one record
    text: str

    def stamp(self, name: str) -> str:
        return (self.batch.header(0, name) or b"").decode(errors="replace")


class ReviewQueue:
    def __init__(self, console: Console, audit: bool, by: str) -> None:
        self._console, self._audit, self._by = console, audit, by
        cluster, names = console.cluster, console.names
        self.topic = names.audit if audit else names.review
        partitions = cluster.partition_counts().get(self.topic)
        if partitions is None:
            raise ClusterError(f"there is no topic {self.topic}" + "; set audit_share in [feedback]" * audit)
        # A skipped record goes to the back of the topic, and so past the end of this sitting.
        self._ends = [cluster.bounds(self.topic, number)[1] for number in range(partitions)]
        self._reader, self._topics = TextReader(console.config, console.model), Topics(cluster, console.config)
        self._outbox = Outbox(cluster, tuning={"message.max.bytes": console.config.input.max_record_bytes + 1024})
        self._consumer = cluster.member(self.topic, **_TUNING)
        self._open: set[int] | None = None  # partitions with records left; None until the group has assigned any
        self._consumer.subscribe([self.topic], on_assign=self._on_assign, on_revoke=self._on_revoke)

    def next(self) -> Case | None:
        """None once this reviewer's partitions hold nothing more."""
        deadline = time.monotonic() + 2 * TIMEOUT_SECONDS
        while self._open is None or self._open:
            message = self._consumer.poll(0.2)
            if message is None:
                if time.monotonic() > deadline:
                    raise ClusterError(f"timed out reading {self.topic}")
                continue
            partition, error = message.partition() or 0, message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            if self._open is None or partition not in self._open:
                continue
            if error or (message.offset() or 0) >= self._ends[partition]:
                self._open.discard(partition)
                continue
            self._console.replica.catch_up()
            return Case(Batch([message]), self._reader.read([message.value() or b""])[0][0])
        return None

    def answer(self, case: Case, label: str) -> None:
        """Teaches the label, and sends the record on unless it is on that route already."""
        console, batch = self._console, case.batch
        classes = console.model.state.classes
        route = self._topics.routes(classes).get(classes.require(label))
        if route is None:
            raise ClusterError(
                f"the topic of {label!r} is missing and cannot be created; the record stays in {self.topic}"
            )
        record_id, said = case.stamp(naming.ID) or batch.ids[0].decode(), case.stamp(naming.LABEL)
        lesson: Headers = [
            (naming.CORRECTION, label),
            (naming.BY, self._by),
            (naming.ID, record_id),
            (naming.LABEL, said),
        ]
        if self._audit:
            lesson.append((naming.AUDIT, "true"))
        # Keyed by the reviewer, so that a second answer for one text is applied second.
        records: list[Record] = [(console.names.feedback[0], batch.values[0], self._by.encode(), 0, lesson)]
        routed_already = self._audit and classes.known.get(said) == classes.current[label]
        if not (routed_already or console.config.shadow):
            stamp: Headers = [
                (naming.ID, record_id),
                (naming.LABEL, label),
                (naming.CONFIDENCE, "1.000"),
                (naming.VERSION, str(console.model.version)),
                (naming.BY, self._by),
            ]
            records.append(
                (route, batch.values[0], batch.keys[0], batch.timestamps[0], batch.foreign_headers(0) + stamp)
            )
        self._pass(case, records)

    def skip(self, case: Case) -> None:
        batch = case.batch
        self._pass(case, [(self.topic, batch.values[0], batch.keys[0], batch.timestamps[0], batch.headers[0] or [])])

    def discard(self, case: Case) -> None:
        self._pass(case, [])

    def close(self) -> None:
        self._consumer.close()

    def _pass(self, case: Case, records: list[Record]) -> None:
        self._outbox.deliver(records)
        self._outbox.commit(
            self._consumer, [TopicPartition(self.topic, case.batch.runs[0].partition, case.batch.offsets[0] + 1)]
        )

    def _on_assign(self, _: object, partitions: list[TopicPartition]) -> None:
        self._open = (self._open or set()) | {each.partition for each in partitions if each.partition < len(self._ends)}

    def _on_revoke(self, _: object, partitions: list[TopicPartition]) -> None:
        self._open = (self._open or set()) - {each.partition for each in partitions}
