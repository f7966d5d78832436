"""hdstream feedback"""

import getpass
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec

from hdstream.cli import printable
from hdstream.cli.changes import admin_argument, print_change, refit_options
from hdstream.cli.data import column_options, stream_examples
from hdstream.cli.options import FILE, config_argument, time_range_options
from hdstream.cli.terminal import json_option, plural, print_json, print_table, progress
from hdstream.errors import DataError
from hdstream.formats.files.reader import Columns
from hdstream.model.learning.unlearning import Selector
from hdstream.stream.admin.reports import LessonRow
from hdstream.stream.admin.service import AdminService
from hdstream.stream.config import Config
from hdstream.stream.feedback.receipts import Receipt
from hdstream.stream.reasons import FeedbackOutcome, Reason

by_option = click.option("--by", default=getpass.getuser, help="Who teaches, for `undo --by`.  [default: your login]")
_wait_option = click.option(
    "--wait", "wait_seconds", type=float, default=15, show_default=True, help="Seconds to wait for a receipt."
)


def _selector_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `selector`."""

    @click.option("--id", "ids", multiple=True, help="hdstream.id of a record, or of its feedback. Repeatable.")
    @click.option("--text", "texts", multiple=True, help="The whole of a taught text. Repeatable.")
    @click.option("--containing", multiple=True, metavar="TEXT", help="Whole words that a taught text has. Repeatable.")
    @click.option("--by", help="The source that taught it.")
    @time_range_options
    @wraps(command)
    def with_selector(
        admin: AdminService,
        ids: tuple[str, ...],
        texts: tuple[str, ...],
        containing: tuple[str, ...],
        by: str | None,
        since: int | None,
        until: int | None,
        **rest: Any,
    ) -> None:
        command(admin=admin, selector=admin.select(ids, texts, by, since, until, containing), **rest)

    return with_selector


@click.group()
def feedback() -> None:
    """Send, list, undo, erase or freeze the lessons of the router in CONFIG."""


@feedback.command()
@config_argument
@click.option("--text", help="The text to teach.")
@click.option("--id", "record", help="Or the hdstream.id of a routed record.")
@click.option("--label", required=True)
@click.option("--audit", is_flag=True, help="The record was drawn at random, not because it was wrong.")
@by_option
@_wait_option
@json_option
def send(
    config: Config,
    text: str | None,
    record: str | None,
    label: str,
    audit: bool,
    by: str,
    wait_seconds: float,
    as_json: bool,
) -> None:
    """Teach one label, and show the receipt."""
    if text is None and record is None:
        raise click.UsageError("give --text or --id")
    body = {"text": text, "id": record, "label": label, "by": by, "audit": audit}
    with AdminService.open(config) as admin:
        receipts = _send(admin, [body], wait_seconds)
    for receipt in receipts:
        if as_json:
            print_json(msgspec.to_builtins(receipt))
        if receipt.outcome == FeedbackOutcome.REJECTED:
            raise DataError(f"rejected: {_reason(receipt)}")
        if not as_json:
            click.echo(f"{receipt.outcome.capitalize()} at version {receipt.version} (feedback {receipt.feedback}).")


@feedback.command("import")
@admin_argument
@click.argument("data", type=FILE, nargs=-1, required=True)
@by_option
@_wait_option
@column_options
def import_(admin: AdminService, data: tuple[Path, ...], by: str, wait_seconds: float, columns: Columns) -> None:
    """Teach every row of labelled files."""
    labels = [row.label for row in admin.labels()]
    columns = replace(columns, mails_are_reports=True)
    deque(stream_examples(data, columns, labels, {}), 0)  # a fault in any row stops it before the first is sent
    bodies = ({"text": text, "label": label, "by": by} for text, label in stream_examples(data, columns, labels))
    receipts = _send(admin, bodies, wait_seconds)
    outcomes = Counter(
        f"rejected: {_reason(each)}" if each.outcome == FeedbackOutcome.REJECTED else each.outcome for each in receipts
    )
    for outcome, count in outcomes.most_common():
        click.echo(f"{count:>9,} {printable(outcome)}")
    if rejected := sum(each.outcome == FeedbackOutcome.REJECTED for each in receipts):
        raise DataError(f"{plural(rejected, 'row')} taught nothing; see {admin.names.dead_letter}")


@feedback.command("list")
@admin_argument
@_selector_options
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="The latest so many; 0 for all.")
@json_option
def list_(admin: AdminService, selector: Selector, limit: int, as_json: bool) -> None:
    """List the lessons that the model holds, oldest first. Those of `train` are listed with --by training."""
    rows, total = admin.lessons(selector, limit)
    if as_json:
        for row in rows:
            print_json(row._asdict())
        return
    print_table(["time", "by", "id", "label", "text"], map(_cells, rows))
    click.echo(f"{len(rows):,} of {plural(total, 'lesson')}.", err=True)


@feedback.command()
@admin_argument
@_selector_options
@refit_options
def undo(admin: AdminService, selector: Selector, dry_run: bool, force: bool) -> None:
    """Take back the lessons that meet all the conditions. A label that one replaced returns."""
    _require_condition(selector)
    print_change(admin.undo(selector, dry_run=dry_run, force=force), "undone", dry_run)
    if admin.status().frozen:
        click.echo("Feedback that waits is not undone; `hdstream feedback resume --drop-by SOURCE` rejects it.")


@feedback.command()
@admin_argument
@_selector_options
@refit_options
def erase(admin: AdminService, selector: Selector, dry_run: bool, force: bool) -> None:
    """Forget the texts of those lessons, on every worker, in Kafka and in the model's history."""
    _require_condition(selector)
    change, only_in_history = admin.erase(selector, dry_run=dry_run, force=force)
    if change.effect:
        print_change(change, "erased", dry_run)
    if only_in_history:
        click.echo(
            f"{plural(only_in_history, 'text')} that only earlier models held {'would go' if dry_run else 'went'}."
        )
    if change.version is not None:  # even with no match, the journal may hold the text of a rejected lesson
        admin.clear_topics(change.version)
    if not (change.effect or only_in_history):
        hint = "see `feedback list`"
        if selector.keys is not None:
            hint = "--text takes a whole text and --containing whole words, as `feedback list --json` shows them"
        raise DataError(f"no remembered text matches; {hint}")
    if dry_run:
        return
    click.echo(f"{admin.names.journal} and {admin.names.snapshots} are trimmed; the brokers drop the files later.")
    click.echo("Yours to clean: the input, route, review, audit, dead-letter and feedback topics, and model files.")


@feedback.command()
@admin_argument
def freeze(admin: AdminService) -> None:
    """Stop learning. Feedback waits in its topic, and routing goes on."""
    click.echo(f"Version {admin.freeze()}: feedback waits until `hdstream feedback resume`.")


@feedback.command()
@admin_argument
@click.option("--drop-by", multiple=True, metavar="SOURCE", help="Reject what this source has waiting. Repeatable.")
def resume(admin: AdminService, drop_by: tuple[str, ...]) -> None:
    """Learn again, beginning with the feedback that has waited."""
    click.echo(f"Version {admin.resume(drop_by)}: feedback is applied again.")


def _send(admin: AdminService, bodies: Iterable[Mapping[str, object]], wait_seconds: float) -> list[Receipt]:
    with progress("Waiting for receipts") as report:
        receipts, waiting = admin.send_feedback(bodies, wait_seconds, report)
    if waiting:
        click.echo(
            f"Sent; {plural(waiting, 'record')} without a receipt must wait: no worker runs, or learning is paused."
        )
    return receipts


def _cells(row: LessonRow) -> list[str]:
    label = row.label if row.current else f"{row.label} (replaced)"
    return [row.time or "", row.by, row.id or row.feedback or "", label, row.text[:70]]


def _reason(receipt: Receipt) -> str:
    if receipt.reason == Reason.TOO_MANY_LABELS:
        return f"{receipt.reason}; add the label with `hdstream labels add`, or raise max_new_labels"
    if receipt.reason == Reason.UNKNOWN_ID:
        return f"{receipt.reason}; expected the hdstream.id of an input record, as in tickets:0:1234"
    return f"{receipt.reason}" + (f"; did you mean {receipt.nearest!r}?" if receipt.nearest else "")


def _require_condition(selector: Selector) -> None:
    if selector == Selector():
        raise click.UsageError("say which lessons, with --id, --text, --containing, --by, --since or --until")
