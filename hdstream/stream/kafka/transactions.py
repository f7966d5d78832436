"""Holds the writer that delivers exactly once, and all that hdstream knows about Kafka's transactions."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from hdstream.errors import ClusterError
from hdstream.stream.kafka.cluster import Cluster, describe
from hdstream.stream.kafka.outgoing import Output, Record
from hdstream.stream.kafka.producer import NumberedProducer
from hdstream.stream.kafka.refusals import Refusals, Retries, calls_for_compression, fault_of
from hdstream.stream.kafka.writer import CommitRefusedError, RolledBackError, start_compressing
from hdstream.stream.progress import Progress
from hdstream.stream.shutdown import Shutdown
from hdstream.stream.threads import in_background

_TIMEOUT_SECONDS = 10  # how long a killed worker's open transaction holds up readers


class TransactionalWriter:
    """A `Writer` that commits output and offsets in one transaction. If that fails, it raises `RolledBackError`."""

    is_transactional = True
    commit_seconds = 0.1

    def __init__(
        self, cluster: Cluster, shutdown: Shutdown, progress: Progress, tuning: Mapping[str, Any], id_prefix: str
    ) -> None:
        self._cluster, self._shutdown, self._progress, self._tuning = cluster, shutdown, progress, dict(tuning)
        # The group's generation fences a stale worker, so the id need not outlive the process.
        self._id = f"{id_prefix}.{uuid.uuid4().hex}"
        self.throttle = cluster.throttle
        self._outputs: list[Output] = []
        self._begun = False
        self._producer = self._open()

    def send(self, output: Output) -> None:
        first = sum(map(len, self._outputs))
        self._outputs.append(output)
        with self._rolling_back():
            self._send(first, len(output), output.records())

    def await_acknowledgements(self) -> None:
        with self._rolling_back():
            if refusals := self._producer.flush():
                retries = Retries(self._outputs)
                self._recover(retries, refusals)
                while resend := retries.next_resend():
                    self._send(resend.first, len(resend.records), resend.records)
                    self._recover(retries, self._producer.flush())

    def commit(self, consumer: Consumer, offsets: list[TopicPartition]) -> bool:
        with self._rolling_back():
            self._begin()
            group = consumer.consumer_group_metadata()
            self._persist(partial(self._producer.client.send_offsets_to_transaction, offsets, group))
            self._end()
        self._begun, self._outputs = False, []
        return True

    def abandon(self) -> None:
        self._outputs = []
        self._abort()

    def close(self) -> None:
        self._producer.close()

    @contextmanager
    def _rolling_back(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._roll_back(error)
            raise RolledBackError from None

    def _end(self) -> None:
        """Commits, and waits out a change of coordinator, since only its answer tells what became of the commit."""
        try:
            self._persist(self._producer.client.commit_transaction, 2 * _TIMEOUT_SECONDS)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._FENCED:
                raise
            self._roll_back(error)
            raise CommitRefusedError from None

    def _roll_back(self, error: KafkaException) -> None:
        self._progress.retry(
            f"a transaction failed, so its records are routed again in smaller ones: {describe(error)}"
        )
        self.abandon()

    def _send(self, first: int, count: int, records: Iterable[Record | None]) -> None:
        self._begin()
        self._producer.send(first, count, records)

    def _recover(self, retries: Retries, refusals: Refusals) -> None:
        """One refusal dooms a transaction, so a new one starts and everything is sent again."""
        # The other errors say only that the transaction had failed or timed out. Their records are innocent.
        verdicts = {number: error for number, error in refusals.items() if fault_of(error)}
        if verdicts:
            if calls_for_compression(verdicts):
                start_compressing(self._tuning)
            self._abort()
            retries.start_over()
        elif refusals:
            raise KafkaException(next(iter(refusals.values())))
        retries.note(verdicts, time.time() * 1000)

    def _begin(self) -> None:
        if not self._begun:
            self._begun = True  # set first, so that a producer which cannot begin is replaced too
            self._producer.client.begin_transaction()

    def _abort(self) -> None:
        """A new producer with the same id ends the old one's transaction, whatever state that was left in."""
        if self._begun:
            self._producer.close()
            self._begun = False
            self._producer = self._open()

    def _open(self) -> NumberedProducer:
        timeouts = dict.fromkeys(("transaction.timeout.ms", "message.timeout.ms"), _TIMEOUT_SECONDS * 1000)
        while True:
            client = self._cluster.producer(self._tuning, {**timeouts, "transactional.id": self._id})
            try:
                self._persist(client.init_transactions)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise ClusterError(f"cannot start transactions for exactly-once: {describe(error)}") from None
                self._progress.retry(f"cannot start a transaction: {describe(error)}")
            else:
                # After one refusal the rest of a transaction is never sent, so there is nothing to wait for.
                return NumberedProducer(client, self._shutdown, self._progress, stop_at_refusal=True)

    def _persist(self, call: Callable[[float], object], seconds: float = _TIMEOUT_SECONDS) -> None:
        """Retries a transactional call for so many seconds, which by default is as long as a transaction lives.

        After a pause or a broker's restart, librdkafka may never return from sending offsets, whatever its timeout. So
        the call has a thread of its own, which is then left behind with its producer.
        """
        called_at = time.monotonic()
        deadline = called_at + seconds

        def attempt() -> object:
            nonlocal called_at
            while True:
                called_at = time.monotonic()
                try:
                    return call(_TIMEOUT_SECONDS)
                except KafkaException as error:
                    if not error.args[0].retriable() or time.monotonic() > deadline:
                        raise
                time.sleep(0.01)

        outcome = in_background("transaction", attempt)
        while not wait([outcome], 0.2).done:
            self._shutdown.raise_if_overdue()
            if time.monotonic() > min(deadline, called_at + _TIMEOUT_SECONDS) + 1:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the client did not answer", retriable=True))
        outcome.result()
