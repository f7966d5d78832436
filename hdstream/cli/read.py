"""hdstream read"""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hdstream.cli import printable
from hdstream.cli.data import Accounts, column_options, describe_columns, describe_dropped
from hdstream.cli.model_options import cleaning_options
from hdstream.cli.options import FILE
from hdstream.errors import DataError
from hdstream.formats.files.blocks import format_suffix
from hdstream.formats.files.label_case import one_spelling
from hdstream.formats.files.plain_lines import read_line_file
from hdstream.formats.files.reader import is_data_file, read_rows
from hdstream.formats.files.request import NO_FIELDS, Account, Columns, Examples, Fields, Request
from hdstream.formats.redaction import redact

if TYPE_CHECKING:
    from hdstream.model.settings import Settings

_ROWS_PER_BATCH = 2000
# JSON leaves these as they are, and a terminal would obey them, or another program take them for the line's end.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@click.command()
@click.argument("data", type=FILE, nargs=-1, required=True)
@column_options
@click.option("--field-column", multiple=True, metavar="NAME", help="Column or key with a field. Repeatable.")
@cleaning_options
def read(data: tuple[Path, ...], columns: Columns, field_column: tuple[str, ...], settings: dict[str, Any]) -> None:
    """Show each row or mail of DATA as `train` reads it, as JSON Lines of its text, fields and label."""
    from hdstream.model.encoding.encoder import Encoder
    from hdstream.model.settings import Settings

    chosen, columns = Settings.of(settings), replace(columns, fields=field_column)
    encoder, accounts, spellings = Encoder(chosen), Accounts(), dict[str, None]()
    rows = chain.from_iterable(_rows(path, columns, accounts) for path in data)
    while batch := list(islice(rows, _ROWS_PER_BATCH)):
        labels = [label for _, label in one_spelling(((text, label) for text, label, _ in batch), spellings)]
        spellings |= dict.fromkeys(labels)
        lines = [
            json.dumps({"text": text, "fields": _redacted(fields, chosen), "label": label or None}, ensure_ascii=False)
            for text, label, (_, _, fields) in zip(encoder.clean([row[0] for row in batch]), labels, batch, strict=True)
        ]
        sys.stdout.buffer.write(
            _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", "\n".join([*lines, ""])).encode()
        )
    sys.stdout.buffer.flush()
    for sentence in (*describe_columns(accounts), *describe_dropped(accounts, columns, "`train` would skip")):
        click.echo(printable(sentence), err=True)


def _rows(path: Path, columns: Columns, accounts: Accounts) -> Iterator[tuple[str, str, Fields]]:
    """Yields a file's rows with their labels or, if the user asked nothing of labels and it has none, without."""
    request = Request(columns, labelled=True)
    shown = 0
    try:
        for row in read_rows(path, request):
            shown += 1
            yield row
        accounts[path] = request.account
    except DataError as error:
        if columns.label or columns.label_map or shown > request.account.unlabelled:
            raise
        yield from islice(_without_labels(path, columns, accounts.setdefault(path, Account()), error), shown, None)


def _without_labels(path: Path, columns: Columns, account: Account, cause: DataError) -> Examples:
    if format_suffix(path) == ".txt" and not is_data_file(path) and not columns.others:
        lines = chain.from_iterable(read_line_file(path, lambda _: None))
        yield from ((line.removeprefix("\ufeff").rstrip("\r"), "", NO_FIELDS) for line in lines)
    elif is_data_file(path):
        yield from read_rows(path, Request(columns, labelled=False, account=account))
    else:
        raise cause
    if format_suffix(path) != ".eml":
        click.echo(printable(f"`train` would find no labels: {cause}"), err=True)


def _redacted(fields: Fields, settings: "Settings") -> Fields:
    kinds = settings.redact or ()
    return {
        name: redact(value, kinds) if isinstance(value, str) else [redact(each, kinds) for each in value]
        for name, value in fields.items()
    }
