"""Holds every operation on a running router. The commands only parse arguments, call it, and print its results."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from hdstream.errors import ClusterError, DataError
from hdstream.model import serialization
from hdstream.model.inference.explanations import Explanation
from hdstream.model.learning.unlearning import Effect, Selector
from hdstream.stream.admin import erasing, reports
from hdstream.stream.admin.changes import Change, Changes, OnPreview
from hdstream.stream.admin.check import Inspection
from hdstream.stream.admin.connection import Connection
from hdstream.stream.admin.replay import Replay
from hdstream.stream.admin.review import ReviewQueue
from hdstream.stream.config import Config
from hdstream.stream.feedback.client import Sent, send_feedback
from hdstream.stream.feedback.parse import Feedback, FeedbackReader
from hdstream.stream.feedback.sources import FeedbackSources
from hdstream.stream.journal import entries
from hdstream.stream.journal.model import ReplicaModel
from hdstream.stream.journal.snapshots import MissingBlobError, SnapshotStore
from hdstream.stream.kafka.reader import RecordLookup, whole_spans
from hdstream.stream.progress import Job, Progress
from hdstream.stream.reasons import Reason
from hdstream.stream.routing.decode import TextReader
from hdstream.stream.shutdown import Shutdown

OnProgress = Callable[[int, int], None]  # it is told the work done and the work in all


class Erased(NamedTuple):
    change: Change
    only_in_history: int  # how many of the texts only the models from before earlier changes held


class AdminService:
    """An operator's operations on one router. They need no running worker. One thread may use it.

    An operation raises `DataError` if the model refuses it, and `ClusterError` if Kafka stands in its way.
    The operations that refit take `dry_run`, to change nothing, and `force`, to go on although the refit loses what
    the examples that release 0.1.0 evicted had taught.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._cluster = connection, connection.cluster
        self.config, self.names = connection.config, connection.names
        self._changes = Changes(connection)

    @classmethod
    @contextmanager
    def open(cls, config: Config) -> Iterator["AdminService"]:
        """Connects to the router's Kafka for the length of a `with` block."""
        with Connection.open(config) as connection:
            yield cls(connection)

    def check(self) -> Inspection:
        """Returns what a worker with this config would find. The router need not exist yet."""
        return Inspection(self.config, self._cluster)

    def status(self) -> reports.Status:
        return reports.status_of(self._model, self._connection.replica.ledger)

    def pull(self, *, with_texts: bool = True, from_snapshot: bool = False) -> tuple[int, bytes]:
        """Returns the model's version and its model file. `from_snapshot` takes the newest, without the journal."""
        if not from_snapshot:
            return self._model.version, self._model.to_bytes(with_texts)
        store = SnapshotStore(self._cluster, self.names.snapshots, Shutdown(), Progress(Job.SNAPSHOT))
        for version, blob, is_readable in (
            store.listed() if self.names.snapshots in self._cluster.partition_counts() else ()
        ):
            with suppress(MissingBlobError):
                if is_readable:
                    state, _ = serialization.unpack(store.fetch_snapshot(blob).model, "the snapshot")
                    return version, serialization.pack(state, with_texts)[0]
        raise ClusterError(f"{self.names.snapshots} holds no complete snapshot that this release can read")

    def push(
        self, model_file: bytes, name: str, *, keep: bool = True, dry_run: bool = False, on_preview: OnPreview
    ) -> int | None:
        """Replaces the model on every worker, and returns the new version. `name` is what an error calls the file.

        With `keep`, the new model takes over the live one's lessons, renames, merges and retirements. Erased texts
        never return. `on_preview` is told the difference before anything changes.
        """
        state, _ = serialization.unpack(model_file, name)
        return self._changes.push(state, keep=keep, dry_run=dry_run, on_preview=on_preview)

    def history(self) -> list[reports.HistoryRow]:
        """Returns the changes that can be taken back, oldest first."""
        return list(map(reports.history_row, self._changes.history()))

    def change_at(self, version: int | None) -> reports.HistoryRow:
        """Returns the change of that version, or else the latest. Raises `DataError` if it cannot be taken back."""
        return reports.history_row(self._changes.find(version))

    def rollback(self, version: int, *, dry_run: bool = False, on_preview: OnPreview) -> int | None:
        """Restores the model from before the change of that version, with the lessons taught since."""
        return self._changes.rollback(version, dry_run=dry_run, on_preview=on_preview)

    def explain(self, text: str, labels: int, neighbours: int) -> Explanation:
        """Explains a text by the router's model, at its thresholds."""
        return self._model.explain(text, self.config.thresholds(), labels, neighbours)

    def text_of(self, record_id: str) -> str:
        """Returns the text of an input record, or raises `DataError` with why it has none."""
        (found,) = self._look_up([record_id])
        if found.problem is Reason.UNKNOWN_ID:
            inputs = ", ".join(self.config.input.topics)
            raise DataError(f"{record_id!r} is not an id; expected TOPIC:PARTITION:OFFSET in {inputs}")
        if found.problem is Reason.RECORD_NOT_FOUND:
            raise DataError(f"{record_id!r} is not in Kafka; it has expired, or was never written")
        if found.problem:
            raise DataError(f"{record_id!r} has no text to explain: {found.problem}")
        return found.text or ""

    def labels(self) -> list[reports.LabelRow]:
        return reports.label_rows(self.config, self._model.state)

    def add_labels(self, labels: list[str]) -> int:
        """Makes the router accept feedback for new labels, and returns the new version."""
        return self._connection.submit(entries.Add(labels)).version

    def rename_label(self, label: str, new: str, *, keep_route: bool = True) -> int:
        """Renames a label, and returns the new version. Its topic stays, unless `keep_route` is False."""
        return self._connection.submit(entries.Rename(label, new, keep_route)).version

    def merge_label(self, label: str, into: str, *, dry_run: bool = False, force: bool = False) -> Change:
        return self._revise(entries.Merge(label, into), f"merge of {label!r} into {into!r}", dry_run, force)

    def retire_label(self, label: str, *, dry_run: bool = False, force: bool = False) -> Change:
        return self._revise(entries.Retire(label), f"retirement of {label!r}", dry_run, force)

    def send_feedback(
        self, bodies: Iterable[Mapping[str, object]], patience_seconds: float, on_progress: OnProgress
    ) -> Sent:
        """Sends feedback in its JSON forms, and waits for receipts until none has come for `patience_seconds`."""
        self._connection.require_router()
        return send_feedback(self._cluster, self.names, bodies, patience_seconds, on_progress)

    def select(
        self,
        ids: Iterable[str],
        texts: Sequence[str],
        by: str | None,
        since_ms: int | None,
        until_ms: int | None,
        containing: Sequence[str] = (),
    ) -> Selector:
        """Returns the selector of the lessons that meet every condition given.

        A text must have any one of `containing`. It is looked for now, also in the earlier models, and the selector
        names only its key, so the words never reach the journal.
        """
        keys = self._keys(texts) or None
        if containing:
            found = erasing.keys_containing(self._connection, containing)
            keys = found if keys is None else keys & found
        return Selector(frozenset(ids) or None, keys, by, since_ms, until_ms)

    def lessons(self, selector: Selector, limit: int) -> tuple[list[reports.LessonRow], int]:
        """Returns the latest `limit` lessons that the selector picks (all, for 0), and how many it picks."""
        return reports.lesson_rows(self._model.state, selector, limit)

    def undo(self, selector: Selector, *, dry_run: bool = False, force: bool = False) -> Change:
        """Takes lessons back. If the selector picks none, nothing is written."""
        description = "undo" if selector.by is None else f"undo of lessons by {selector.by!r}"
        return self._revise(entries.Undo(selector), description, dry_run, force)

    def erase(self, selector: Selector, *, dry_run: bool = False, force: bool = False) -> Erased:
        """Makes the model and its history forget the texts of the lessons picked. Call `clear_topics` next."""
        selectors = [selector]
        if selector.ids:  # the record's text may also have been taught without its id
            keys = self._keys([each.text for each in self._look_up(selector.ids) if each.text])
            selectors.append(replace(selector, ids=None, keys=keys if selector.keys is None else keys & selector.keys))
        entry, only_in_history = erasing.erase_entry(self._connection, selectors)
        effect = self._preview(entry, force or dry_run)
        if dry_run:
            return Erased(Change(None, effect), only_in_history)
        result = self._connection.submit(entry)
        return Erased(Change(result.version, result.effect or Effect()), only_in_history)

    def clear_topics(self, version: int) -> None:
        """Returns once the journal and the snapshots topic hold nothing from before an erase of that version."""
        erasing.clear_topics(self._connection, version)

    def freeze(self) -> int:
        """Stops learning, and returns the new version."""
        return self._connection.submit(entries.Freeze(True)).version

    def resume(self, drop_by: Sequence[str] = ()) -> int:
        """Resumes learning, and returns the new version. What the sources in `drop_by` have waiting is rejected."""
        ends: dict[str, list[int]] = {}
        spans = whole_spans(self._cluster, self.names.feedback) if drop_by else []
        with closing(RecordLookup(self._cluster)) as lookup:
            sources = FeedbackSources(self._cluster, lookup)
            ids = sources.identify([span[:2] for span in spans], self._connection.replica.ledger)
        for (topic, _), topic_id in ids.items():
            ends[topic_id] = [span.end for span in spans if span.topic == topic]
        return self._connection.submit(entries.Freeze(False, list(drop_by), ends)).version

    def review(self, by: str, *, audit: bool = False, partitions: Sequence[int] = ()) -> ReviewQueue:
        """Opens the review or audit topic for one reviewer. The caller closes it."""
        return ReviewQueue(self._connection, by, audit, partitions)

    def replay(self, *, dry_run: bool, on_progress: OnProgress) -> Replay:
        """Opens a replay with today's model. The caller closes it."""
        return Replay(self._connection, dry_run, on_progress)

    @property
    def _model(self) -> ReplicaModel:
        return self._connection.replica.model

    def _keys(self, texts: Sequence[str]) -> frozenset[int]:
        return frozenset(self._model.state.encoder.keys(texts))

    def _look_up(self, record_ids: Iterable[str]) -> list[Feedback]:
        """Returns the text of each input record, or why it has none."""
        wanted = [Feedback(record=record_id) for record_id in record_ids]
        with closing(RecordLookup(self._cluster)) as lookup:
            reader = TextReader(self.config, self._model)
            FeedbackReader(self.config, reader, lookup, self._connection.inputs).resolve(wanted)
        return wanted

    def _revise(
        self, entry: entries.Undo | entries.Merge | entries.Retire, description: str, dry_run: bool, force: bool
    ) -> Change:
        effect = self._preview(entry, force or dry_run)
        if dry_run or (isinstance(entry, entries.Undo) and not effect):
            return Change(None, effect)
        return self._changes.revise(entry, description)

    def _preview(self, entry: entries.Entry, may_lose: bool) -> Effect:
        effect = self._connection.replica.preview(entry)
        if effect.unarchived and not may_lose:
            raise DataError(f"{describe_loss(effect)}. Retrain from your data and push, or add --force")
        return effect


def describe_loss(effect: Effect) -> str:
    """Says what a refit loses beyond what it is meant to."""
    examples = "1 example" if effect.unarchived == 1 else f"{effect.unarchived:,} examples"
    return f"the refit would lose what {examples} taught, which release 0.1.0 evicted without a trace"
