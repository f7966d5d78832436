"""hdstream train"""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hdstream.cli import printable
from hdstream.cli.data import Accounts, column_options, describe_columns, describe_dropped, stream_examples
from hdstream.cli.model_options import model_options
from hdstream.cli.options import FILE, check_model_output, device_option
from hdstream.cli.terminal import plural, progress
from hdstream.errors import DataError
from hdstream.formats.files.reader import Columns, text_fields

if TYPE_CHECKING:
    from hdstream.model.api import Model
    from hdstream.model.backends.device import DeviceName

# Up to about this much is fitted in several passes. The rest of a larger file is learned as it streams by.
_FIT_CHARACTERS, _STREAM_CHARACTERS = 200_000_000, 10_000_000
_CHARACTERS_PER_ROW = 200  # what a row costs beside its text


@click.command()
@click.argument("data", type=FILE, nargs=-1)
@click.option("-o", "--output", type=FILE, required=True, metavar="MODEL", help="The model file to write.")
@click.option(
    "--describe",
    multiple=True,
    metavar="LABEL[=TEXT]",
    help="Seed a label from its name and a description, with or without DATA. Repeatable.",
)
@column_options
@model_options
@device_option
def train(
    data: tuple[Path, ...],
    output: Path,
    describe: tuple[str, ...],
    columns: Columns,
    settings: dict[str, Any],
    device: "DeviceName",
) -> None:
    """Make a model from labelled files or folders, or retrain a model file from the examples that it holds."""
    from hdstream.model.serialization import is_model_file

    if not (data or describe):
        raise click.UsageError("give DATA, or --describe for each label")
    check_model_output(output)
    started = time.monotonic()
    if not any(map(is_model_file, data)):
        model, source, notes = _train(data, describe, columns, settings, device)
    elif len(data) == 1 and not describe and columns == Columns():
        model, source, notes = _retrain(data[0], settings, device)
    else:
        raise click.UsageError(
            "a model file is retrained alone; give no other DATA, no --describe and no option for columns"
        )
    if len(model.labels) < 2:
        raise DataError(f"there is only the label {model.labels[0][:60]!r}; a model needs at least two")
    model.save(output)
    click.echo(f"Learned {plural(len(model.labels), 'label')} from {source} in {time.monotonic() - started:.1f} s.")
    for note in (*notes, f"Wrote {output}."):
        click.echo(printable(note))
    _describe(model)


class _Trained(NamedTuple):
    model: "Model"
    source: str  # what it learned from, in words
    notes: list[str]


def _train(
    data: tuple[Path, ...], describe: tuple[str, ...], columns: Columns, settings: dict[str, Any], device: "DeviceName"
) -> _Trained:
    from hdstream.model.api import Model

    fields = dict.fromkeys(field for path in data for field in text_fields(path, columns))
    descriptions = {label.strip(): text for label, _, text in (each.partition("=") for each in describe)}
    model = Model(labels=descriptions, device=device, **{"text_fields": tuple(fields)} | settings)
    accounts: Accounts = {}
    rows = _learn(model, stream_examples(data, columns, model.labels, accounts))
    notes = [*describe_columns(accounts), *describe_dropped(accounts, columns)]
    return _Trained(model, plural(rows, "row") if rows else "their descriptions", notes)


def _retrain(path: Path, settings: dict[str, Any], device: "DeviceName") -> _Trained:
    from hdstream.model import serialization
    from hdstream.model.api import Model

    old = Model.from_bytes(serialization.read(path), name=str(path), device=device)
    try:
        with progress("Training") as report:
            model = old.retrained(on_progress=report, **settings)
    except DataError as error:
        raise DataError(f"{path}: cannot be retrained: {error}") from None
    summary = old.summary()
    if summary.evicted:
        lost = plural(summary.evicted, "example")
        warnings.warn(f"the new model lacks {lost} that {path} had learned and no longer holds", stacklevel=1)
    return _Trained(model, f"the {plural(sum(summary.examples.values()), 'example')} in {printable(str(path))}", [])


def _learn(model: "Model", examples: Iterator[tuple[str, str]]) -> int:
    texts, labels = _take(examples, _FIT_CHARACTERS)
    rows = len(texts)
    if texts:
        with progress("Training") as report:
            model.fit(texts, labels, on_progress=report)
    while texts:
        texts, labels = _take(examples, _STREAM_CHARACTERS)
        model.learn(texts, labels)
        rows += len(texts)
    return rows


def _take(examples: Iterator[tuple[str, str]], characters: int) -> tuple[list[str], list[str]]:
    texts, labels = [], []
    for text, label in examples:
        texts.append(text)
        labels.append(label)
        characters -= len(text) + _CHARACTERS_PER_ROW
        if characters < 0:
            break
    return texts, labels


def _describe(model: "Model") -> None:
    examples, evicted, threshold = model.summary()
    if threshold is not None:
        click.echo(f"A text reaches the embedder when n-grams leave it under {threshold:.1%} sure.")
    if evicted:
        kept = sum(examples.values())
        click.echo(f"The model remembers {kept:,} of the texts. No erase can reach what the others taught.")
