"""Reads feedback records, in each of their three forms, as a text and a label."""

from dataclasses import dataclass

import msgspec
from msgspec import Struct

from hdstream.errors import DataError
from hdstream.formats.documents import checked, decode_json, decode_msgpack
from hdstream.model.labels import check_label
from hdstream.stream import headers
from hdstream.stream.config import Config
from hdstream.stream.journal.inputs import Inputs
from hdstream.stream.kafka.batch import Batch
from hdstream.stream.kafka.reader import RecordLookup
from hdstream.stream.names import RecordId
from hdstream.stream.reasons import Reason
from hdstream.stream.routing.decode import TextReader

_MAX_BY_CHARACTERS = 200
_MSGPACK_MAPS = {bytes([first]) for first in (*range(0x80, 0x90), 0xDE, 0xDF)}


@dataclass
class Feedback:
    """One feedback record, as it was received. Unless it has a `problem`, it has a text and a label."""

    text: str | None = None
    label: str = ""
    record: str = ""  # the id of the input record that it is about
    by: str = ""
    audit: bool = False
    routed_as: str | None = None  # the label that the record had been given
    problem: Reason | None = None


class _Body(Struct):
    label: str | int | None = None
    text: str | None = None
    id: str | None = None
    by: str | int | None = None
    audit: bool | None = None


class FeedbackReader:
    """Parses feedback, and fetches the text of the input records that it names. One thread may use it."""

    def __init__(self, config: Config, reader: TextReader, lookup: RecordLookup, inputs: Inputs) -> None:
        self._reader, self._lookup, self._inputs = reader, lookup, inputs
        self._topics, self._limit = config.input.topics, config.input.record_limit
        self._reads_mail = config.input.format == "email"

    def read(self, batch: Batch) -> list[Feedback]:
        """Returns the feedback in each row."""
        received = [self._parse(batch, row) for row in range(len(batch))]
        self.resolve([each for each in received if each.text is None and not each.problem])
        return received

    def resolve(self, received: list[Feedback]) -> None:
        """Fills in each text from the input record with its id. No other topic can be read this way."""
        parsed = (RecordId.parse(each.record) for each in received)
        record_ids = [each if each and each.plain_topic in self._topics else None for each in parsed]
        found = (
            self._lookup.find_inputs(filter(None, record_ids), self._inputs.names_in_ids()) if any(record_ids) else {}
        )
        for feedback, record_id in zip(received, record_ids, strict=True):
            if record_id is None:
                feedback.problem = Reason.UNKNOWN_ID
            elif record_id not in found:
                feedback.problem = Reason.RECORD_NOT_FOUND
            else:
                self._take_text(feedback, found[record_id].value())

    def _parse(self, batch: Batch, row: int) -> Feedback:
        value = batch.values[row] or b""
        if row in batch.unreadable_headers:
            return Feedback(problem=Reason.BAD_HEADER)
        if len(value) > self._limit:
            return Feedback(problem=Reason.OVERSIZED)
        try:
            if headers.is_correction(batch.headers[row]):
                feedback = self._from_headers(headers.read(batch.headers[row], errors="strict"), value)
            else:
                feedback = _from_body(value)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return Feedback(problem=Reason.UNDECODABLE)
        if feedback.record and not RecordId.parse(feedback.record):
            feedback.record = ""  # a receipt repeats the id, and must hold no text
            if feedback.text is None:
                feedback.problem = Reason.UNKNOWN_ID
        feedback.by = feedback.by[:_MAX_BY_CHARACTERS]
        try:
            feedback.label = check_label(feedback.label.strip())
        except DataError:
            feedback.problem = Reason.BAD_LABEL
        return feedback

    def _from_headers(self, stamp: headers.Stamp, value: bytes) -> Feedback:
        feedback = Feedback(None, stamp.correction, stamp.record_id, stamp.by, stamp.audit, stamp.label or None)
        if self._reads_mail and not stamp.record_id:  # no copy of an input record, so it may be a report
            from hdstream.formats.mail.message import read_report

            feedback.text = "\n".join(mail.text for mail in read_report(value))
        elif value or not stamp.record_id:  # a dead letter that only points at its record has no value
            self._take_text(feedback, value)
        return feedback

    def _take_text(self, feedback: Feedback, value: bytes | None) -> None:
        (feedback.text,), problems = self._reader.read([value or b""])
        feedback.problem = problems.get(0)


def _from_body(value: bytes) -> Feedback:
    document = decode_msgpack(value) if value[:1] in _MSGPACK_MAPS else decode_json(value)
    if not isinstance(document, dict):
        raise ValueError("feedback is not an object")
    body = msgspec.convert({name: document.get(name) for name in _Body.__struct_fields__}, _Body)
    label, by, record = ("" if field is None else checked(str(field)) for field in (body.label, body.by, body.id))
    problem = Reason.NO_TEXT if body.text is None and not body.id else None
    return Feedback(body.text and checked(body.text), label, record, by, bool(body.audit), problem=problem)
