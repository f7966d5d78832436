"""The route agent's work on one batch: decode, classify, address, send, and count once it is delivered."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from confluent_kafka import KafkaError

from hdstream.model.api import Model
from hdstream.model.classes import Classes
from hdstream.model.decisions import REASONS, Decisions
from hdstream.stream import diversions, naming
from hdstream.stream.batches import Batch
from hdstream.stream.config import Config
from hdstream.stream.metrics import Metrics
from hdstream.stream.outbox import TOPIC_FAULTS, Headers, Outbox, Parcel, Record
from hdstream.stream.routed import RoutedBatch, stamp_of
from hdstream.stream.texts import TextReader
from hdstream.stream.topics import Topics

ROUTED, REVIEW, DEAD_LETTER, SKIPPED = "routed", "review", "dead_letter", "skipped"

_CONFIDENCE_HEADERS = [(naming.CONFIDENCE, f"{thousandths / 1000:.3f}") for thousandths in range(1001)]

_HARMLESS_TEXT = "an unfamiliar sentence that passes through every stage"

_Fate = tuple[str, str, str]  # outcome, label, reason

log = logging.getLogger(__name__)


@dataclass
class Forwarded:
    records: list[Record]  # the outbox replaces any that the broker refuses
    texts: list[str]
    version: int

    def for_host(self) -> RoutedBatch:
        return RoutedBatch.of(self.records, self.texts, self.version)


class Forwarder:
    def __init__(
        self, config: Config, model: Model, reader: TextReader, topics: Topics, outbox: Outbox, metrics: Metrics
    ) -> None:
        self._config, self._model, self._topics, self._outbox, self._metrics = config, model, topics, outbox, metrics
        self._names = topics.names
        self._reader, self._thresholds = reader, config.thresholds()
        self._random = np.random.default_rng()
        self._classes: Classes | None = None
        self._label_headers: list[tuple[str, str]] = []
        metrics.start_at_zero("records", [REVIEW, DEAD_LETTER, SKIPPED], [""])
        metrics.start_at_zero("abstentions", [*filter(None, REASONS), diversions.UNROUTABLE])
        metrics.start_at_zero("dead_letters", ["input"], diversions.DEAD_LETTER_REASONS)
        metrics.start_at_zero("stage_seconds", ["decode", "classify", "produce"])

    def _routes(self, classes: Classes) -> dict[int, str]:
        if classes is not self._classes:
            self._classes = classes
            self._label_headers = [(naming.LABEL, name or "") for name in classes.names_or_none]
        return self._names.routes(classes) if self._config.shadow else self._topics.routes(classes)

    def forward(self, batch: Batch) -> Forwarded:
        started = time.perf_counter()
        texts, problems = self._decode(batch)
        decoded = time.perf_counter()
        decisions = self._classify(texts, problems)
        classified = time.perf_counter()

        records, fates = self._address(batch, decisions, problems)
        if problems:
            kept = [position for position in range(len(batch)) if problems.get(position) != SKIPPED]
            records, texts = [records[position] for position in kept], [texts[position] for position in kept]
        confidences = np.delete(decisions.confidence_array, list(problems)) if problems else decisions.confidence_array
        timestamps, escalated = np.array(batch.timestamps), int(decisions.escalated.sum())
        self._outbox.send(
            Parcel(
                [] if self._config.shadow else records,
                lambda record, error: self._replace(record, error, fates),
                lambda: self._count(fates, confidences, timestamps[timestamps > 0], escalated),
            )
        )
        if self._config.feedback.audit_share:
            self._sample_for_audit(records)

        for stage, seconds in zip(
            ("decode", "classify", "produce"), np.diff([started, decoded, classified, time.perf_counter()]), strict=True
        ):
            self._metrics.observe("stage_seconds", seconds, stage)
        self._metrics.observe("batch_records", len(batch))
        return Forwarded(records, texts, decisions.version)

    def _decode(self, batch: Batch) -> tuple[list[str], dict[int, str]]:
        values, limit = batch.values, self._config.input.max_record_bytes
        set_aside = dict.fromkeys(batch.unreadable_headers, diversions.BAD_HEADER)
        if not all(values) or max(map(len, values)) > limit:  # type: ignore[arg-type]
            for position, value in enumerate(values):
                if value is None or len(value) > limit:
                    set_aside[position] = SKIPPED if value is None else diversions.OVERSIZED
            values = [b"" if position in set_aside else value for position, value in enumerate(values)]
        texts, problems = self._reader.read(values)  # type: ignore[arg-type]
        return texts, problems | set_aside

    def _classify(self, texts: list[str], problems: dict[int, str]) -> Decisions:
        try:
            return self._model.classify(texts, self._thresholds)
        except Exception as error:
            log.error("Classifying a batch raised %s; looking for the records that cause it", type(error).__name__)
        # If the model fails whatever the text, this raises: the worker stops, and nothing is committed.
        self._model.classify([_HARMLESS_TEXT])
        for position in self._culprits(texts, range(len(texts))):
            texts[position], problems[position] = "", diversions.FAILED
        return self._model.classify(texts, self._thresholds)

    def _culprits(self, texts: list[str], suspects: range) -> list[int]:
        try:
            self._model.classify(texts[suspects.start : suspects.stop], self._thresholds)
        except Exception:
            if len(suspects) == 1:
                return [suspects.start]
            middle = len(suspects) // 2
            return self._culprits(texts, suspects[:middle]) + self._culprits(texts, suspects[middle:])
        return []

    def _address(
        self, batch: Batch, decisions: Decisions, problems: dict[int, str]
    ) -> tuple[list[Record], Counter[_Fate]]:
        """A record for each of the batch's, and how many met each fate."""
        routes, class_ids = self._routes(decisions.classes), decisions.class_ids.tolist()
        topics = list(map(routes.get, class_ids))
        headers: list[Headers] = list(
            map(
                list,
                zip(
                    zip(repeat(naming.ID), batch.ids),
                    map(self._label_headers.__getitem__, class_ids),
                    map(_CONFIDENCE_HEADERS.__getitem__, decisions.thousandths()),
                    repeat((naming.VERSION, str(decisions.version))),
                ),
            )
        )
        routed = decisions.reason_codes == 0
        if not all(topics):
            routed &= np.array(list(map(bool, topics)))
        routed[list(problems)] = False

        fates: Counter[_Fate] = Counter()
        names = decisions.classes.names_or_none
        for position in np.flatnonzero(~routed).tolist():
            if position not in problems:
                reason = REASONS[decisions.reason_codes[position]] or diversions.UNROUTABLE
                topics[position] = self._names.review
                headers[position].append((naming.REASON, reason))
                fates[REVIEW, names[class_ids[position]] or "", reason] += 1
        for class_id, count in enumerate(np.bincount(decisions.class_ids[routed]).tolist()):
            if count:
                fates[ROUTED, names[class_id] or "", ""] = count
        if any(batch.headers):
            headers = [batch.foreign_headers(position) + stamp for position, stamp in enumerate(headers)]

        records: list[Record] = list(zip(topics, batch.values, batch.keys, batch.timestamps, headers, strict=True))  # type: ignore[arg-type]
        for position, problem in problems.items():
            records[position] = diversions.dead_letter(self._names, batch, position, decisions.version, problem)
            fates[(SKIPPED, "", "") if problem == SKIPPED else (DEAD_LETTER, "", problem)] += 1
        return records, fates

    def _replace(self, record: Record, error: KafkaError, fates: Counter[_Fate]) -> Record | None:
        instead = diversions.divert(self._names, record, error)
        if instead:
            if error.code() in TOPIC_FAULTS:
                self._topics.suspend(record[0])
            fates[self._fate(record)] -= 1
            fates[self._fate(instead)] += 1
        return instead

    def _fate(self, record: Record) -> _Fate:
        stamp = stamp_of(record)
        if record[0] == self._names.dead_letter:
            return DEAD_LETTER, "", stamp[naming.REASON]
        return REVIEW if naming.REASON in stamp else ROUTED, stamp[naming.LABEL], stamp.get(naming.REASON, "")

    def _sample_for_audit(self, records: Sequence[Record]) -> None:
        drawn = np.flatnonzero(self._random.random(len(records)) < self._config.feedback.audit_share).tolist()
        copies = [(self._names.audit, *records[at][1:]) for at in drawn if self._fate(records[at])[0] == ROUTED]
        self._outbox.send(
            Parcel(
                copies,
                lambda record, error: None if not record[1] else (record[0], b"", None, 0, [*stamp_of(record).items()]),
                lambda: self._metrics.count("audit_samples", by=len(copies)),
            )
        )

    def _count(self, fates: Counter[_Fate], confidences: np.ndarray, timestamps: np.ndarray, escalated: int) -> None:
        for (outcome, label, reason), count in fates.items():
            self._metrics.count("records", outcome, label, by=count)
            if outcome == REVIEW:
                self._metrics.count("abstentions", reason, by=count)
            elif outcome == DEAD_LETTER:
                self._metrics.count("dead_letters", "input", reason, by=count)
        self._metrics.count("consumed_records", by=fates.total())
        self._metrics.count("escalated_records", by=escalated)
        self._metrics.observe("confidence", confidences)
        self._metrics.observe("delay_seconds", np.maximum(time.time() - timestamps / 1000, 0))
