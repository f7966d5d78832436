"""Writing records, and the one place that knows the order "deliver, then commit".

The outbox keeps what it has sent until the broker has acknowledged all of it. A record that the broker refuses is
tried again alone, since a refusal hits its whole batch, and is then replaced by whatever its parcel offers instead.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from hdstream.errors import ClusterError
from hdstream.stream.cluster import TIMEOUT_SECONDS, Cluster, describe

Headers = list[tuple[str, str | bytes | None]]
Record = tuple[str, bytes | None, bytes | None, int, Headers]  # topic, value, key, timestamp (0 for now), headers

# Refusals that are about a record. Any other is about its topic.
RECORD_FAULTS = frozenset(
    {
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.RECORD_LIST_TOO_LARGE,
        KafkaError.INVALID_RECORD,
        KafkaError.INVALID_MSG,
        KafkaError.INVALID_TIMESTAMP,
    }
)
TOPIC_FAULTS = frozenset(
    {
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.UNKNOWN_TOPIC_OR_PART,
        KafkaError.TOPIC_EXCEPTION,
        KafkaError.POLICY_VIOLATION,
        KafkaError._UNKNOWN_TOPIC,
        KafkaError._UNKNOWN_PARTITION,
    }
)

_BY_KEY = -1
_TRANSACTION_TIMEOUT_MS = 10_000  # how long a killed worker's open transaction holds up readers

log = logging.getLogger(__name__)


class StoppedError(Exception):
    """The worker was told to stop and could wait no longer. Nothing undelivered has been committed."""


class RolledBackError(Exception):
    """The transaction is gone, with all that was sent in it. Read again from the committed offsets."""


@dataclass
class Parcel:
    records: Iterable[Record]  # which can be iterated again
    replace: Callable[[Record, KafkaError], Record | None] = lambda record, error: None
    on_delivered: Callable[[], None] = lambda: None

    def listed(self) -> list[Record]:
        if not isinstance(self.records, list):
            self.records = list(self.records)
        return self.records


class Outbox:
    """Delivers at least once. Use it from one thread."""

    commit_seconds = 1.0

    def __init__(
        self,
        cluster: Cluster,
        given_up: Callable[[], bool] = lambda: False,
        tuning: Mapping[str, Any] | None = None,
        partition: int = _BY_KEY,
    ) -> None:
        self._partition = partition
        self._cluster, self._given_up, self._tuning = cluster, given_up, tuning or {}
        self._parcels: list[Parcel] = []
        self._refusals: dict[tuple[str | None, bytes | None, bytes | None], KafkaError] = {}
        self._broken: Exception | None = None
        self._producer = self._open()

    def send(self, parcel: Parcel) -> None:
        with self._accounting():
            self._parcels.append(parcel)
            self._produce(parcel.records)
            self._producer.poll(0)

    def deliver(self, records: list[Record]) -> None:
        self.send(Parcel(records))
        self.settle()

    def settle(self) -> None:
        """Returns once the broker has acknowledged everything sent."""
        with self._accounting():
            self._wait_for_acknowledgements()
            self._report_delivery()

    def commit(self, consumer: Consumer, offsets: list[TopicPartition]) -> bool:
        self.settle()
        try:
            return not any(each.error for each in consumer.commit(offsets=offsets, asynchronous=False))
        except KafkaException as error:  # as in a rebalance; at worst, the records are read again
            log.info("The commit waits: %s", describe(error))
            return False

    def abandon(self) -> None:
        """The partitions now belong to another worker. What is on its way still arrives, as a duplicate at worst."""

    def close(self) -> None:
        self._producer.purge()
        self._producer.flush(0)

    @contextmanager
    def _accounting(self) -> Iterator[None]:
        """After a failure part-way, it is no longer known what arrived, so nothing more may be sent or committed."""
        if self._broken:
            raise self._broken
        try:
            yield
        except RolledBackError:
            raise
        except Exception as error:
            self._broken = error
            raise

    def _open(self, **rules: Any) -> Producer:
        return self._cluster.producer(self._tuning, {"on_delivery": self._on_refusal, **rules})

    def _on_refusal(self, error: KafkaError, message: Message) -> None:
        # A delivery report has no headers, so a record is known by its topic, key and value.
        self._refusals[message.topic(), message.key(), message.value()] = error

    def _produce(self, records: Iterable[Record]) -> None:
        produce: Any = self._producer.produce
        partition = self._partition
        for topic, value, key, timestamp, headers in records:
            while True:
                try:
                    produce(topic, value, key, partition, None, None, timestamp, headers)  # faster than by keyword
                except BufferError:
                    self._flush()
                    if self._is_doomed():
                        return
                    continue
                except KafkaException as error:
                    self._refusals[topic, key, value] = error.args[0]
                break

    def _flush(self) -> None:
        while self._producer.flush(0.2) and not self._is_doomed():
            if self._given_up():
                raise StoppedError

    def _is_doomed(self) -> bool:
        return False

    def _wait_for_acknowledgements(self) -> None:
        self._flush()
        alone: set[tuple[int, int]] = set()
        while self._refusals:
            refusals, self._refusals = self._refusals, {}
            again = self._reconsider(refusals, alone)
            for number, place in self._to_resend(again):
                if (number, place) in alone:
                    self._flush()
                self._produce(self._parcels[number].listed()[place : place + 1])
                if (number, place) in alone:
                    self._flush()
            self._flush()

    def _reconsider(self, refusals: Mapping[Any, KafkaError], alone: set[tuple[int, int]]) -> list[tuple[int, int]]:
        """Decides what becomes of each refused record, and returns their places."""
        refused = []
        for number, parcel in enumerate(self._parcels):
            for place, record in enumerate(parcel.listed()):
                error = refusals.get((record[0], record[2], record[1]))
                if error is None:
                    continue
                refused.append((number, place))
                if error.code() in RECORD_FAULTS and (number, place) not in alone:
                    alone.add((number, place))
                elif error.code() in RECORD_FAULTS | TOPIC_FAULTS and (instead := parcel.replace(record, error)):
                    parcel.listed()[place] = instead
                else:
                    self._on_unmendable(record[0], error)
        return refused

    def _on_unmendable(self, topic: str, error: KafkaError) -> None:
        raise ClusterError(f"cannot write to {topic}: {describe(error)}. Nothing undelivered was committed")

    def _to_resend(self, refused: list[tuple[int, int]]) -> list[tuple[int, int]]:
        return refused

    def _report_delivery(self) -> None:
        parcels, self._parcels = self._parcels, []
        for parcel in parcels:
            parcel.on_delivered()


class TransactionalOutbox(Outbox):
    """Delivers exactly once: records and offsets are committed in one transaction."""

    commit_seconds = 0.1

    def __init__(
        self, cluster: Cluster, given_up: Callable[[], bool], tuning: Mapping[str, Any], id_prefix: str
    ) -> None:
        # The group's generation fences a stale worker, so the id need not outlive the process.
        self._id = f"{id_prefix}.{uuid.uuid4().hex}"
        self._begun = False
        super().__init__(cluster, given_up, tuning)

    def settle(self) -> None:
        """Nothing counts as delivered before the commit."""

    def commit(self, consumer: Consumer, offsets: list[TopicPartition]) -> bool:
        with self._accounting():
            self._commit_transaction(consumer, offsets)
        return True

    def _commit_transaction(self, consumer: Consumer, offsets: list[TopicPartition]) -> None:
        try:
            self._begin()
            self._wait_for_acknowledgements()
            group = consumer.consumer_group_metadata()
            self._persist(lambda: self._producer.send_offsets_to_transaction(offsets, group, 1))
            self._persist(lambda: self._producer.commit_transaction(1))
        except KafkaException as error:
            log.warning("A transaction failed, so its records are routed again: %s", describe(error))
            self.abandon()
            raise RolledBackError from None
        self._begun = False
        self._report_delivery()

    def abandon(self) -> None:
        self._parcels = []
        self._abort()

    def _open(self, **rules: Any) -> Producer:
        timeouts = dict.fromkeys(("transaction.timeout.ms", "message.timeout.ms"), _TRANSACTION_TIMEOUT_MS)
        producer = super()._open(**timeouts, **{"transactional.id": self._id})
        try:
            self._persist(lambda: producer.init_transactions(TIMEOUT_SECONDS / 5))
        except KafkaException as error:
            raise ClusterError(f"cannot start transactions for exactly-once: {describe(error)}") from None
        return producer

    def _begin(self) -> None:
        if not self._begun:
            self._producer.begin_transaction()
            self._begun = True

    def _produce(self, records: Iterable[Record]) -> None:
        self._begin()
        super()._produce(records)

    def _is_doomed(self) -> bool:
        """After one refusal the rest of a transaction is never sent, so there is nothing to wait for."""
        return bool(self._refusals)

    def _abort(self) -> None:
        """A new producer with the same id ends the old one's transaction, whatever state that was left in."""
        if self._begun:
            self.close()
            self._begun, self._refusals = False, {}
            self._producer = self._open()

    def _on_unmendable(self, topic: str, error: KafkaError) -> None:
        if error.code() in RECORD_FAULTS | TOPIC_FAULTS:
            super()._on_unmendable(topic, error)
        # Otherwise the transaction had already failed or timed out, and the record is innocent.

    def _to_resend(self, refused: list[tuple[int, int]]) -> list[tuple[int, int]]:
        self._abort()
        return [(number, place) for number, parcel in enumerate(self._parcels) for place in range(len(parcel.listed()))]

    def _persist(self, call: Callable[[], object]) -> None:
        while True:
            try:
                call()
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
                if self._given_up():
                    raise StoppedError from None
                time.sleep(0.01)
            else:
                return
