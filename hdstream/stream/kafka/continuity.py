"""Notices where a group member's reading does not go on from where it left off."""

import logging
from collections.abc import Set
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from hdstream.stream.kafka.batch import Batch
from hdstream.stream.kafka.offsets import Partition
from hdstream.stream.metrics import Metrics

_ASKING_SECONDS = 3
_FURTHEST_REWIND = 50_000  # no failed transaction goes back this far, but a new topic or a client's reset does

log = logging.getLogger(__name__)


class Continuity:
    """The offset that is due next in each partition. The consumer's thread makes every call.

    librdkafka moves on in silence when records have expired unread, and starts again when a topic is made anew.
    """

    def __init__(self, client: Consumer, metrics: Metrics, stream: str) -> None:
        self._client, self._metrics, self._stream = client, metrics, stream
        self._due: dict[Partition, int] = {}  # negative where the group has never read the partition
        self._reading: set[Partition] = set()
        metrics.start_at_zero("expired_records", [stream])

    def false_starts(self, batch: Batch) -> dict[Partition, int]:
        """Returns where to seek in each newly assigned partition whose rows must not be used.

        While an earlier owner's transaction is still open, librdkafka may start a partition at its beginning. So a
        partition's first rows count only once the group's offset is known, and does not lie beyond them.
        """
        firsts = {run[:2]: batch.offsets[run.start] for run in reversed(batch.runs) if run[:2] not in self._reading}
        for partition, first in firsts.items():
            if first < self._due.get(partition, first):
                del self._due[partition]  # the topic may have been made anew since that was looked up
        self._look_up(firsts.keys())
        seeks = {}
        for partition, first in firsts.items():
            end = self._client.get_watermark_offsets(TopicPartition(*partition), cached=True)[1]
            if partition not in self._due:
                seeks[partition] = first
            elif first < self._due[partition] <= end:
                seeks[partition] = self._due[partition]
        return seeks

    def follow(self, batch: Batch) -> bool:
        """Notes a batch. Returns whether it starts any partition afresh, whose topic may then be a new one."""
        starts_afresh = False
        for topic, number, start, stop in batch.runs:
            partition, first = (topic, number), batch.offsets[start]
            due = self._due[partition]
            if first > due:
                self._count_expired(partition, first)
            elif due - first > _FURTHEST_REWIND:
                log.warning("Reading %s:%d went back from offset %d to %d", topic, number, due, first)
            starts_afresh |= first < due or partition not in self._reading
            self._reading.add(partition)
            self._due[partition] = batch.offsets[stop - 1] + 1
        return starts_afresh

    def check_idle(self, positions: list[TopicPartition]) -> None:
        """Looks for expired records where none has come after them."""
        self._look_up({(each.topic, each.partition) for each in positions})
        for each in positions:
            partition = each.topic, each.partition
            if partition in self._due:
                self._due[partition] = max(self._due[partition], each.offset)  # past any transaction's marker
                if each.offset < 0:  # or else all that is missing from the topic may lie in the client's queue
                    self._count_expired(partition, None)

    def forget(self, partitions: Set[Partition]) -> None:
        self._due = {partition: offset for partition, offset in self._due.items() if partition not in partitions}
        self._reading -= partitions

    def _look_up(self, partitions: Set[Partition]) -> None:
        if new := [TopicPartition(*partition) for partition in partitions if partition not in self._due]:
            with suppress(KafkaException):
                committed = self._client.committed(new, _ASKING_SECONDS)
                self._due |= {(each.topic, each.partition): each.offset for each in committed if not each.error}

    def _count_expired(self, partition: Partition, first_read: int | None) -> None:
        """A gap that lies after the partition's first offset is compaction or an aborted transaction."""
        due, (low, _) = (
            self._due[partition],
            self._client.get_watermark_offsets(TopicPartition(*partition), cached=True),
        )
        resumed_at = low if first_read is None else min(low, first_read)
        if 0 <= due < resumed_at:
            self._due[partition] = resumed_at
            self._metrics.count("expired_records", self._stream, by=resumed_at - due)
            where = f"{partition[0]}:{partition[1]}:{due}-{resumed_at - 1}"
            log.error("%d records were deleted from their topic before they were read: %s", resumed_at - due, where)
