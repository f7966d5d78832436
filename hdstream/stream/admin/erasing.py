"""Erases texts from the model and its history, and sees to it that they leave the journal and the snapshots."""

import time
from collections.abc import Sequence
from itertools import chain

from hdstream.errors import ClusterError
from hdstream.model.learning import succession
from hdstream.model.learning.examples import Example
from hdstream.model.learning.search import containing
from hdstream.model.learning.unlearning import Selector, selected_keys
from hdstream.stream.admin.connection import Connection
from hdstream.stream.journal import backups, entries
from hdstream.stream.journal.snapshotter import Snapshotter
from hdstream.stream.kafka.cluster import TIMEOUT_SECONDS
from hdstream.stream.progress import Job, Progress

_WORKERS_TURN_SECONDS = 5


def erase_entry(connection: Connection, selectors: Sequence[Selector]) -> tuple[entries.Erase, int]:
    """Returns the entry that erases the picked texts, and how many of them only earlier models hold.

    A lesson that has been undone is still in the model from before the undo.
    """
    replica = connection.replica
    live = replica.model.state
    keys = selected_keys(live, selectors)
    cleaned = set(succession.cleaned_keys(_examples(live.memory.by_key, keys), live.settings))
    earlier: set[int] = set()
    for backup in replica.ledger.backups:
        state = backups.load(replica, backup)
        found = selected_keys(state, selectors) - keys - earlier
        cleaned.update(succession.cleaned_keys(_examples(state.memory.by_key, found), state.settings))
        earlier |= found
    also = [Selector(keys=frozenset(earlier))] if earlier else []
    return entries.Erase([*selectors, *also], sorted(cleaned)), len(earlier - live.memory.by_key.keys())


def keys_containing(connection: Connection, phrases: Sequence[str]) -> frozenset[int]:
    """Returns the keys of the examples that have any of the phrases, in the live model or in an earlier one."""
    replica = connection.replica
    states = chain([replica.model.state], (backups.load(replica, backup) for backup in replica.ledger.backups))
    return frozenset(example.key for state in states for example in containing(list(state.memory), phrases))


def clear_topics(connection: Connection, version: int) -> None:
    """Returns once neither topic holds anything from before that version, or raises `ClusterError` with why one does.

    A worker does this if one is running. If it does not get on, the command does it.
    """
    config, cluster, replica = connection.config, connection.cluster, connection.replica
    snapshotter = Snapshotter(config, cluster, replica, Progress(Job.TRIM), lambda: True)
    has_workers, active_at = bool(cluster.count_members(connection.names.feedback_group)), time.monotonic()
    while not _is_clear(connection, version):
        saved = replica.ledger.snapshots, replica.ledger.backups
        if not has_workers or time.monotonic() > active_at + _WORKERS_TURN_SECONDS:
            has_workers = False
            snapshotter.step()
        time.sleep(0.1)
        replica.catch_up()
        stall = snapshotter.saving.stall() or snapshotter.trimming.stall()
        if (stall and stall.seconds > _WORKERS_TURN_SECONDS) or replica.halted:
            cause = stall.cause if stall else replica.halted
            raise ClusterError(f"the model has forgotten the text, but Kafka still holds it: {cause}")
        if saved != (replica.ledger.snapshots, replica.ledger.backups) and has_workers:
            active_at = time.monotonic()
        if time.monotonic() > active_at + 20 * TIMEOUT_SECONDS:
            raise ClusterError("the model has forgotten the text, but its topics have not been trimmed; erase it again")


def _is_clear(connection: Connection, version: int) -> bool:
    ledger, cluster, names = connection.replica.ledger, connection.cluster, connection.names
    return (
        len(ledger.snapshots) == 2
        and ledger.snapshots[0].version >= version
        and all(backup.erases == ledger.erases for backup in ledger.backups)
        and cluster.bounds(names.journal, 0)[0] >= version
        and cluster.bounds(names.snapshots, 0)[0] >= ledger.blob_floor
    )


def _examples(by_key: dict[int, Example], keys: set[int]) -> list[Example]:
    return [by_key[key] for key in keys]
