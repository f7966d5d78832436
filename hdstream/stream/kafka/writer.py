"""Defines what a writer does, and holds the one that delivers at least once."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from confluent_kafka import Consumer, KafkaException, TopicPartition

from hdstream.stream.kafka.cluster import Cluster, describe
from hdstream.stream.kafka.outgoing import Output, Record, Records
from hdstream.stream.kafka.pacing import Throttle
from hdstream.stream.kafka.producer import BY_KEY, NumberedProducer
from hdstream.stream.kafka.refusals import Refusals, Retries, calls_for_compression, fault_of
from hdstream.stream.progress import Progress
from hdstream.stream.shutdown import Shutdown

_MAX_RENEWALS = 3  # of the client, for one output

log = logging.getLogger(__name__)


class RolledBackError(Exception):
    """All that was sent since the last commit has been taken back, so its input must be read again."""


class CommitRefusedError(RolledBackError):
    """The broker has said that a commit did not happen, so none of its offsets count, whatever the group now holds.

    A Kafka 4.1 broker that comes back from a crash before it is fenced can commit a part of a transaction, such as its
    offsets, while its successor aborts the rest.
    """


class Writer(Protocol):
    """Carries out outputs under one guarantee. One thread at a time may use it, and none after it has raised."""

    is_transactional: bool  # whether output counts as delivered only once it is committed
    commit_seconds: float  # how often to commit
    throttle: Throttle

    def send(self, output: Output) -> None:
        """Starts to write an output, and keeps it until the broker has acknowledged it."""

    def await_acknowledgements(self) -> None:
        """Returns once the broker has every row that was sent, or whatever a refused row was diverted to."""

    def commit(self, consumer: Consumer, offsets: list[TopicPartition]) -> bool:
        """Commits the input whose output has been acknowledged. Returns False if that must be tried again later."""

    def abandon(self) -> None:
        """Takes back what can still be taken back, since its input now belongs to another worker."""

    def close(self) -> None: ...


class AtLeastOnceWriter:
    """A `Writer` whose output is delivered when it is acknowledged. A crash before the commit repeats it."""

    is_transactional = False
    commit_seconds = 1.0

    def __init__(
        self,
        cluster: Cluster,
        shutdown: Shutdown,
        progress: Progress,
        tuning: Mapping[str, Any] | None = None,
        *,
        ordered: bool = False,
    ) -> None:
        """An `ordered` writer writes to partition 0, and stops altogether rather than leave a gap."""
        self._cluster, self._shutdown, self._progress = cluster, shutdown, progress
        self._tuning, self._is_ordered = dict(tuning or {}), ordered
        self.throttle, self._renewals = cluster.throttle, 0
        self._outputs: list[Output] = []
        self._producer = self._open()

    def send(self, output: Output) -> None:
        first = sum(map(len, self._outputs))
        self._outputs.append(output)
        self._producer.send(first, len(output), output.records())

    def await_acknowledgements(self) -> None:
        if refusals := self._producer.flush():
            retries, self._renewals = Retries(self._outputs), 0
            self._recover(retries, refusals)
            while resend := retries.next_resend():
                self._producer.send(resend.first, len(resend.records), resend.records)
                self._recover(retries, self._producer.flush())
        self._outputs = []

    def write(self, records: Iterable[Record]) -> None:
        """Returns once the broker has acknowledged these records, or raises `ClusterError` if it refuses one."""
        self.send(Records(records))
        self.await_acknowledgements()

    def commit(self, consumer: Consumer, offsets: list[TopicPartition]) -> bool:
        assert not self._outputs, "a commit must not pass output that the broker has not acknowledged"
        try:
            for each in consumer.commit(offsets=offsets, asynchronous=False):
                if each.error:
                    raise KafkaException(each.error)
        except KafkaException as error:  # a rebalance causes this; at worst, the records are read again
            self._progress.retry(f"cannot commit: {describe(error)}")
            return False
        return True

    def abandon(self) -> None:
        """Does nothing: what is on its way still arrives, as a duplicate at worst."""

    def close(self) -> None:
        self._producer.close()

    def _recover(self, retries: Retries, refusals: Refusals) -> None:
        """Takes a new client if the old one has given records up, as it may when their topic is deleted."""
        given_up = {number: error for number, error in refusals.items() if not fault_of(error)}
        may_renew = not self._is_ordered and self._renewals < _MAX_RENEWALS
        if given_up and may_renew:
            self._progress.retry(f"the client has given up some records: {describe(next(iter(given_up.values())))}")
            self._renewals += 1
            retries.send_again(given_up)
            refusals = {number: error for number, error in refusals.items() if number not in given_up}
        if may_renew and ((calls_for_compression(refusals) and start_compressing(self._tuning)) or given_up):
            self._producer.close()
            self._producer = self._open()
        retries.note(refusals, time.time() * 1000)

    def _open(self) -> NumberedProducer:
        client = self._cluster.producer(self._tuning, {"enable.gapless.guarantee": self._is_ordered})
        return NumberedProducer(client, self._shutdown, self._progress, partition=0 if self._is_ordered else BY_KEY)


def start_compressing(tuning: dict[str, Any]) -> bool:
    """Turns compression on in a writer's tuning. Returns False if it was on already."""
    if "compression.type" in tuning:
        return False
    log.info("A record is too large for its topic as it is, so this writer compresses from now on")
    tuning["compression.type"] = "zstd"
    return True
