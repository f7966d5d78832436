"""Does the feedback agent's work on one batch: journals its lessons, and answers with what became of each."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from confluent_kafka import KafkaException

from hdstream.stream.config import Config
from hdstream.stream.feedback.parse import Feedback, FeedbackReader
from hdstream.stream.feedback.receipts import Answer, Receipts, agrees
from hdstream.stream.feedback.sources import FeedbackSources, fingerprint
from hdstream.stream.journal.entries import Teach
from hdstream.stream.journal.replica import Replica
from hdstream.stream.kafka.batch import Batch
from hdstream.stream.kafka.cluster import describe
from hdstream.stream.kafka.offsets import Partition
from hdstream.stream.kafka.processor import Work
from hdstream.stream.metrics import Metrics
from hdstream.stream.progress import Progress
from hdstream.stream.reasons import REJECTION_REASONS, FeedbackOutcome, Reason
from hdstream.stream.routing.isolate import find_poison_records

_MAX_TEXT_CHARACTERS = 100_000  # only a text padded with invisible characters is this long after the encoder's cut


class _Prepared(NamedTuple):
    text: str  # as the journal holds it
    embedding: bytes
    predicted: str | None  # the label that the model gives it now


class FeedbackPipeline:
    """Decides on feedback batches for a `BatchProcessor`. Only the feedback thread may use it."""

    def __init__(
        self,
        config: Config,
        replica: Replica,
        reader: FeedbackReader,
        sources: FeedbackSources,
        metrics: Metrics,
        progress: Progress,
    ) -> None:
        self._replica, self._reader, self._sources = replica, reader, sources
        self._names, self._settings, self._metrics, self._progress = config.names(), config.feedback, metrics, progress
        metrics.start_at_zero("feedback", FeedbackOutcome)
        metrics.start_at_zero("dead_letters", ["feedback"], REJECTION_REASONS)

    def decide(self, batch: Batch) -> Work:
        """Deals with the rows up to the first that meets a freeze or an outage. That one and the rest come again."""
        try:
            received = self._reader.read(batch)
            by_row = self._journal(batch, received)
        except KafkaException as error:
            self._progress.retry(describe(error))
            time.sleep(0.5)
            received, by_row = [], {}
        answers: list[Answer] = []
        while len(answers) in by_row:
            answers.append(by_row[len(answers)])
        model = self._replica.model
        receipts = Receipts(self._names, model.state.classes, model.version, batch, received, answers)
        self._metrics.observe_delays("feedback_delay_seconds", batch.timestamps[: len(answers)])
        return Work([receipts], len(answers), lambda: self._metrics.count_all(receipts.counts))

    def _journal(self, batch: Batch, received: list[Feedback]) -> dict[int, Answer]:
        """Appends the new lessons. Returns the answers by row, leaving out the rows that must come again."""
        replica = self._replica
        answers = {row: Answer(feedback.problem) for row, feedback in enumerate(received) if feedback.problem}
        epoch = replica.ledger.epoch  # this is read first, so that a change during the preparation voids it
        if len(answers) == len(batch) or not replica.takes_lessons:
            return answers
        topic_ids = self._sources.ids_in(batch, replica.ledger)
        for row, (topic, partition, offset) in enumerate(batch.record_ids):
            # An erased text would be back in the journal if its feedback were journalled again.
            if earlier := replica.ledger.earlier_outcome(topic_ids[topic, partition], partition, offset):
                answers.setdefault(row, Answer(earlier, replica.model.version))
        texts = {row: feedback.text or "" for row, feedback in enumerate(received) if row not in answers}
        prepared = self._prepare_rows(texts)
        answers |= dict.fromkeys(texts.keys() - prepared.keys(), Answer(Reason.FAILED))
        lessons = [self._entry(batch, row, topic_ids, received[row], each, epoch) for row, each in prepared.items()]
        for row, result in zip(prepared, replica.submit(lessons), strict=True):
            if result and result.lesson:
                answers[row] = Answer(result.lesson, result.version)
        return answers

    def _prepare_rows(self, texts: dict[int, str]) -> dict[int, _Prepared]:
        """Prepares the texts by row, leaving out any that makes the model raise."""
        try:
            return dict(zip(texts, self._prepare([*texts.values()]), strict=True))
        except Exception as error:
            poisonous = set(find_poison_records(self._prepare, [*texts.values()], error))
        rows = [row for number, row in enumerate(texts) if number not in poisonous]
        return dict(zip(rows, self._prepare([texts[row] for row in rows]), strict=True))

    def _prepare(self, texts: Sequence[str]) -> list[_Prepared]:
        model = self._replica.model
        cleaned, embeddings = model.prepare(texts)
        kept = [text.decode()[:_MAX_TEXT_CHARACTERS] for _, text in model.state.encoder.identify(cleaned)]
        return list(map(_Prepared, kept, embeddings, model.predict(texts)))

    def _entry(
        self,
        batch: Batch,
        row: int,
        topic_ids: Mapping[Partition, str],
        feedback: Feedback,
        prepared: _Prepared,
        epoch: int,
    ) -> Teach:
        classes, origin = self._replica.model.state.classes, batch.record_ids[row]
        topic_id = topic_ids[origin.topic, origin.partition]
        if feedback.routed_as not in classes.known:
            feedback.routed_as = prepared.predicted
        return Teach(
            text=prepared.text,
            label=feedback.label,
            topic=origin.topic,
            topic_id=topic_id,
            partition=origin.partition,
            offset=origin.offset,
            epoch=epoch,
            by=feedback.by,
            record=feedback.record,
            audit=feedback.audit,
            agrees=agrees(feedback, classes),
            may_add_label=self._settings.allow_new_labels,
            embedding=prepared.embedding,
            max_new_labels=self._settings.max_new_labels,
            fingerprint=fingerprint(topic_id, batch, row),
        )
