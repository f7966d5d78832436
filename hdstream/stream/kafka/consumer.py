"""Reads batches as a member of a consumer group, and follows the group's rebalances."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from hdstream.errors import ClusterError
from hdstream.stream.kafka.batch import Batch
from hdstream.stream.kafka.cluster import TIMEOUT_SECONDS, describe
from hdstream.stream.kafka.continuity import Continuity
from hdstream.stream.kafka.offsets import Offsets, Partition
from hdstream.stream.kafka.pacing import MAX_BATCH_RECORDS, BatchSize
from hdstream.stream.kafka.reader import take_within
from hdstream.stream.kafka.writer import Writer
from hdstream.stream.metrics import Metrics
from hdstream.stream.progress import Progress

_MAX_UNCOMMITTED = 50_000  # the most records that a crash can repeat
_PACE_SECONDS = 0.01  # between part-full batches: each has a fixed cost, so a trickle is gathered first
_WAIT_SECONDS = 0.1
_UNREADABLE = (KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError.INVALID_MSG, KafkaError._NOT_IMPLEMENTED)

log = logging.getLogger(__name__)


class BatchConsumer:
    """A group member that hands out batches, and remembers which of their rows may be committed.

    One thread makes every call, so a rebalance, which happens inside `take`, always falls between batches. Any thread
    may call `leave`, and may read `joined`, `assigned` and `active_at`, which are replaced whole and need no lock.
    """

    def __init__(
        self,
        client: Consumer,
        topics: Sequence[str],
        metrics: Metrics,
        stream: str,
        progress: Progress,
        should_wait: Callable[[], bool] = lambda: False,
    ) -> None:
        """`stream` names the consumer in metrics and logs. Its partitions are paused while `should_wait` says so."""
        self._client, self._topics, self._metrics, self._stream = client, topics, metrics, stream
        self._should_wait, self.progress = should_wait, progress
        self.joined = not topics
        self.assigned: frozenset[Partition] = frozenset()
        self.active_at = time.monotonic()  # when `take` last returned from the client
        self.is_backlogged = False
        self._offsets = Offsets()
        self._undelivered_from: dict[Partition, int] = {}  # where that is so even if the group's offset lies further on
        self.batch_bytes = 0  # about the size of the latest batch
        self._size, self._handed_out = BatchSize(), 0
        self._continuity = Continuity(client, metrics, stream)
        self._leaving = threading.Event()
        self._paused: frozenset[Partition] = frozenset()
        self._rebalanced = self._must_rewind = False
        self._measured_at = 0.0
        metrics.start_at_zero("rebalances", [stream])

    def subscribe(self, before_revoke: Callable[[], object], before_loss: Callable[[], object]) -> None:
        """Joins the group. `take` calls one of the two functions before partitions go to another member.

        At `before_revoke` a commit is still possible. At `before_loss` the partitions are gone already.
        """

        def on_revoke(_: Consumer, partitions: list[TopicPartition]) -> None:
            before_revoke()
            self._release(_named(partitions))

        def on_lost(_: Consumer, partitions: list[TopicPartition]) -> None:
            log.warning("The group has taken this worker's %s partitions away; rejoining", self._stream)
            self.joined = False
            before_loss()
            self._release(_named(partitions))

        if self._topics:
            self._client.subscribe(list(self._topics), on_assign=self._on_assign, on_revoke=on_revoke, on_lost=on_lost)

    def take(self, limit_bytes: int) -> Batch | None:
        """Returns the next batch, or None after a short wait."""
        self._size.fit(self._handed_out, time.monotonic() - self.active_at)
        self._keep_up()
        if not self.is_backlogged:
            time.sleep(max(0.0, self.active_at + _PACE_SECONDS - time.monotonic()))
        self._rebalanced = False
        messages, self.batch_bytes = take_within(self._client, self._size.records, limit_bytes, _WAIT_SECONDS)
        self.active_at, self._handed_out = time.monotonic(), len(messages)
        self.is_backlogged = (
            len(messages) >= min(self._size.records, MAX_BATCH_RECORDS // 5) or self.batch_bytes >= limit_bytes
        )
        if any(map(Message.error, messages)):
            messages = [message for message in messages if not self._is_error(message)]
        if self._rebalanced:
            messages = [message for message in messages if (message.topic(), message.partition()) in self.assigned]
        if not messages or self._must_rewind:
            return None
        batch = Batch.of(messages)
        if seeks := self._continuity.false_starts(batch):
            log.warning("Reading of %d %s partitions starts again at the group's offsets", len(seeks), self._stream)
            for partition, offset in seeks.items():
                self._client.seek(TopicPartition(*partition, offset))
            messages = [message for message in messages if (message.topic(), message.partition()) not in seeks]
            if not messages:
                return None
            batch = Batch.of(messages)
        return replace(batch, starts_afresh=True) if self._continuity.follow(batch) else batch

    def mark_done(self, batch: Batch, rows: int) -> None:
        """Notes that the output of the batch's first `rows` rows has been sent. The others will be handed out again."""
        for position in self._offsets.mark_done(batch, rows):
            self._client.seek(position)

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._offsets)

    @property
    def must_commit(self) -> bool:
        """Whether one more batch could be too many to repeat. None is handed out until a commit has succeeded."""
        return self._offsets.rows > _MAX_UNCOMMITTED - MAX_BATCH_RECORDS

    def commit(self, writer: Writer) -> None:
        """Commits all that is marked done, through the writer that has delivered its output."""
        if self._offsets and writer.commit(self._client, self._offsets.to_commit()):
            self._trust_again(self._offsets.firsts.keys())
            self._offsets.clear()
            self.progress.advance()

    def rewind(self, *, distrust_commit: bool = False) -> None:
        """Forgets what is marked done, and goes back to the committed offsets before it hands out anything more.

        With `distrust_commit`, what is marked done comes again even if the group's offsets have passed it.
        """
        if distrust_commit:
            self._undelivered_from |= self._offsets.firsts
        self._offsets.clear()
        self._must_rewind = True

    def leave(self) -> None:
        """Hands the partitions to the other workers for good."""
        self._leaving.set()

    def close(self) -> None:
        """Leaves the group, and commits nothing more."""
        self._offsets.clear()
        self._client.close()

    def _keep_up(self) -> None:
        if self._must_rewind:
            self._seek_to_committed()
        if self._leaving.is_set():
            self._leaving.clear()
            self._client.unsubscribe()
        paused = self.assigned if self.must_commit or self._should_wait() else frozenset()
        if paused != self._paused:
            self._client.resume(_listed((self._paused - paused) & self.assigned))
            self._client.pause(_listed(paused))
            self._paused = paused
        if time.monotonic() > self._measured_at + 1:
            self._measured_at = time.monotonic()
            self._measure_lag()

    def _seek_to_committed(self) -> None:
        try:
            for partition in self._client.committed(_listed(self.assigned), TIMEOUT_SECONDS / 5):
                if partition.error:
                    raise KafkaException(partition.error)
                offset = partition.offset if partition.offset >= 0 else OFFSET_BEGINNING
                offset = min(offset, self._undelivered_from.get((partition.topic, partition.partition), offset))
                self._client.seek(TopicPartition(partition.topic, partition.partition, offset))
        except KafkaException as error:  # the next take tries again, and hands out nothing until it works
            self.progress.retry(f"cannot go back to the committed offsets: {describe(error)}")
        else:
            self._must_rewind = False

    def _trust_again(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            self._undelivered_from.pop(partition, None)

    def _measure_lag(self) -> None:
        # A paused partition is not fetched, so the client knows neither its end nor perhaps the place in it.
        client, partitions, lag = self._client, _listed(self.assigned), 0
        with suppress(KafkaException):
            positions = client.committed(partitions, 1) if self._paused else client.position(partitions)
            if not self._paused:
                self._continuity.check_idle(positions)
            for partition in positions:
                if partition.offset >= 0 or self._paused:
                    low, high = client.get_watermark_offsets(partition, 1, cached=not self._paused)
                    lag += max(0, high - max(partition.offset, low))
            self._metrics.set("consumer_lag_records", lag, self._stream)

    def _is_error(self, message: Message) -> bool:
        error = message.error()
        if error is None:
            return False
        where = f"{message.topic() or self._stream}"
        if error.fatal() or error.code() in (*_UNREADABLE, KafkaError.GROUP_AUTHORIZATION_FAILED):
            raise ClusterError(f"cannot read {where}: {describe(error)}")
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise ClusterError(f"cannot read {where}: {describe(error)}; `hdstream check` lists the ACLs needed")
        self.progress.retry(f"cannot read {where}: {describe(error)}")
        return True

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.joined = self._rebalanced = True
        self.assigned |= _named(partitions)
        self._metrics.count("rebalances", self._stream)

    def _release(self, partitions: frozenset[Partition]) -> None:
        self._rebalanced = True
        self._client.resume(_listed(self._paused & partitions))  # or they would still be paused on their return
        self._paused -= partitions
        self.assigned -= partitions
        self._offsets.forget(partitions)
        self._trust_again(partitions)
        self._continuity.forget(partitions)


def _named(partitions: list[TopicPartition]) -> frozenset[Partition]:
    return frozenset((each.topic, each.partition) for each in partitions)


def _listed(partitions: frozenset[Partition]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]
