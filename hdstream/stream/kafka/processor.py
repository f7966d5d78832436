"""Holds the order that both of a worker's streams rest on: decide, write, await, commit."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hdstream.stream.kafka.batch import Batch
from hdstream.stream.kafka.consumer import BatchConsumer
from hdstream.stream.kafka.outgoing import Output
from hdstream.stream.kafka.pacing import Window
from hdstream.stream.kafka.writer import CommitRefusedError, RolledBackError, Writer

_AWAIT_SECONDS = 0.25  # how long output may pile up unacknowledged under a backlog
_CLOSING_COMMITS = 20


class Work(NamedTuple):
    """What a pipeline has decided about one batch."""

    outputs: Sequence[Output]
    rows: int  # how many of the batch's rows, from the first, are dealt with; the others are read again
    on_delivered: Callable[[], None]
    is_urgent: bool = False  # whether `on_delivered` must be called before the next batch is taken


class BatchProcessor:
    """Takes batches from a consumer, and commits none before its output is delivered. One thread makes every call."""

    def __init__(
        self,
        consumer: BatchConsumer,
        writer: Writer,
        decide: Callable[[Batch], Work],
        on_written: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """Joins the consumer's group. `on_written` is told how long each batch's output took to hand over."""
        self._consumer, self._writer, self._decide, self._on_written = consumer, writer, decide, on_written
        self._undelivered: list[Callable[[], None]] = []
        self._window = Window(writer.throttle)
        self._awaited_at = self._committed_at = 0.0
        self._is_sound = True  # False once it is not known what has arrived, so that nothing more may be committed
        self._is_closed = False
        consumer.subscribe(before_revoke=self._finish, before_loss=self._abandon)

    def take(self) -> Batch | None:
        """Returns the next batch. If none comes within a moment, it finishes the earlier ones and returns None."""
        batch = self._consumer.take(self._window.batch_bytes)
        if batch is None:
            self.process(None)
        return batch

    def process(self, batch: Batch | None, *, commit_now: bool = False) -> None:
        """Deals with one batch. Under a backlog, one await and one commit serve several batches."""
        consumer, writer = self._consumer, self._writer

        # 1. Decide. This writes no output, so after an error here the earlier batches can still be committed.
        work = self._decide(batch) if batch else None

        self._is_sound = False
        try:
            # 2. Write.
            if batch and work:
                started = time.perf_counter()
                for output in work.outputs:
                    writer.send(output)
                self._on_written(time.perf_counter() - started)
                self._undelivered.append(work.on_delivered)
                self._window.add(consumer.batch_bytes)
                consumer.mark_done(batch, work.rows)

            must_await, must_commit = self._what_is_due(bool(work and work.is_urgent), commit_now)

            # 3. Await the broker's acknowledgements. A row that it refuses is diverted, and awaited in turn.
            if must_await:
                started = time.monotonic()
                writer.await_acknowledgements()
                self._awaited_at = time.monotonic()
                self._window.acknowledge(self._awaited_at - started)
                if not writer.is_transactional:
                    self._report_delivery()

            # 4. Commit. Output that was written in a transaction is delivered only now.
            if must_commit:
                self._committed_at = time.monotonic()
                consumer.commit(writer)
                self._report_delivery()
        except RolledBackError as error:
            self._undelivered = []
            self._window.fail()
            consumer.rewind(distrust_commit=isinstance(error, CommitRefusedError))
        self._is_sound = True

    def close(self) -> None:
        """Delivers and commits what it can, and leaves the group. A second call does nothing."""
        if self._is_closed:
            return
        try:
            for _ in range(_CLOSING_COMMITS):  # a commit is refused while the group rebalances
                self._finish()
                if not (self._is_sound and self._consumer.has_uncommitted):
                    break
                time.sleep(0.1)
        finally:
            self._is_closed = True
            self._consumer.close()

    def _what_is_due(self, is_urgent: bool, commit_now: bool) -> tuple[bool, bool]:
        """Returns whether to await now, and whether to commit now. A commit always comes with an await."""
        now, writer = time.monotonic(), self._writer
        is_urgent = is_urgent or self._window.is_full
        must_commit = commit_now or self._consumer.must_commit or now > self._committed_at + writer.commit_seconds
        if writer.is_transactional:
            return must_commit or is_urgent, must_commit or is_urgent
        # With no backlog, an await at once also ends the producer's wait for fuller batches.
        must_await = is_urgent or not self._consumer.is_backlogged or now > self._awaited_at + _AWAIT_SECONDS
        return must_await or must_commit, must_commit

    def _finish(self) -> None:
        if self._is_sound and not self._is_closed:
            self.process(None, commit_now=True)

    def _abandon(self) -> None:
        if not self._is_closed:
            self._writer.abandon()
        if self._writer.is_transactional:
            self._undelivered = []

    def _report_delivery(self) -> None:
        delivered, self._undelivered = self._undelivered, []
        for on_delivered in delivered:
            on_delivered()
