"""Keeps track of how far each partition has been dealt with. Nothing here does I/O."""

from collections.abc import Set

from confluent_kafka import TopicPartition

from hdstream.stream.kafka.batch import Batch

Partition = tuple[str, int]


class Offsets:
    """The offsets that may be committed once the output that has been sent is acknowledged."""

    def __init__(self) -> None:
        self._next: dict[Partition, int] = {}
        self.firsts: dict[Partition, int] = {}  # where each partition's uncommitted rows start
        self.rows = 0  # how many have been marked done since all were last committed

    def __bool__(self) -> bool:
        return bool(self._next)

    def mark_done(self, batch: Batch, rows: int) -> list[TopicPartition]:
        """Notes that the batch's first `rows` rows are dealt with. Returns where to seek to read the others again."""
        self.rows += rows
        again: dict[Partition, int] = {}
        for topic, partition, start, stop in batch.runs:
            if start < rows:
                self.firsts.setdefault((topic, partition), batch.offsets[start])
                self._next[topic, partition] = batch.offsets[min(stop, rows) - 1] + 1
            if stop > rows:
                again.setdefault((topic, partition), batch.offsets[max(start, rows)])
        return _listed(again)

    def to_commit(self) -> list[TopicPartition]:
        return _listed(self._next)

    def forget(self, partitions: Set[Partition]) -> None:
        """Drops the offsets of partitions that this worker no longer owns."""
        self._next = {partition: offset for partition, offset in self._next.items() if partition not in partitions}
        self.firsts = {partition: self.firsts[partition] for partition in self._next}
        if not self._next:
            self.rows = 0

    def clear(self) -> None:
        self._next, self.firsts, self.rows = {}, {}, 0


def _listed(offsets: dict[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
