"""The options that say how to read data files, and the reading of them, for every command that takes such files."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path

import click

from hdstream.cli import printable
from hdstream.cli.terminal import plural, progress
from hdstream.errors import DataError
from hdstream.formats.files.columns import show
from hdstream.formats.files.label_case import one_spelling
from hdstream.formats.files.reader import is_data_file, read_examples, read_texts
from hdstream.formats.files.request import Account, Columns, Condition

Accounts = dict[Path, Account]


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    parts = [each.partition("=") for each in given]
    if not all(sign for _, sign, _ in parts):
        raise click.BadParameter(f"expected {getattr(option, 'metavar', None)}")
    return tuple((name.strip(), value.strip()) for name, _, value in parts)


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `columns`."""

    @click.option("--text-column", multiple=True, metavar="NAME", help="Column or key with the text. Repeatable.")
    @click.option("--label-column", metavar="NAME", help="Column or key with the label.")
    @click.option(
        "--where",
        multiple=True,
        metavar="COLUMN=VALUE",
        callback=_pairs,
        help="Read only the rows with this value or, with !=, without it. Repeatable.",
    )
    @click.option(
        "--map-label",
        multiple=True,
        metavar="OLD=NEW",
        callback=_pairs,
        help="Read one label as another. OLD= drops its rows. Repeatable.",
    )
    @wraps(command)
    def with_columns(
        text_column: tuple[str, ...],
        label_column: str | None,
        where: tuple[tuple[str, str], ...],
        map_label: tuple[tuple[str, str], ...],
        **arguments: object,
    ) -> None:
        conditions = tuple(
            Condition(name.removesuffix("!").strip(), value, name.endswith("!")) for name, value in where
        )
        command(columns=Columns(text_column, label_column, where=conditions, label_map=map_label), **arguments)

    return with_columns


def columns_as_trained(fields: tuple[str, ...], paths: Sequence[Path], columns: Columns) -> Columns:
    """Unless the user names others, the text columns that the model was trained on, if the files have them."""
    trained = replace(columns, text=columns.text or fields)
    try:
        for path in paths if trained != columns else ():
            next(read_texts(path, trained) if is_data_file(path) else iter(()), None)
    except DataError:
        return columns
    return trained


def stream_examples(
    paths: Sequence[Path], columns: Columns, known: Iterable[str] = (), accounts: Accounts | None = None
) -> Iterator[tuple[str, str]]:
    """Yields the files' examples. What was left out goes into `accounts` or, without them, to standard error."""
    return one_spelling(_read_all(paths, columns, accounts), known)


def load_examples(paths: Sequence[Path], columns: Columns, known: Iterable[str] = ()) -> tuple[list[str], list[str]]:
    texts, labels = [], []
    for text, label in stream_examples(paths, columns, known):
        texts.append(text)
        labels.append(label)
    return texts, labels


def describe_columns(accounts: Accounts) -> list[str]:
    """Says, in a sentence for each different choice, which columns were used."""
    used = dict.fromkeys(
        (show(each.text_columns), each.label_column) for each in accounts.values() if each.text_columns
    )
    return [
        f"The text came from {texts}, and the label from {show([label])}; "
        "--text-column and --label-column choose others."
        if label
        else f"The text came from {texts}; --text-column chooses others."
        for texts, label in used
    ]


def describe_dropped(accounts: Accounts, columns: Columns, unlabelled: str = "Skipped") -> list[str]:
    """Says which rows were left out, and warns of a --map-label that changed nothing."""
    for old, _ in columns.label_map:
        if not any(old in each.mapped for each in accounts.values()):
            warnings.warn(f"no row has the label {show([old])} that --map-label names", stacklevel=1)
    counts = {
        f"{unlabelled} {{}} without a label.": sum(each.unlabelled for each in accounts.values()),
        "Skipped {} that did not meet --where.": sum(each.unwanted for each in accounts.values()),
        "Skipped {} that --map-label gave no label.": sum(
            each.mapped[old] for each in accounts.values() for old, new in dict(columns.label_map).items() if not new
        ),
    }
    return [sentence.format(plural(count, "row")) for sentence, count in counts.items() if count]


def _read_all(paths: Sequence[Path], columns: Columns, accounts: Accounts | None) -> Iterator[tuple[str, str]]:
    own: Accounts = {} if accounts is None else accounts
    for path in paths:
        with progress(f"Reading {path.name}") as report:
            account = own.setdefault(path, Account())
            yield from read_examples(path, columns, lambda done, path=path: report(done, path.stat().st_size), account)  # type: ignore[misc]
    if accounts is None:
        for sentence in describe_dropped(own, columns):
            click.echo(printable(sentence), err=True)
